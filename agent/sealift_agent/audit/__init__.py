"""What the agent did: the chained log, and a snapshot of each task."""
