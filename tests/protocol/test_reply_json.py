import json
from dataclasses import asdict, dataclass

import pytest

from edge.client.wire import piece_of
from edge.protocol.errors import UnavailableError
from edge.protocol.reply import Logprob, Piece, Usage
from edge.protocol.reply_json import decode_piece, encode_extras, encode_logprobs, encode_usage

USAGE = Usage(prompt_tokens=7, cached_tokens=5, completion_tokens=1, drafted_tokens=3, accepted_tokens=2)
LOGPROBS = [Logprob(3, b"\xe3\x81", -0.5, [Logprob(4, b"a", -0.25)])]
CALLS = [{"id": "1", "type": "function", "function": {"name": "lamp", "arguments": "{}"}}]
LAST = Piece("a", [3], "tool_calls", USAGE, "hm", "native", LOGPROBS, CALLS, dropped_messages=2)


def test_usage_has_openais_form():
    assert encode_usage(USAGE) == {
        "prompt_tokens": 7,
        "completion_tokens": 1,
        "total_tokens": 8,
        "prompt_tokens_details": {"cached_tokens": 5},
        "completion_tokens_details": {"drafted_tokens": 3, "accepted_tokens": 2},
    }


def test_draft_counts_are_not_compared_and_may_be_left_out():
    piece = decode_piece({"text": "", "usage": encode_usage(USAGE, with_drafts=False)})
    assert piece.usage == USAGE and asdict(piece.usage) == asdict(Usage(7, 5, 1))


def test_a_piece_is_read_as_it_was_written():
    message = asdict(LAST) | {"usage": encode_usage(USAGE), "logprobs": encode_logprobs(LOGPROBS), "seq": 0}
    piece = decode_piece(json.loads(json.dumps(message)))
    assert piece == LAST and asdict(piece.usage) == asdict(USAGE)


def test_a_new_field_is_sent_and_dropped_messages_only_for_a_conversation():
    @dataclass(frozen=True)
    class Later(Piece):
        seconds: float = 1.5

    last = Later("", [], "stop", USAGE, dropped_messages=2)
    assert encode_extras(last, {}) == {"seconds": 1.5}
    assert encode_extras(last, {"conversation": "chat"}) == {"dropped_messages": 2, "seconds": 1.5}


@pytest.mark.parametrize(
    "wrong",
    [{"text": 1}, {"usage": {"total_tokens": 1}}, {"usage": 1}, {"logprobs": [1]}, {"logprobs": [{}]}],
)
def test_a_client_refuses_a_piece_of_another_form(wrong):
    with pytest.raises(UnavailableError, match="not an Edge daemon"):
        piece_of({"text": ""} | wrong)
