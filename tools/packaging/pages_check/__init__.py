"""Runs the arm64 package on a kernel with 16 KiB pages, as a Raspberry Pi 5 has."""
