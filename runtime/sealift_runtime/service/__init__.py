"""Keeping the application running: under systemd, or detached with no root."""
