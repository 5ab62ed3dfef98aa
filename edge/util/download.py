"""Fetches a file from the Hugging Face hub into the cache, and explains a failure."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from edge.errors import EdgeError, ModelError
from edge.util.lock import writing_in
from edge.util.paths import cache_dir

Listener = Callable[[str, int, int], None]  # gets a status, and the bytes done and in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def hub_dir() -> Path:
    return cache_dir() / "hub"


def hub_file(repo: str, filename: str) -> Path:
    """One file of `owner/model`. The hub is asked only if it is not here yet."""
    folder = hub_dir() / repo
    if not (folder / filename).is_file():
        with writing_in(folder):
            fetch(repo, filename, folder, None)
    return folder / filename


@contextmanager
def reporting_to(listener: Listener | None) -> Iterator[None]:
    """Tell it the progress of each file that is fetched meanwhile."""
    before = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(before)


def fetch(repo: str, file: str, folder: Path, revision: str | None) -> None:
    from huggingface_hub import hf_hub_download

    from edge.util.progress import Progress

    listener, status, most = _listener.get(), f"pulling {file}", 0

    class Reported(Progress):
        def update(self, n: float = 1) -> Any:
            nonlocal most
            drawn = super().update(n)
            # A download can have two bars, so only the one that is ahead counts.
            if listener and drawn and most < self.n < (self.total or 0):
                listener(status, most := int(self.n), int(self.total or 0))
            return drawn

    with explained(repo):
        hf_hub_download(repo, file, revision=revision, local_dir=folder, tqdm_class=Reported)
    if listener:
        size = (folder / file).stat().st_size
        listener(status, size, size)


@contextmanager
def explained(repo: str) -> Iterator[None]:
    """Turn the hub client's errors into a `ModelError`. Their types vary by version, so all are caught."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
            raise
        raise _explain(repo, error) from error


def _explain(repo: str, error: Exception) -> EdgeError:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if isinstance(error, GatedRepoError):
        cause = "it is gated on the Hugging Face hub: accept its terms there, then set HF_TOKEN"
    elif isinstance(error, RepositoryNotFoundError):
        cause = "the Hugging Face hub has no such model (a private one needs HF_TOKEN)"
    else:
        detail = str(error).strip().partition("\n")[0] or type(error).__name__
        cause = f"downloading it from the Hugging Face hub failed: {detail}"
    return ModelError(f"{repo} is not a file or folder here, and {cause}")
