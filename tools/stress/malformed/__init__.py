"""Sends seeded malformed and oversized requests to a daemon of its own."""
