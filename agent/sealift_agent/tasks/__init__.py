"""Tasks: accepted onto a durable queue, and performed by a fixed number of workers."""
