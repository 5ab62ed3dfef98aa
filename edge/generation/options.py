"""The options of one request, checked."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Integral, Real
from typing import Any, TypedDict

from edge.engines.sampler import Sampling
from edge.errors import RequestError
from edge.generation.conversations.storage import check_name
from edge.protocol.reply import Focus
from edge.text.chat.messages import check_text
from edge.text.chat.tools import Tools, check_tools
from edge.text.grammar.output_format import OutputFormat, check_format

DEFAULT_MAX_TOKENS = 64
MAX_BIAS = 100
MAX_STOPS = 256
MAX_TOP_LOGPROBS = 20
MIN_TEMPERATURE = 1e-6  # a lower temperature is greedy in effect, and would overflow float32 logits

_RANGES = {
    "temperature": (0, 100),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repeat_penalty": (0.01, 100),
    "presence_penalty": (-100, 100),
    "frequency_penalty": (-100, 100),
}


class Keywords(TypedDict, total=False):
    """None means the default, except for `max_tokens`, where it means until the context is full."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    reasoning: bool | None
    continue_final_message: bool | None
    cancel: threading.Event | None
    progress: Callable[[int, int], object] | None
    schema: Any  # a JSON Schema, or for `Model` also a type
    regex: str | None
    choices: Sequence[str] | None
    tools: Sequence[Mapping[str, Any] | Callable[..., Any]] | None
    tool_choice: str | Mapping[str, Any] | Callable[..., Any] | None
    parallel_tool_calls: bool | None
    focus: bool | None
    logprobs: bool | None
    top_logprobs: int | None
    conversation: str | None
    date: str | datetime | None
    sent: Sequence[int] | None
    context: int | None
    truncate: bool | None
    spare: int | None


@dataclass(frozen=True)
class Options:
    max_tokens: int | None
    sampling: Sampling
    stops: tuple[str, ...]
    ignore_eos: bool
    reasoning: bool | None  # None leaves it to the model's template
    cancel: threading.Event | None
    progress: Callable[[int, int], object] | None  # gets (tokens computed, total) after each prefill step
    format: OutputFormat | None
    tools: Tools | None
    logprobs: int | None  # how many alternatives to report for each token; None reports no logprobs
    conversation: str | None
    date: datetime | None = None  # the current time, as the chat template sees it
    sent: Sequence[int] = ()  # the reply's first tokens, which the caller has; `JobFactory` checks them
    context: int | None = None  # a smaller context than the model's
    truncate: bool = False  # a prompt that is too long loses its start
    spare: int = 0  # characters at the start of a text that truncation keeps
    focus: bool = False  # narrow the tools to what the conversation is about
    logit_bias: Mapping[int, float] = field(default_factory=dict)  # by token id
    continues: bool = False  # the reply goes on from the chat's last message, which is the assistant's

    # `JobFactory` sets these, for the reply to report.
    narrowed: Focus | None = None  # what `focus` did; `tools` is set to match
    continued: dict[str, str] | None = None  # see `Piece.continued`
    warnings: Sequence[str] = ()

    @property
    def strict(self) -> bool:
        """Whether the answer must fit an output format or be a tool call, and so can't be free text."""
        return bool(self.format or (self.tools and self.tools.required))


def check_options(keywords: Mapping[str, Any], vocabulary: int = 2**31) -> Options:
    """Check a request's keywords, for a model with that many tokens. A missing seed is drawn at random."""
    for name in keywords:
        if name not in Keywords.__annotations__:
            raise RequestError(
                f"unknown option {name!r}; the options are {', '.join(Keywords.__annotations__)}"
            )
    given = {name: value for name, value in keywords.items() if value is not None}

    numbers = {name: _number(name, given[name], *_RANGES[name]) for name in _RANGES if name in given}
    if numbers.get("temperature", 0) < MIN_TEMPERATURE:
        numbers["temperature"] = 0.0
    seed = _integer("seed", given["seed"]) % 2**64 if "seed" in given else int.from_bytes(os.urandom(8))
    top_k = min(_integer("top_k", given.get("top_k", 0), least=0), 2**31 - 1)

    max_tokens = keywords.get("max_tokens", DEFAULT_MAX_TOKENS)
    cancel = given.get("cancel")
    if cancel is not None and not isinstance(cancel, threading.Event):
        raise _wrong("cancel", "a threading.Event", cancel)
    if not callable(given.get("progress", print)):
        raise _wrong("progress", "a function of two numbers", given["progress"])
    parallel = check_switch("parallel_tool_calls", given.get("parallel_tool_calls"))
    return Options(
        max_tokens=None if max_tokens is None else _integer("max_tokens", max_tokens, least=1),
        sampling=Sampling(top_k=top_k, seed=seed, **numbers),
        stops=_stops(given.get("stop", ())),
        ignore_eos=bool(check_switch("ignore_eos", given.get("ignore_eos"))),
        reasoning=check_switch("reasoning", given.get("reasoning")),
        cancel=cancel,
        progress=given.get("progress"),
        format=check_format(given),
        tools=check_tools(given.get("tools", ()), given.get("tool_choice", "auto"), parallel),
        logprobs=_logprobs(given),
        conversation=check_name(given["conversation"]) if "conversation" in given else None,
        date=_date(given["date"]) if "date" in given else None,
        sent=given.get("sent", ()),
        context=_integer("context", given["context"], least=1) if "context" in given else None,
        truncate=bool(check_switch("truncate", given.get("truncate"))),
        spare=_integer("spare", given.get("spare", 0), least=0),
        focus=bool(check_switch("focus", given.get("focus"))),
        logit_bias=_logit_bias(given.get("logit_bias", {}), vocabulary),
        continues=bool(check_switch("continue_final_message", given.get("continue_final_message"))),
    )


def _logit_bias(value: object, vocabulary: int) -> dict[int, float]:
    """A key may be a token id's decimal string, since JSON has no other keys."""
    if not isinstance(value, Mapping):
        raise _wrong("logit_bias", "a mapping from token ids to numbers", value)
    biases = {}
    for key, bias in value.items():
        if isinstance(key, str) and not (key.isascii() and key.isdecimal() and len(key) < 20):
            raise RequestError(f"the keys of logit_bias must be token ids, not {key[:40]!r}")
        token = _integer("a key of logit_bias", int(key) if isinstance(key, str) else key, least=0)
        if token >= vocabulary:
            raise _wrong("a key of logit_bias", f"in the vocabulary (0 to {vocabulary - 1})", token)
        if token in biases:
            raise RequestError(f"logit_bias has the token {token} twice")
        biases[token] = _number(f"logit_bias[{token}]", bias, -MAX_BIAS, MAX_BIAS)
    return biases


def _date(value: Any) -> datetime:
    try:
        return value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise _wrong("date", "in ISO 8601, such as 2025-03-01T09:30:00", value) from None


def _logprobs(given: Mapping[str, Any]) -> int | None:
    count = _integer("top_logprobs", given.get("top_logprobs", 0), least=0)
    if count > MAX_TOP_LOGPROBS:
        raise _wrong("top_logprobs", f"at most {MAX_TOP_LOGPROBS}", count)
    return count if check_switch("logprobs", given.get("logprobs")) or count else None


def check_switch(name: str, value: object) -> bool | None:
    if not isinstance(value, bool | None):
        raise _wrong(name, "true or false", value)
    return value


def _wrong(name: str, expected: str, value: object) -> RequestError:
    short = isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64)
    return RequestError(
        f"{name} must be {expected}, not {value if short else f'this {type(value).__name__}'}"
    )


def _integer(name: str, value: Any, least: int | None = None) -> int:
    """As in JSON Schema, 12.0 is a whole number."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and value % 1 == 0)
    if isinstance(value, bool) or not whole:
        raise _wrong(name, "a whole number", value)
    if least is not None and int(value) < least:
        raise _wrong(name, f"at least {least}", value)
    return int(value)


def _number(name: str, value: Any, low: float, high: float) -> float:
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not (real and low <= value <= high):  # NaN fails every comparison
        raise _wrong(name, f"a number from {low} to {high}", value)
    return float(value)


def _stops(value: object) -> tuple[str, ...]:
    stops = [value] if isinstance(value, str) else value
    if not isinstance(stops, list | tuple):
        raise _wrong("stop", "a string or a list of strings", value)
    if len(stops) > MAX_STOPS:
        raise RequestError(f"stop has {len(stops)} strings; the most is {MAX_STOPS}")
    if not all([check_text(stop, "stop") for stop in stops]):
        raise RequestError("a stop string can't be empty")
    return tuple(stops)
