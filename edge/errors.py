"""The errors that a user can cause. `code` is the name that the daemon sends to clients."""


class EdgeError(Exception):
    """Base of every error that a user can cause."""

    code = "error"


class ModelError(EdgeError):
    """A model can't be found, read or run."""

    code = "bad_model"


class UnsupportedError(ModelError):
    """A model is sound, but needs something that the native core doesn't have."""


class SettingsError(EdgeError):
    """A keyword, flag, config file or profile is wrong."""

    code = "bad_settings"


class DeviceError(EdgeError):
    """A GPU can't be used, or has stopped working. Replies don't fail: they continue on the CPU."""

    code = "device"


class RequestError(EdgeError):
    """A prompt or its options are wrong."""

    code = "bad_request"


class ContextError(RequestError):
    """A prompt doesn't fit in the context."""

    code = "context_length_exceeded"


class NotFoundError(RequestError):
    """No conversation has that name."""

    code = "not_found"


class ConflictError(RequestError):
    """A conversation changed during a reply, or a new one's name is taken."""

    code = "conflict"


class StorageError(EdgeError):
    """A conversation can't be read or saved."""

    code = "storage"
