"""Decides which tokens of which jobs go into a step: continuous batching with chunked prefill."""

from typing import NamedTuple

from edge.config.phase import Phase
from edge.engines.protocol import Run
from edge.generation.job import Job
from edge.protocol.limits import MAX_BATCH

# The most rows in a step that...
MIXED_ROWS = 32  # mixes prefill with decode; a larger one would delay the replies under way
REPLAY_ROWS = 16  # replays `sent` tokens; each of them needs a row of logits


class BatchEntry(NamedTuple):
    job: Job
    run: Run
    replayed: list[int]  # the `sent` tokens at the end of `run.tokens`


def make_batch(jobs: list[Job], prefill: Phase, decode: Phase) -> tuple[Phase, list[BatchEntry]]:
    """Decoding jobs go first, and then the shortest prompts, so that a long prompt stalls nobody."""
    decoding = [job for job in jobs if not job.prefilling]
    rows = min(prefill.batch, MIXED_ROWS) if decoding else prefill.batch
    if len(decoding) == len(jobs) or len(decoding) >= rows:
        decoding = decoding[: decode.batch]
        replays = sum(job.replaying for job in decoding)
        if replays and (spare := min(prefill.batch, REPLAY_ROWS) - len(decoding)) >= replays:
            return prefill, [_decode_entry(job, spare // replays) for job in decoding]
        return decode, [_decode_entry(job, 0) for job in decoding]

    batch = [_decode_entry(job, 0) for job in decoding]
    rows -= len(batch)
    for job in sorted(jobs, key=lambda job: job.prefill_length - job.computed):
        if rows > 0 and job.prefilling:
            entry = _prefill_entry(job, rows)  # an image that must be read at once may take more than that
            if sum(len(each.run.tokens) for each in (*batch, entry)) <= MAX_BATCH:
                batch.append(entry)
                rows -= len(entry.run.tokens)
    return prefill, batch


def _decode_entry(job: Job, most_replayed: int) -> BatchEntry:
    assert job.sequence is not None
    replayed = job.replayed_tokens(most_replayed)
    return BatchEntry(job, Run(job.sequence, [job.tokens[-1], *replayed], 1 + len(replayed)), replayed)


def _prefill_entry(job: Job, rows: int) -> BatchEntry:
    """A chunk ends at the next checkpoint, so that the prefix cache can keep the state there."""
    assert job.sequence is not None
    stop = next((position for position in job.checkpoints if position > job.computed), job.prefill_length)
    end = min(job.computed + rows, stop)
    if job.images:
        end = job.images.chunk_end(job.computed, end)
    return BatchEntry(
        job, Run(job.sequence, job.tokens[job.computed : end], int(end == job.prefill_length)), []
    )
