"""The errors that only a daemon raises, and the conversion of an error to and from its code."""

import logging
from collections.abc import Iterator, Mapping

from edge.errors import EdgeError, RequestError

log = logging.getLogger(__name__)


class UnsupportedRequestError(RequestError):
    """A request asks for something that this release can't do."""

    code = "unsupported"

    @classmethod
    def refuse_any(cls, features: Mapping[str, object]) -> None:
        """Raise if any value is true. The keys name the features, as the message should."""
        if unsupported := [name for name, wanted in features.items() if wanted]:
            raise cls(f"this release does not support {', '.join(unsupported)}")


class TooLargeError(RequestError):
    """A request has more bytes than the daemon takes."""

    code = "too_large"

    @classmethod
    def over(cls, limit: int) -> "TooLargeError":
        return cls(f"the request is larger than the limit of {limit} bytes (limits.request_bytes)")


class BusyError(EdgeError):
    """The queue is full."""

    code = "busy"


class RateLimitError(BusyError):
    """One client asks too often."""

    code = "rate_limited"


class WrongModelError(RequestError):
    """The model doesn't have the fingerprint that a request insists on."""

    code = "wrong_model"


class UnavailableError(EdgeError):
    """The daemon is starting, stopping or out of reach."""

    code = "unavailable"


class InternalError(EdgeError):
    """A bug in Edge ended a request."""

    code = "internal"


class CrashError(InternalError):
    """The engine dies or hangs on this request every time, so asking again is of no use."""

    code = "crashed"


def for_client(error: Exception) -> EdgeError:
    """The error to send. An unexpected exception is logged, and the client learns only its type."""
    if isinstance(error, EdgeError):
        return error_from_code(error.code, str(error))  # a plain copy, which can be pickled
    log.error("a request failed", exc_info=error)
    return InternalError(f"the daemon failed with {type(error).__name__}; its log has the details")


def _kinds(base: type[EdgeError]) -> Iterator[type[EdgeError]]:
    """Every error class, each before its subclasses, which may inherit its code."""
    yield base
    for kind in base.__subclasses__():
        yield from _kinds(kind)


def error_from_code(code: str, message: str) -> EdgeError:
    """The error that a daemon reported. A code from a later release is kept as it is."""
    error = next((kind for kind in _kinds(EdgeError) if kind.code == code), EdgeError)(message)
    error.code = code
    return error
