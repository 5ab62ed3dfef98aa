"""Fixtures: the test model in each file format."""
