"""The fleet's rules alone, on a simulated broker that delays each link at random but keeps its order."""

import random
from collections import deque

import msgspec
import pytest

from edge.daemon.mqtt.conversation_index import ConversationIndex
from edge.daemon.mqtt.dedup import MAX_ENTRIES, Claim, Claims
from edge.daemon.mqtt.membership import Membership
from edge.daemon.mqtt.routing import Router
from edge.daemon.requests import Request
from edge.generation.conversations.file_names import digest
from edge.protocol.errors import UnavailableError
from edge.protocol.status import ModelStatus, Status


def status(room=True, models=("m",), state="ready"):
    return Status(
        state=state, room=room, running=0, waiting=0, models=[ModelStatus(name=each) for each in models]
    )


class Simulation:
    def __init__(self, nodes):
        self.now, self.group = 0.0, set()
        self.fleets = {node: Membership(node, lambda: self.now) for node in nodes}
        self.room = dict.fromkeys(nodes, True)
        self.up, self.down = ({node: deque() for node in nodes} for _ in range(2))
        self.settle()

    def step(self, node):
        join, announcement, leave = self.fleets[node].step(status(self.room[node]))
        self.up[node] += filter(None, [join and "join", announcement, leave and "leave"])

    def to_broker(self, node):
        if not self.up[node]:
            return
        packet = self.up[node].popleft()
        if packet in ("join", "leave"):
            self.group ^= {node}
        else:
            for inbox in self.down.values():
                inbox.append(packet)

    def to_board(self, node):
        if self.down[node]:
            self.fleets[node].receive(self.down[node].popleft(), retained=False)

    def settle(self):
        self.now += 1
        for _ in range(400):
            for node in self.fleets:
                for act in (self.step, self.to_broker, self.to_board):
                    act(node)
            if not any(self.up.values()) and not any(self.down.values()) and _ > 3:
                return
        raise AssertionError("the boards never stop talking")


@pytest.mark.parametrize("seed", range(20))
def test_the_group_is_never_empty_and_ends_up_with_those_that_have_room(seed):
    choose, nodes = random.Random(seed), "abc"[: 2 + seed % 2]
    fleet = Simulation(nodes)
    for _ in range(10):
        for _ in range(150):
            node = choose.choice(nodes)
            if choose.random() < 0.15:
                fleet.room[node], fleet.now = not fleet.room[node], fleet.now + 0.3
            choose.choice([fleet.step, fleet.to_broker, fleet.to_board])(node)
            assert fleet.group
        fleet.settle()
        fleet.settle()
        assert fleet.group == ({node for node in nodes if fleet.room[node]} or set(nodes))


def test_room_counts_only_from_a_board_that_is_alive():
    fleet = Simulation("ab")
    a, b = fleet.fleets.values()
    fleet.room["a"] = False
    fleet.settle()
    assert fleet.group == {"b"}
    a.receive(b.offline(status()), retained=False)
    assert a.step(status(room=False)).join
    a.reset()  # the broker has restarted, and still retains what b said before it died
    a.receive(b.own, retained=True)
    a.receive(a.step(status(room=False)).announcement, retained=False)
    assert not a.step(status(room=False)).leave


def test_figures_are_announced_seldom_and_a_late_will_is_put_right(caplog):
    fleet = Simulation("a")
    a, warm = fleet.fleets["a"], msgspec.structs.replace(status(), temperature=61.27)
    assert a.step(warm).announcement is None
    fleet.now += 10
    assert a.step(warm).announcement.temperature == 61.3
    a.receive(a.offline(warm), retained=False)
    assert a.step(warm).announcement.state == "ready"
    a.receive(msgspec.structs.replace(a.own, started=1.0), retained=False)
    assert "another board is also called a" in caplog.text


def test_a_new_conversation_among_thousands_publishes_little():
    fleet, own, other = Simulation("a").fleets["a"], ConversationIndex(), ConversationIndex()
    own.own = frozenset(digest(f"{number}") for number in range(2000))
    whole = own.listed()
    retained, sent = {True: whole}, 0
    other.receive("a", whole)
    for number in range(200):
        own.own = own.own - {digest(f"{number}")} if number % 2 else own.own | {digest(f"new {number}")}
        update = own.update()
        retained[update.whole], sent = update, sent + len(update.payload)
        other.receive("a", update)
        assert other.others_with(f"new {number - number % 2}") == ["a"] and own.update() is None
        assert other.others_with(f"{number}") == ([] if number % 2 else ["a"])
    assert sent < 200 * len(whole.payload) / 20
    latecomer = ConversationIndex()
    for each in (retained[False], retained[True]):
        latecomer.receive("a", each)
    assert latecomer.others_with("new 198") == ["a"] and latecomer.others_with("199") == []

    board = fleet.describe(status(), room=True)
    own.receive_status(board)
    assert own.update() is None
    own.receive_status(msgspec.structs.replace(board, follows_changes=False))  # as the first release sends it
    assert set(msgspec.json.decode(own.update().payload)["digests"]) == own.own and own.update() is None


def test_boards_agree_on_a_conversations_place():
    fleets = Simulation("abc").fleets
    index = {node: ConversationIndex() for node in fleets}

    def places(name, shared=True):
        return [
            Router(fleets[node], index[node]).for_conversation(name, None, status(), shared=shared) or node
            for node in fleets
        ]

    new = [set(places(f"me/{number}")) for number in range(30)]
    assert {len(each) for each in new} == {1} and set().union(*new) == {"a", "b", "c"}
    assert places("me/1", shared=False) == ["a", "b", "c"]
    index["c"].own = frozenset([digest("me/1")])
    for node in "ab":
        index[node].receive("c", index["c"].listed())
    assert places("me/1") == places("me/1", shared=False) == ["c"] * 3
    del fleets["a"].peers["c"]
    with pytest.raises(UnavailableError, match="on the board c, which is offline"):
        places("me/1")


def test_a_request_goes_where_its_model_is_and_then_where_there_is_room():
    a, b = Membership("a"), Membership("b")

    def place(model, own, other):
        a.receive(b.describe(other, room=other.room), retained=False)
        return Router(a, ConversationIndex()).for_request(Request("hi", model=model), b"", own) or "a"

    assert place("big", status(), status(room=False, models=("m", "big"))) == "b"
    assert place("unknown", status(), status()) == place("m", status(), status()) == "a"
    assert place(None, status(room=False), status()) == "b"
    assert place(None, status(room=False), status(room=False)) == "a"
    assert place(None, status(room=False, state="draining"), status(room=False)) == "b"


def test_a_claim_ends_when_it_is_taken_back_or_pushed_out_or_its_board_restarts():
    claims, board = Claims(), Membership("b").describe(status(), room=True)

    def claim(key, held=True):
        claims.receive("b", msgspec.json.encode(Claim(started=board.started, key=key, held=held)))

    claims.receive("b", b"not a claim")
    for key in (b"old", b"kept", b"failed"):
        claim(key)
    claim(b"failed", held=False)
    assert claims.holder(b"failed", {"b": board}) is None
    for number in range(MAX_ENTRIES - 1):
        claim(b"%d" % number)
    assert [claims.holder(key, {"b": board}) for key in (b"old", b"kept")] == [None, "b"]
    assert claims.holder(b"kept", {}) is None
    assert claims.holder(b"kept", {"b": msgspec.structs.replace(board, started=1.0)}) is None


def test_a_model_is_offered_in_any_letter_case():
    board = Membership("a").describe(status(models=("m", "Acme/Two")), room=True)
    assert [board.offers(name) for name in ("acme/two:latest", "acme", None)] == [True, False, False]
