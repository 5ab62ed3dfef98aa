"""The daemon's units, their installation, and systemd's protocols."""
