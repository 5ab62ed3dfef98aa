"""Benchmarks and comparisons with other engines."""
