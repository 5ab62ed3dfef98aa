"""Turns requests into the engine's steps, and logits into replies.

`job_factory` makes a `job` of a request. `runner` locks the `scheduler`, which steps the jobs in the batches
that `batching` forms. Each job passes its tokens to a `reply_builder`, whose pieces a `stream` hands out.
"""
