"""Builds the wheels and the Debian package, and tries them on bare systems."""
