"""A client of a service, with no transport."""

import threading

from edge.daemon.requests import Job, Progress, Request
from edge.errors import EdgeError
from edge.protocol.reply import reply_from
from tests.daemon.parts import CHAT, DEADLINE

FOREVER = {"prompt": "Once upon a time", "ignore_eos": True, "temperature": 2}
_FIELDS = Request.__dataclass_fields__.keys()


class Caller:
    """Takes the fields of a request and its options alike."""

    def __init__(self, service, prompt=CHAT, client="", on_end=None, **given):
        self.events = []
        self._heard, self._ended, self._on_end = threading.Event(), threading.Event(), on_end
        fields = {key: given.pop(key) for key in _FIELDS & given.keys()}
        request = Request(prompt, {"temperature": 0, "max_tokens": None} | given, **{"stream": True} | fields)
        self.job = Job(request, self._listen, client)
        service.submit(self.job)

    def _listen(self, event):
        self.events.append(event)
        self._heard.set()
        if isinstance(event, EdgeError) or (not isinstance(event, Progress) and event.finish_reason):
            if self._on_end:
                self._on_end(self)
            self._ended.set()

    def begun(self):
        assert self._heard.wait(DEADLINE)
        return self

    def last(self):
        assert self._ended.wait(DEADLINE)
        return self.events[-1]

    def reply(self):
        if isinstance(self.last(), EdgeError):
            raise self.last()
        assert sum(bool(event.finish_reason) for event in self.events) == 1
        return reply_from(self.events)
