"""The far side of the gap: prove a bundle whole, trusted and fit for the host, then install and start it."""

__version__ = "0.1.0"
