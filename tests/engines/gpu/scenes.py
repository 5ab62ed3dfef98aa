"""What the tests do in their child processes."""

import contextlib
import hashlib
import io
import logging
import os
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import edge
from edge.board.gpus import discover
from edge.cli import doctor_gpu
from edge.config import profile_saving
from edge.engines.gpu.check import Check
from edge.engines.gpu.runner import Runner
from tests.small_models import small_tokens

PROMPT = small_tokens(70)
OPTIONS = {"max_tokens": 12, "ignore_eos": True, "temperature": 1, "seed": 7}


class Outcome(NamedTuple):
    answer: object
    fingerprint: str
    gpu: str
    warnings: str
    libraries: str


@contextlib.contextmanager
def watched(path, keywords):
    """Yields the model, and a function that makes an outcome of an answer."""
    handler = logging.StreamHandler(io.StringIO())
    logging.getLogger("edge").addHandler(handler)
    with edge.load(path, **{"threads": 1, "context": 256, "disk_cache_mb": 0} | keywords) as model:

        def outcome(answer):
            maps = Path("/proc/self/maps").read_text()
            return Outcome(answer, model.fingerprint, model.settings["gpu"], handler.stream.getvalue(), maps)

        yield model, outcome
    logging.getLogger("edge").removeHandler(handler)


def ask(path, keywords):
    with watched(path, keywords) as (model, outcome):
        logits = hashlib.sha256(model.logits(PROMPT)).hexdigest()
        return outcome((logits, model.generate(PROMPT, **OPTIONS).tokens))


def ask_in_trouble(path, keywords, troubles):
    """Each trouble starts after some tokens of a reply, or before its prompt. Two more replies follow."""
    outcomes = []
    for trouble, tokens_before in troubles:
        os.environ.pop("SHIM_TROUBLE", None)
        with watched(path, keywords) as (model, outcome):
            assert model.settings["gpu"] == keywords["gpu"], outcome(None).warnings
            pieces, tokens = iter(model.stream(PROMPT, **OPTIONS)), []
            while len(tokens) < tokens_before:
                tokens += next(pieces).tokens
            os.environ["SHIM_TROUBLE"] = trouble
            tokens += [token for piece in pieces for token in piece.tokens]
            more = model.generate_many([PROMPT + tokens, PROMPT[:66]], **OPTIONS)
            outcomes.append(outcome([tokens, *(reply.tokens for reply in more)]))
    return outcomes


def threads_around_a_gpu(path):
    """The API and the threads of a reply's last step: with the GPU turned off, turned on, and lost."""
    with edge.load(path) as model:
        profile_saving.save(model.packed, {"gpu": "opencl", "gpu_layers": 2, "gpu_tile": 1, "threads": 1})
    seen = []
    with edge.load(path, gpu="off", context=256, cache=False) as model:
        for change in (
            dict,
            lambda: model.configure(gpu_layers=1),
            lambda: os.putenv("SHIM_TROUBLE", "lose 1"),
        ):
            change()
            with patch.object(model.engine, "step", wraps=model.engine.step) as step:
                model.generate(PROMPT, **OPTIONS)
            phase = step.call_args.args[1]
            assert model.settings["decode"]["threads"] == phase.threads
            seen.append((phase.gpu, phase.threads))
    return seen


def giving_zeros(zero):
    """Every third value that comes back from the GPU becomes this."""

    def collect(runner, chunk, activations, collect=Runner.collect):
        collect(runner, chunk, activations)
        for ref, _ in runner._arrangement.in_staging(chunk.layers):
            activations[ref.offset :][: ref.stride * len(chunk.rows)].view("f4")[::3] = zero

    return patch.object(Runner, "collect", collect)


def check(api, specs):
    with Check(discover(api).gpus[0]) as checking:
        checking.choose(specs, thorough=True)
        return {name: finding.verdict for name, finding in checking.verdicts.variants.items()}


def doctor():
    gpus = doctor_gpu.gather(Path("/"), check=False)
    return {gpu["api"]: gpu for gpu in gpus}, "\n".join(doctor_gpu.lines(gpus) + doctor_gpu.advise(Path("/")))
