"""A model whose engine says what a test wants, behind the real tokenizer, templates and scheduler.

`python -m tests.scripted` is the `edge` command with such a model, which reasons as Qwen3 does.
Its daemon's worker has one too.
"""

import itertools
import json
import sys
from functools import partial
from types import SimpleNamespace

import msgspec
import numpy as np

import edge
from edge.config import resolver
from edge.daemon.worker.loader import Loader
from edge.daemon.worker.messages import Size
from edge.formats.text_spec import Control
from edge.store.prepare import prepare
from edge.text.tokenizers.bpe_tables import text_arrays
from edge.text.tokenizers.tokenizer import Tokenizer
from tools.fixtures import llamacpp

THOUGHT, ANSWER = "France, so Paris.\n\nÇa va 🙂", "It is <think>Paris</think>."


def shipped(name):
    """A model's chat template, from llama.cpp's collection."""
    return (llamacpp.sources() / "models" / "templates" / f"{name}.jinja").read_text()


def with_tokens(spec, spellings, control):
    """SmolLM2's vocabulary, with `spellings` in the place of control tokens that chats don't use."""
    renamed = dict(zip(spec.controls[3:], spellings, strict=False))
    tokenizer = json.loads(spec.tokenizer)
    vocabulary = tokenizer["model"]["vocab"]
    texts = list(map(Tokenizer(spec).token_bytes, range(ScriptedEngine.vocabulary)))
    for old, spelling in renamed.items():
        texts[old.id] = spelling.encode()
        vocabulary[spelling] = vocabulary.pop(old.spelling)
        tokenizer["added_tokens"][old.id] |= {"content": spelling, "special": control}
    controls = [each for each in spec.controls if each not in renamed]
    controls += [Control(old.id, spelling) for old, spelling in renamed.items() if control]
    starts, joined = text_arrays(texts)
    tables = msgspec.structs.replace(spec.tables, text_starts=starts, texts=joined)
    return msgspec.structs.replace(
        spec, tokenizer=json.dumps(tokenizer), tables=tables, controls=tuple(controls)
    )


class ScriptedEngine:
    """`script` takes a prompt's text and gives the reply: text, or tokens. An end token follows."""

    name, isa, kv, context, vocabulary, fingerprint = "scripted", "scalar", "f16", 2048, 49152, "0"

    recurrent = endless = False
    losses = 0

    def __init__(self, tokenizer, script):
        self.script = script
        self._tokenizer = tokenizer
        self._prompts, self._replies = {}, {}
        self._ids = itertools.count()

    def room(self):
        return 1

    def open(self):
        return next(self._ids)

    def release(self, sequence):
        self._prompts.pop(sequence, None)
        self._replies.pop(sequence, None)

    def step(self, runs, phase):
        best = []
        for run in runs:
            self._prompts.setdefault(run.sequence, []).extend(run.tokens)
            if run.logits:
                best.append(self._next(run.sequence))
        logits = np.zeros((len(best), self.vocabulary), np.float32)
        logits[range(len(best)), best] = 1
        return logits

    def close(self):
        self._prompts.clear()

    def _next(self, sequence):
        tokenizer = self._tokenizer
        if sequence not in self._replies:
            reply = self.script(tokenizer.decode(self._prompts[sequence]))
            self._replies[sequence] = iter(tokenizer.encode(reply, True) if isinstance(reply, str) else reply)
        return next(self._replies[sequence], tokenizer.spec.eos_id)


def scripted_model(spec, script=None, vocabulary=ScriptedEngine.vocabulary, **changes):
    tokenizer = Tokenizer(msgspec.structs.replace(spec, **changes))
    engine = ScriptedEngine(tokenizer, script)
    engine.vocabulary = vocabulary
    config = {"context": engine.context, "vocabulary": engine.vocabulary}
    info = SimpleNamespace(name="tests/scripted", quant=None, config=config, weights_hash="0", source_bytes=0)
    wanted = resolver.check({"cache": False, "speculate": False})
    return edge.Model(info, tokenizer, engine, wanted, resolver.resolve(wanted, info))


def _like_qwen3(prompt):
    if "Recall" in prompt:
        return str(THOUGHT in prompt)
    return ANSWER if prompt.endswith("</think>\n\n") else f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}"


def _load(source, **keywords):
    print("loaded with", json.dumps(keywords), file=sys.stderr)
    return scripted_model(prepare(source, None).text, _like_qwen3, template=shipped("Qwen-Qwen3-0.6B"))


class ScriptedLoader(Loader):
    def measure(self, source, keywords, budget=None):
        return Size(0, 0, ScriptedEngine.context, ScriptedEngine.context, 0)

    def load(self, source, keywords):
        return _load(source, **keywords)


def main(module, loader):
    """`edge`, whose daemon starts `module` again as its worker."""
    from edge.cli.main import main as command
    from edge.daemon.service import process
    from edge.daemon.worker.__main__ import main as worker

    if sys.argv[1] == "worker":
        worker(loader)
    process.spawn = partial(process.spawn, program=("-m", module, "worker"))
    sys.exit(command())


if __name__ == "__main__":
    edge.load = _load
    main("tests.scripted", ScriptedLoader())
