"""Plumbing that knows nothing of models: paths, locks, child processes, downloads and progress."""
