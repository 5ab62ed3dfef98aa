"""Tries the Debian package in an emulated arm64 system."""
