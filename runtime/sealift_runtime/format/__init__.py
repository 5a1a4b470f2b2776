"""The bundle format, as pure functions that the writer and the reader share. docs/format.md specifies it."""
