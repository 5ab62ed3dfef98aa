"""Keeps the state of prompts, in memory and on disk, so that a shared start is prefilled once."""
