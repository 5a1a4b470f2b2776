"""Changing what a root holds: installing, switching, going back and clearing up."""
