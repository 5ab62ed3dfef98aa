"""Log-probabilities in OpenAI's two forms. Each entry also has the token's `id`."""

from collections.abc import Sequence
from typing import Any

from edge.protocol.reply import Logprob


def entries(logprobs: Sequence[Logprob]) -> list[dict[str, Any]]:
    """A chat's `content`."""
    return [_entry(each) | {"top_logprobs": [_entry(other) for other in each.top]} for each in logprobs]


def columns(logprobs: Sequence[Logprob]) -> dict[str, Any]:
    """What /v1/completions gives."""
    return {
        "tokens": [each.text for each in logprobs],
        "token_logprobs": [each.logprob for each in logprobs],
        "top_logprobs": [{other.text: other.logprob for other in each.top} for each in logprobs],
    }


def _entry(each: Logprob) -> dict[str, Any]:
    return {"id": each.token, "token": each.text, "logprob": each.logprob, "bytes": list(each.data)}
