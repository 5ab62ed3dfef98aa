"""Decides which tokens of which jobs go into a step."""

from typing import NamedTuple

from edge.config.phase import Phase
from edge.engines.protocol import Run
from edge.generation.job import Job

MIXED_ROWS = 32  # of a step in which replies wait for a prompt
DRAFT_ROWS = 8  # further rows are no longer nearly free
REPLAY_ROWS = 16  # each needs a row of logits


class Part(NamedTuple):
    job: Job
    run: Run
    draft: list[int]  # guesses, which end the run


def plan(jobs: list[Job], prefill: Phase, decode: Phase) -> tuple[Phase, list[Part]]:
    """Replies under way go first, and then the shortest prompts, so that a long one stalls nobody."""
    replies = [job for job in jobs if not job.reading]
    rows = min(prefill.batch, MIXED_ROWS) if replies else prefill.batch
    if len(replies) == len(jobs) or len(replies) >= rows:
        replies = replies[: decode.batch]
        replays = sum(job.replaying for job in replies)
        if replays and (spare := min(prefill.batch, REPLAY_ROWS) - len(replies)) >= replays:
            return prefill, [_reply_part(job, spare // replays * job.replaying) for job in replies]
        share = min(DRAFT_ROWS, decode.batch) // len(replies)
        return decode, [_reply_part(job, share - 1) for job in replies]

    parts = [_reply_part(job, 0) for job in replies]
    rows -= len(parts)
    for job in sorted(jobs, key=lambda job: job.to_read - job.computed):
        if rows and job.reading:
            parts.append(_prompt_part(job, rows))
            rows -= len(parts[-1].run.tokens)
    return prefill, parts


def _reply_part(job: Job, guesses: int) -> Part:
    assert job.sequence is not None
    draft = job.guesses(guesses)
    return Part(job, Run(job.sequence, [job.tokens[-1], *draft], 1 + len(draft)), draft)


def _prompt_part(job: Job, rows: int) -> Part:
    assert job.sequence is not None
    stop = next((place for place in job.checkpoints if place > job.computed), job.to_read)
    end = min(job.computed + rows, stop)
    return Part(job, Run(job.sequence, job.tokens[job.computed : end], int(end == job.to_read)), [])
