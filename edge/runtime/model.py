"""The model that `edge.load` returns."""

import logging
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from edge.config import resolver
from edge.config.overrides import overridden
from edge.config.resolver import Settings
from edge.config.schema import RequestedSettings, RunKeywords, check
from edge.engines.expert_cache import ExpertStats
from edge.engines.native import NativeEngine
from edge.engines.protocol import Engine, Run
from edge.engines.sampler import Sampler
from edge.errors import DeviceError, RequestError, SettingsError
from edge.formats.model_info import ModelInfo
from edge.generation.conversations.history import Save
from edge.generation.conversations.management import perform
from edge.generation.conversations.storage import check_name
from edge.generation.conversations.turn import Turn
from edge.generation.encoder import Encoder, EncoderJob
from edge.generation.job import Job
from edge.generation.job_factory import JobFactory
from edge.generation.options import Keywords, check_switch
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.runner import Runner
from edge.generation.scheduler import Scheduler
from edge.generation.speculation.speculator import Speculator
from edge.generation.stream import Stream
from edge.protocol import asynchronous
from edge.protocol.conversation import Conversation
from edge.protocol.images import inlined
from edge.protocol.reply import Piece, Reply
from edge.protocol.typed import as_json
from edge.runtime.offloading import Offloading
from edge.text.chat.messages import check_text, is_chat
from edge.text.chat.prompt import Prompt, check_tokens
from edge.text.tokenizers.encoders import EncoderCodec
from edge.text.tokenizers.tokenizer import Tokenizer
from edge.util.forks import no_fork

if TYPE_CHECKING:
    from edge.generation.vision import Vision

log = logging.getLogger(__name__)


class Model:
    """Made by `load`. Any thread may call it."""

    def __init__(
        self,
        packed: ModelInfo,
        tokenizer: Tokenizer,
        engine: Engine,
        requested: RequestedSettings,
        settings: Settings,
        prefixes: PrefixCache | None = None,
        offloading: Offloading | None = None,
        speculator: Speculator | None = None,
        vision: "Vision | str" = "only the native engine reads images",  # or else why it has none
    ) -> None:
        self.packed = packed
        self.engine = engine
        self.name = packed.name
        self.context = engine.context
        self.sequences = settings.sequences
        self.spare_memory = settings.spare_memory
        self._tokenizer = tokenizer
        self._requested = requested
        self._settings = settings
        self._offloading = offloading
        settings = self._in_use()
        self._jobs = JobFactory(
            engine,
            tokenizer,
            f"{self.name} can't see images: {vision}" if isinstance(vision, str) else vision,
        )
        sampler = Sampler(engine.vocabulary, engine.isa)
        self._scheduler = Scheduler(engine, sampler, settings.prefill, settings.decode, prefixes, speculator)
        self._scheduler.on_cpu = settings.on_cpu
        self._runner = Runner(self._scheduler)
        self._hold_decode_threads()
        self._encoder = None
        if isinstance(engine, NativeEngine) and isinstance(tokenizer.codec, EncoderCodec):
            self._encoder = Encoder(engine, tokenizer.codec)

    @property
    def encodes(self) -> bool:
        """Whether it embeds or reranks texts, and so generates none."""
        return self._encoder is not None

    @property
    def sees(self) -> bool:
        """Whether messages may hold images."""
        return self._jobs.vision is not None

    @property
    def vision(self) -> "Vision | None":
        """What reads its images, if it sees."""
        return self._jobs.vision

    @property
    def fingerprint(self) -> str:
        """Equal fingerprints and equal tokens give equal logits."""
        return self.engine.fingerprint

    @property
    def reasons(self) -> bool:
        """Whether it can reason before it answers."""
        return self._jobs.prompts.markers is not None

    @property
    def settings(self) -> dict[str, Any]:
        """What is really in use, after any fallback."""
        return self._in_use().as_dict()

    @property
    def expert_stats(self) -> ExpertStats | None:
        """How many experts were found in memory, and how many were read. None unless they are streamed."""
        experts = getattr(self.engine, "experts", None)
        return experts.stats if experts else None

    @property
    def bytes_read(self) -> float | None:
        """Of weights, KV cache and state since the load, with the draft model's. None on llama.cpp.

        It is counted from their sizes, and takes a step's rows to choose the same experts.
        """
        own: float | None = getattr(self.engine, "bytes_read", None)
        speculator = self._scheduler.speculator
        return own + speculator.draft_bytes_read if own and speculator else own

    def configure(self, **keywords: Unpack[RunKeywords]) -> None:
        """Change how steps run, from the next one on. Settings that are left out stay as they were."""
        self._scheduler.check_open()
        changes = check(keywords)
        if fixed := sorted(keywords.keys() - RunKeywords.__annotations__.keys()):
            raise SettingsError(f"{fixed[0]} can be set only when a model is loaded")
        phases = {
            name: overridden(asked, changes.phases[name]) for name, asked in self._requested.phases.items()
        }
        requested = replace(self._requested, phases=phases)
        resolved = resolver.resolve(requested, self.packed)
        offloading = self._offloading

        def change() -> None:
            if offloading:
                offloading.request(resolved)
            self._requested = requested
            self._settings = replace(
                self._settings, prefill=resolved.prefill, decode=resolved.decode, on_cpu=resolved.on_cpu
            )
            in_use = self._in_use()
            self._scheduler.prefill, self._scheduler.decode = in_use.prefill, in_use.decode
            self._scheduler.on_cpu = resolved.on_cpu
            self._hold_decode_threads()

        if offloading and offloading.differs(resolved):  # layers must move, which can't happen during a step
            self._runner.between_steps(change)
        else:
            change()

    @no_fork()
    def tokenize(self, text: str, special: bool = False) -> list[int]:
        """Adds no BOS. A control token's spelling becomes that token only if `special`."""
        self._scheduler.check_open()
        return self._tokenizer.encode(check_text(text, "the text"), special)

    @no_fork()
    def detokenize(self, tokens: Sequence[int]) -> str:
        self._scheduler.check_open()
        return self._tokenizer.decode(check_tokens(tokens, self.engine.vocabulary))

    @no_fork()
    def encode(self, prompt: Prompt, reasoning: bool | None = None) -> list[int]:
        """The tokens that `generate` would continue."""
        self._scheduler.check_open()
        encoded = self._jobs.prompts.encode(inlined(prompt), check_switch("reasoning", reasoning))
        return self._jobs.expanded(encoded, self.context).tokens

    def logits(self, tokens: Prompt) -> NDArray[np.float32]:
        """[len(tokens), vocabulary], from an empty state. Chat messages stand for the tokens of `encode`."""
        images = None
        if is_chat(tokens):
            with no_fork():
                encoded = self._jobs.prompts.encode(inlined(tokens))
                encoded, images = self._jobs.prepared(encoded, self.context)
            tokens = encoded.tokens
        ids = check_tokens(tokens, self.engine.vocabulary, self.context)
        result = np.empty((len(ids), self.engine.vocabulary), np.float32)
        phase = self._scheduler.prefill

        def fill(start: int, end: int, sequence: int) -> None:
            run = Run(sequence, ids[start:end], end - start)
            result[start:end] = self.engine.step(
                [images.completed(run, start, phase) if images else run], phase
            )

        cuts = [0]
        while cuts[-1] < len(ids):
            end = min(cuts[-1] + phase.batch, len(ids))
            cuts.append(images.chunk_end(cuts[-1], end) if images else end)
        steps = [partial(fill, start, end) for start, end in pairwise(cuts)]
        try:
            self._runner.with_sequence(steps)
        except DeviceError:  # the GPU failed and its layers are now on the CPU, so start again
            self._runner.with_sequence(steps)
        return result

    def generate(self, prompt: Prompt, **options: Unpack[Keywords]) -> Reply:
        """Continue a string or a list of token ids, or answer a list of chat messages."""
        return self.generate_many([prompt], **options)[0]

    def generate_many(self, prompts: Sequence[Prompt], **options: Unpack[Keywords]) -> list[Reply]:
        """Answer several prompts in one batch. Each reply is the one that `generate` would give."""
        self._scheduler.check_open()
        if not isinstance(prompts, list | tuple):
            raise RequestError(f"expected a list of prompts, not {type(prompts).__name__}")
        if len(prompts) > 1 and options.get("conversation") is not None:
            raise RequestError("a conversation takes one turn at a time")
        plain, new_parser = as_json(options)
        jobs = [self._job(inlined(prompt), plain) for prompt in prompts]
        self._runner.run(jobs)
        return [new_parser()(job.reply()) for job in jobs]

    def stream(self, prompt: Prompt, **options: Unpack[Keywords]) -> Stream:
        """`generate`, a piece at a time. A bad request fails here; the work starts with the first read."""
        plain, new_parser = as_json(options)
        return Stream(self._runner, self._job(inlined(prompt), plain), new_parser())

    async def agenerate(self, prompt: Prompt, **options: Unpack[Keywords]) -> Reply:
        """`generate` for asyncio. Cancelling the task cancels the reply."""
        return await asynchronous.generate(self.generate, prompt, dict(options))

    def astream(self, prompt: Prompt, **options: Unpack[Keywords]) -> AsyncGenerator[Piece, None]:
        """`stream` for asyncio. A bad request fails at the first read."""
        return asynchronous.stream(self.stream, prompt, dict(options))

    def stream_unsaved(self, prompt: Prompt, options: Keywords, save: Save) -> Stream:
        """`stream`, but a conversation's turn is handed to `save` just before the last piece.

        It is for the daemon, so it opens no image's path.
        """
        return Stream(self._runner, self._job(prompt, options, save))

    def embed(
        self,
        texts: Sequence[str],
        *,
        prefix: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """[len(texts), width], pooled and normalised as the model says. `prefix` names one of its own."""
        return self._encode_all(self.require_encoder().embedding(texts, prefix, dimensions, truncate))

    def rerank(self, query: str, documents: Sequence[str], *, truncate: bool = False) -> NDArray[np.float32]:
        """A cross-encoder's score for each document, in their order. The higher, the more relevant."""
        return self._encode_all(self.require_encoder().reranking(query, documents, truncate))[:, 0]

    def require_encoder(self) -> Encoder:
        self._scheduler.check_open()
        if self._encoder is None:
            raise RequestError(f"{self.name} generates text; to embed or rerank, use a model made for that")
        return self._encoder

    def step_encoder(self, jobs: Sequence[EncoderJob]) -> None:
        """Encode some more of the jobs' texts. Other threads have their turn between steps."""
        self._runner.between_steps(lambda: self.require_encoder().step(jobs, self._scheduler.prefill))

    def conversation(self, name: str) -> Conversation:
        """A chat that is kept on disk. It exists from its first reply on."""
        return Conversation(check_name(name), self.stream, perform)

    def conversations(self) -> list[str]:
        """The names of all stored conversations, whichever model answered in them."""
        return list(perform({"action": "list"})["conversations"])

    def close(self) -> None:
        """Free the weights and threads. Requests under way fail."""
        self._runner.close()
        if vision := self._jobs.vision:
            vision.tower.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _hold_decode_threads(self) -> None:
        """Threads or CPUs that the caller gave for decode are obeyed, also in a step with draft tokens."""
        if speculator := self._scheduler.speculator:
            speculator.may_borrow_threads = not self._requested.phases["decode"].keys() & {"threads", "cpus"}

    def _in_use(self) -> Settings:
        return self._offloading.applied(self._settings) if self._offloading else self._settings

    @no_fork()
    def _job(self, prompt: Prompt, keywords: Mapping[str, Any], save: Save = Turn.save) -> Job:
        self._scheduler.check_open()
        if self.encodes:
            raise RequestError(
                f"{self.name} is an encoder: it can embed or rerank texts, but can't chat or generate"
            )
        return self._jobs.make(prompt, keywords, self._scheduler.prefixes, save)

    def _encode_all(self, job: EncoderJob) -> NDArray[np.float32]:
        while not job.finished:
            self.step_encoder([job])
        if job.truncated:
            log.warning(
                "%d of %d texts were cut to %d tokens", len(job.truncated), len(job.texts), self.context
            )
        return job.result()
