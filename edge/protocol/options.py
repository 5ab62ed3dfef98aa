"""The generation options that a JSON request may carry."""

from typing import Any

import msgspec


class Options(msgspec.Struct):
    """The fields that go to `model.stream` under their own names. Null means left out."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, float] | None = None  # by token id
    seed: int | None = None
    stop: str | list[str] | None = None
    ignore_eos: bool | None = None
    reasoning: bool | None = None
    continue_final_message: bool | None = None
    schema: dict[str, Any] | None = None
    regex: str | None = None
    choices: list[str] | None = None
    tools: list[Any] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    focus: bool | None = None
    logprobs: bool | int | None = None  # on /v1/completions, a number of alternatives
    top_logprobs: int | None = None
    conversation: str | None = None
