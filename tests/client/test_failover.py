"""A request over MQTT, on a scripted session whose clock runs only while the request waits."""

from types import SimpleNamespace

import msgspec

from edge.client import failover
from edge.protocol.mqtt.status import VERSION, BoardStatus
from edge.protocol.mqtt.topics import Topics


class SlowBoard:
    """A session with one board, which answers the latest request `delay` seconds after it was sent."""

    id = name = "me"
    subscribed = True

    def __init__(self, delay):
        self.boards = {"a": BoardStatus(version=VERSION, state="ready", node="a")}
        self.now, self.asked, self._delay = 0.0, [], delay

    def wait_connected(self):
        return True

    def publish(self, topic, payload):
        if topic == Topics().ask(self.name):
            self.asked.append((self.now + self._delay, msgspec.json.decode(payload)["id"]))

    def next(self, deadline):
        due, identifier = self.asked[-1]
        self.now = max(self.now, min(due, deadline))
        return msgspec.json.encode({"id": identifier, "seq": 0, "done": True}) if due <= deadline else None


def test_a_board_that_is_behind_is_given_ever_longer(monkeypatch):
    session = SlowBoard(delay=3 * failover.ACCEPT_TIMEOUT)
    monkeypatch.setattr(failover, "time", SimpleNamespace(monotonic=lambda: session.now))
    request = failover.FailoverRequest(session, Topics(), None, {}, failover.Timeouts(600, 20))
    assert len(list(request.messages(patient=False))) == 1 and len(session.asked) == 3
