"""Runs the daemon under a real systemd, booted in a container of its own. It needs root."""
