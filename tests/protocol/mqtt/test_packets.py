import json
import random

import pytest

from edge.protocol.errors import TooLargeError
from edge.protocol.mqtt.outbox import Outbox
from edge.protocol.mqtt.packets import Message, join_reply, split_reply

USAGE = {"prompt_tokens": 37, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 0}}


@pytest.mark.parametrize("seed", range(4))
def test_spread_messages_fit_and_join_up(seed):
    choose = random.Random(seed)
    for _ in range(50):
        text, reasoning = (
            "".join(choose.choices('a é"\\\n\x01😀', k=choose.randrange(400))) for _ in range(2)
        )
        tokens = [choose.randrange(50_000) for _ in range(choose.randrange(60))]
        ending = {"node": "pi", "engine": "native", "finish_reason": "stop", "usage": USAGE}
        room, first = choose.randrange(90, 300), choose.choice([0, 8, 99])
        payloads = split_reply(
            "7", first, True, {"text": text, "reasoning": reasoning, "tokens": tokens} | ending, room
        )
        parts = [json.loads(payload) for payload in payloads]
        assert max(map(len, payloads)) <= room
        assert [part["seq"] for part in parts] == list(range(first, first + len(parts)))
        assert [part["done"] for part in parts] == [False] * (len(parts) - 1) + [True]
        assert "".join(part["text"] for part in parts) == text
        assert "".join(part.get("reasoning", "") for part in parts) == reasoning
        assert [token for part in parts for token in part.get("tokens", [])] == tokens
        assert (parts[-1]["finish_reason"], parts[-1]["node"]) == ("stop", "pi")
        assert room < 150 or [part["usage"] for part in parts if "usage" in part] == [USAGE]


def test_an_error_is_shortened_and_a_call_is_never_split():
    [payload] = split_reply(1, 0, True, {"node": "pi", "error": {"code": "busy", "message": "é" * 99}}, 100)
    assert 96 <= len(payload) <= 100 and json.loads(payload)["error"]["code"] == "busy"
    with pytest.raises(TooLargeError, match="tool_calls"):
        split_reply(1, 0, True, {"finish_reason": "tool_calls", "tool_calls": [{"arguments": "x" * 99}]}, 100)


def test_the_outbox_sends_a_message_twice_at_most_and_only_the_latest_status():
    outbox = Outbox()
    first, second, old, new = (
        Message("r", b"1"),
        Message("r", b"2"),
        Message("s", b"1", True),
        Message("s", b"2", True),
    )
    for message in (first, old, second, new):
        outbox.put(message)
    assert [outbox.take(2)[1], outbox.take(2)[1], outbox.take(2)] == [new, first, None]
    outbox.lost(keep=True)
    assert outbox.take(1)[1] == first
    outbox.lost(keep=True)
    assert outbox.done(outbox.take(1)[0]) == second
    assert (outbox.take(1), outbox.size) == (None, 0)


def test_vectors_join_up_and_a_long_warning_does_not_cost_the_answer():
    fields = {"text": "é" * 200, "vectors": [[at / 7] * 3 for at in range(3000)], "finish_reason": "stop"}
    payloads = split_reply(1, 0, True, fields | {"warnings": ["w" * 500, "short"]}, 200)
    whole = join_reply(map(json.loads, payloads))
    assert max(map(len, payloads)) <= 200 and {name: whole[name] for name in fields} == fields
    assert 100 < len(whole["warnings"][0]) < 200 and whole["warnings"][1:] == ["short"]


def test_only_the_largest_message_is_blamed_for_a_hang_up():
    outbox, error = Outbox(), Message("r", b"too large")
    before, after = Message("q", b"1"), Message("q", b"2")
    for message in (before, Message("r", bytes(5000), substitute=error), after):
        outbox.put(message)
    for _ in range(2):
        assert all(outbox.take(3) for _ in range(3))
        outbox.lost(keep=True)
    assert [outbox.done(outbox.take(1)[0]) for _ in range(3)] == [before, error, after]
    assert outbox.size == 0
