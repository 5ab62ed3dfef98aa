"""Lets replies continue on the CPU after a GPU has failed and taken the KV cache with it."""

from edge.engines.protocol import Engine
from edge.generation.job import Job
from edge.generation.prefix_cache.cache import PrefixCache


def restart_jobs(jobs: list[Job], engine: Engine, prefixes: PrefixCache | None) -> None:
    """Each running job will prefill its prompt and its reply so far, and then continue the same reply."""
    if prefixes:
        prefixes.clear_memory()
    for job in jobs:
        if job.sequence is not None:
            engine.release(job.sequence)
            job.sequence, job.computed, job.prefill_length = None, 0, len(job.tokens)
