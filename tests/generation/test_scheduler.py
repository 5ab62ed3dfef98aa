"""The scheduler and its runner, on a fake engine that records every step."""

import itertools
import random
import signal
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edge.config.phase import Phase
from edge.engines.sampler import Sampler
from edge.errors import EdgeError, RequestError
from edge.formats.safetensors import read_safetensors
from edge.generation.job import Job
from edge.generation.options import check_options
from edge.generation.runner import Runner
from edge.generation.scheduler import Scheduler
from edge.generation.stream import Stream
from edge.protocol.reply import Usage
from edge.text.chat.prompt import Encoded
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.text.tokenizers.tokenizer import Tokenizer

PREFILL, DECODE = Phase(2, (0,), batch=8), Phase(1, (0,), batch=4)
CONTEXT, VOCABULARY = 64, 512


def successor(tokens):
    return 17 + zlib.crc32(repr(tokens).encode()) % (VOCABULARY - 17)  # never a control token


def continuation(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(successor(tokens))
    return tokens[len(prompt) :]


class HashEngine:
    """Its best token is a hash of the whole sequence, so a lost, repeated or misplaced row shows."""

    recurrent = False
    losses = 0

    def __init__(self, slots):
        self.slots = slots
        self.sequences = {}
        self.steps = []
        self.successor = successor
        self.during_step = lambda: None
        self.closes = 0
        self._ids = itertools.count()

    def room(self):
        return self.slots - len(self.sequences)

    def open(self):
        assert self.room() and not self.closes
        sequence = next(self._ids)
        self.sequences[sequence] = []
        return sequence

    def release(self, sequence):
        assert not self.closes
        del self.sequences[sequence]

    def step(self, runs, phase):
        assert 0 < sum(len(run.tokens) for run in runs) <= phase.batch
        self.steps.append((phase, [(len(run.tokens), run.logits) for run in runs]))
        self.during_step()
        best = []
        for run in runs:
            self.sequences[run.sequence] += run.tokens
            best += [self.successor(self.sequences[run.sequence])] * run.logits
        return np.eye(VOCABULARY, dtype=np.float32)[best]

    def close(self):
        self.closes += 1


class Rig:
    def __init__(self, tokenizer, slots):
        self.tokenizer = tokenizer
        self.engine = HashEngine(slots)
        self.scheduler = Scheduler(self.engine, Sampler(VOCABULARY, "scalar"), PREFILL, DECODE)
        self.runner = Runner(self.scheduler)

    def job(self, prompt, **options):
        return Job(Encoded(prompt, None), check_options(options), self.tokenizer, CONTEXT, "hash")

    def stream(self, prompt, **options):
        return Stream(self.runner, self.job(prompt, **options))

    def generate(self, prompt, **options):
        job = self.job(prompt, **options)
        self.runner.run([job])
        return job.reply()

    def script(self, tokens):
        self.engine.successor = lambda sequence: tokens[len(sequence) - 1]


@pytest.fixture(scope="module")
def tokenizer(model_folder):
    return Tokenizer(text_spec(read_safetensors(model_folder)))


@pytest.fixture
def rig(tokenizer):
    rig = Rig(tokenizer, slots=3)
    yield rig
    assert not rig.engine.sequences


def tokens_of(pieces):
    return [token for piece in pieces for token in piece.tokens]


def test_a_prompt_is_cut_into_chunks_and_no_step_is_wasted(rig):
    prompt = list(range(17))
    reply = rig.generate(prompt, max_tokens=3)
    assert (reply.tokens, reply.finish_reason, reply.usage) == (
        continuation(prompt, 3),
        "length",
        Usage(17, 0, 3),
    )
    assert rig.engine.steps == [(PREFILL, [(8, 0)])] * 2 + [(PREFILL, [(1, 1)])] + [(DECODE, [(1, 1)])] * 2


def test_jobs_share_steps_with_decode_ahead_of_prefill(rig):
    rig.runner.run([rig.job([1] * 3, max_tokens=3), rig.job([2] * 13, max_tokens=2)])
    assert rig.engine.steps == [
        (PREFILL, [(3, 1), (5, 0)]),
        (PREFILL, [(1, 1), (7, 0)]),
        (PREFILL, [(1, 1), (1, 1)]),
        (DECODE, [(1, 1)]),
    ]


@pytest.mark.parametrize(("length", "max_tokens"), [(60, 1000), (60, None), (63, 5), (64, 5)])
def test_a_reply_ends_with_the_context(rig, length, max_tokens):
    reply = rig.generate([5] * length, max_tokens=max_tokens)
    assert (reply.tokens, reply.finish_reason) == (continuation([5] * length, CONTEXT - length), "length")
    assert sum(logits for _, runs in rig.engine.steps for _, logits in runs) == len(reply.tokens)


@pytest.mark.parametrize("end", [2, 0], ids=["EOS", "another end token"])
def test_an_end_token_stops_the_reply_unprinted(rig, tokenizer, end):
    a, b = tokenizer.encode("a") + tokenizer.encode("b")
    rig.script([a, end, b])
    reply = rig.generate([5], stop="ab")
    assert (reply.text, reply.tokens, reply.finish_reason) == ("a", [a], "stop")
    reply = rig.generate([5], max_tokens=3, ignore_eos=True)
    assert (reply.text, reply.tokens, reply.finish_reason) == ("ab", [a, end, b], "length")


def test_pieces_join_into_the_reply(rig, tokenizer):
    rng = random.Random(6)
    alphabet = [token for text in ("a", "b", " a", "at", "🦙") for token in tokenizer.encode(text)]
    alphabet = [token for token in alphabet if token < VOCABULARY]
    reasons = set()
    for _ in range(300):
        script = rng.choices(alphabet, k=rng.randint(1, 20))
        stop = "".join(rng.choices("ab t", k=rng.randint(1, 3)))
        rig.script(script)
        reply = rig.generate([5], max_tokens=len(script), stop=stop)
        *pieces, last = rig.stream([5], max_tokens=len(script), stop=stop)
        text, found, _ = tokenizer.decode(script).partition(stop)
        assert "".join(piece.text for piece in [*pieces, last]) == reply.text == text
        assert tokens_of([*pieces, last]) == reply.tokens
        assert last.finish_reason == reply.finish_reason == ("stop" if found else "length")
        assert last.usage == reply.usage
        assert not any(piece.finish_reason or piece.usage for piece in pieces)
        reasons.add(reply.finish_reason)
    assert reasons == {"stop", "length"}


def test_a_stream_computes_only_when_it_is_read(rig):
    stream = rig.stream([1, 2])
    assert not rig.engine.steps
    next(stream)
    rig.generate([3], max_tokens=5)
    assert [len(runs) for _, runs in rig.engine.steps] == [1] * 6
    stream.close()
    assert list(stream) == []


def test_a_dropped_stream_frees_its_sequence(rig):
    for _ in rig.stream([1]):
        assert rig.engine.room() == 2
        break
    assert rig.engine.room() == 3


def test_a_stream_may_be_dropped_during_a_step(rig):
    streams = [rig.stream([1])]
    next(streams[0])
    rig.engine.during_step = streams.clear  # as the garbage collector might
    assert rig.generate([2], max_tokens=3).tokens == continuation([2], 3)


def test_interleaved_streams_with_any_room_and_batch(tokenizer):
    rng = random.Random(7)
    for _ in range(60):
        rig = Rig(tokenizer, slots=rng.randint(1, 6))
        rig.scheduler.prefill = Phase(2, (0,), rng.randint(1, 9))
        rig.scheduler.decode = Phase(1, (0,), rng.randint(1, 4))
        requests = [(rng.choices(range(99), k=rng.randint(1, 20)), rng.randint(1, 9)) for _ in range(6)]
        live = [(rig.stream(prompt, max_tokens=n), [], continuation(prompt, n)) for prompt, n in requests]
        while live:
            entry = stream, got, expected = rng.choice(live)
            if (action := rng.random()) < 0.04:
                stream.close()
                live.remove(entry)
            elif action < 0.08:
                rig.runner.with_sequence([])
            elif action < 0.12:
                jobs = [rig.job(prompt, max_tokens=n) for prompt, n in requests]
                rig.runner.run(jobs)
                assert [job.reply().tokens for job in jobs] == [
                    continuation(*request) for request in requests
                ]
            else:
                piece = next(stream)
                got += piece.tokens
                if piece.finish_reason:
                    assert got == expected
                    live.remove(entry)
        assert not rig.engine.sequences


def test_threads_step_one_at_a_time(rig):
    inside = threading.Lock()

    def alone():
        assert inside.acquire(blocking=False)
        threading.Event().wait(0.0002)  # lets the other threads run, as the core does
        inside.release()

    def ask(token):
        if token % 2:
            return rig.generate([token] * 11, max_tokens=20).tokens
        return tokens_of(rig.stream([token] * 11, max_tokens=20))

    rig.engine.during_step = alone
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(ask, range(20))) == [continuation([token] * 11, 20) for token in range(20)]


def test_cancelling_is_noticed_between_chunks_and_in_the_queue(rig):
    cancel = threading.Event()
    rig.engine.during_step = cancel.set
    for _ in range(2):
        reply = rig.generate([1] * 40, cancel=cancel)
        assert (reply.tokens, reply.finish_reason, len(rig.engine.steps)) == ([], "cancelled", 1)


def test_cancelling_flushes_held_text(rig, tokenizer):
    rig.script(tokenizer.encode("a") * 9)
    cancel = threading.Event()
    stream = rig.stream([1], cancel=cancel, stop="ab")
    assert next(stream).text == ""
    cancel.set()
    assert [(piece.text, piece.finish_reason) for piece in stream] == [("a", "cancelled")]


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_failed_step_frees_its_sequences_and_spares_the_others(rig, error, streamed):
    def fail():
        if len(rig.engine.steps) == 3:
            raise error

    bystander = rig.stream([7], max_tokens=4)
    first = next(bystander)
    rig.engine.during_step = fail
    stream = rig.stream([1])
    with pytest.raises(error):
        list(stream) if streamed else rig.generate([1])
    assert rig.engine.room() == 2
    assert tokens_of([first, *bystander]) == continuation([7], 4)


def test_an_interrupt_also_frees_jobs_that_were_not_in_the_step(rig):
    def interrupt():
        raise KeyboardInterrupt

    rig.engine.during_step = interrupt
    with pytest.raises(KeyboardInterrupt):
        rig.runner.run([rig.job([1] * 20) for _ in range(5)])
    assert rig.engine.room() == 3


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield lambda *_: signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize("moment", ["after open", "before release"])
@pytest.mark.parametrize("use", ["generate", "stream", "borrow"])
def test_ctrl_c_beside_the_engines_bookkeeping_leaks_nothing(rig, ctrl_c, moment, use):
    opening, releasing = rig.engine.open, rig.engine.release
    if moment == "after open":
        rig.engine.open = lambda: (opening(), ctrl_c())[0]
    else:
        rig.engine.release = lambda sequence: (ctrl_c(), releasing(sequence))
    with pytest.raises(KeyboardInterrupt):
        if use == "generate":
            rig.generate([1], max_tokens=2)
        elif use == "stream":
            list(rig.stream([1], max_tokens=2))
        else:
            rig.runner.with_sequence([])
    assert rig.engine.room() == 3


def test_ctrl_c_ends_long_work_after_the_step_under_way(rig, ctrl_c):
    rig.engine.during_step = ctrl_c
    with pytest.raises(KeyboardInterrupt):
        rig.generate([1] * 40)
    later = []
    with pytest.raises(KeyboardInterrupt):
        rig.runner.with_sequence([ctrl_c, later.append])
    assert (len(rig.engine.steps), later) == (1, [])


def test_an_engine_without_room_is_an_error_not_a_hang(tokenizer):
    with pytest.raises(RequestError, match="no free sequence"):
        Rig(tokenizer, slots=0).generate([1])


def test_closing_fails_streams_and_closes_the_engine_once(rig):
    begun, waiting = rig.stream([1]), rig.stream([2])
    next(begun)
    rig.runner.close()
    rig.runner.close()
    for stream in (begun, waiting):
        with pytest.raises(EdgeError, match="closed"):
            next(stream)
    assert rig.engine.closes == 1


def test_the_engine_cannot_be_closed_from_inside_a_step(rig):
    rig.engine.during_step = rig.runner.close
    with pytest.raises(EdgeError, match="signal handler"):
        rig.generate([1])
    assert not rig.engine.closes
