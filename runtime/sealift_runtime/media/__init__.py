"""Where a bundle's bytes come from: a file, a pipe, or volumes that may be damaged. Nothing here writes to media."""
