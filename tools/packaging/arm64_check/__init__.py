"""Tries the Debian package in emulated arm64 systems."""
