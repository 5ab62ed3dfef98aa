"""Fetches a file from the Hugging Face hub into the cache, checks it, and explains a failure.

A file gets its name only once it is whole, has the hub's hash, and is on the disk.
"""

import errno
import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from edge.errors import EdgeError, ModelError
from edge.util.edits import is_usable_edit, set_aside_if_edited
from edge.util.lock import writing_in
from edge.util.paths import cache_dir, make_folder, sync_folder
from edge.util.reading import Reader, read_blocks
from edge.util.receipts import HUB_CLIENT_NOTES, Receipt, has_digest, is_digest, receipt_of, save_receipt

log = logging.getLogger(__name__)

INCOMPLETE = ".incomplete"  # ends the name of a download that is under way, or was cut short
_ATTEMPTS = 3  # at getting bytes that have the hub's hash

Listener = Callable[[str, int, int], None]  # gets a status, and the bytes done and in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


class _Offer(NamedTuple):
    """What the hub says of a file."""

    url: str
    revision: str | None
    size: int | None
    digest: str | None  # a mirror may not give it


class UncheckedError(ModelError):
    """A file has no receipt, and the hub can't be asked for its hash."""


def hub_dir() -> Path:
    return cache_dir() / "hub"


def hub_file(repo: str, filename: str) -> Path:
    """One file of `owner/model`. The hub is asked only if it is not here yet, or is damaged."""
    folder = hub_dir() / repo
    if (folder / filename).is_file():
        mend_before_use(repo, filename, None)
    else:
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
    """Hold the folder's lock. A file that is here already is kept if it has the hub's hash."""
    _fetch(repo, file, folder, _ask(repo, file, revision), read_blocks)


def mend(repo: str, file: str, revision: str | None, read: Reader = read_blocks) -> bool:
    """Hash a downloaded file, and fetch it again if it is damaged. Returns whether it was.

    `revision` is for a file without a receipt. A link is the user's own, and is left alone.
    """
    folder = hub_dir() / repo
    path, receipt = folder / file, receipt_of(folder, file)
    if path.is_symlink():
        return False
    if receipt and has_digest(path, receipt.digest, read):
        if receipt.modified != path.stat().st_mtime_ns:  # it is of Edge 0.1, or the cache has been copied
            with suppress(EdgeError), writing_in(folder):  # in a read-only cache, the old record serves
                _accept(path, folder, file, receipt)
        return False
    offer = None
    try:
        offer = _ask(repo, file, receipt.revision if receipt else revision)
        with writing_in(folder):
            return _fetch(repo, file, folder, offer, read)
    except EdgeError as error:
        cause = _cause(error.__cause__) if isinstance(error, ModelError) and error.__cause__ else error
        if receipt or (offer and isinstance(error, ModelError)) or not path.stat().st_size:
            raise ModelError(f"{path} is damaged, and can't be fetched again: {cause}") from error
        raise UncheckedError(f"{path} can't be checked, since its hash was not recorded: {cause}") from error


def mend_before_use(repo: str, file: str, revision: str | None) -> bool:
    """As `mend`, but a file that can't be checked is used, so that a board works without a network."""
    if is_usable_edit(hub_dir() / repo, file):
        log.warning("%s of %s has been edited, and is used as it is", file, repo)
        return False
    try:
        if mended := mend(repo, file, revision):
            log.warning("%s of %s was damaged, and has been fetched again", file, repo)
    except UncheckedError as error:
        log.warning("%s", error)
        return False
    return mended


def _ask(repo: str, file: str, revision: str | None) -> _Offer:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url  # slow to import

    if os.path.isabs(file) or ".." in Path(file).parts:
        raise ModelError(f"{file!r} is not a file inside {repo}")
    with explained(repo):
        url = hf_hub_url(repo, file, revision=revision)
        found = get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        if not found.commit_hash:  # a captive portal's page must not be taken for the file
            raise ValueError(f"the answer from {url} is not a hub's")
    return _Offer(url, found.commit_hash, found.size, found.etag if is_digest(found.etag or "") else None)


def _fetch(repo: str, file: str, folder: Path, offer: _Offer, read: Reader) -> bool:
    """Returns whether it had to be downloaded."""
    path, old = folder / file, receipt_of(folder, file)
    digest = offer.digest or (old.digest if old and old.revision == offer.revision else None)
    start = f".{hashlib.sha256(file.encode()).hexdigest()[:16]}."
    partial = folder / f"{start}{digest or 'unchecked'}{INCOMPLETE}"
    # These can't be resumed: this file's of another revision, and any that huggingface_hub left.
    for stale in (*folder.glob(f"{start}*"), *(folder / HUB_CLIENT_NOTES).rglob(f"*{INCOMPLETE}")):
        if stale != partial or not digest:
            stale.unlink()
    sound = has_digest(path, digest, read) if digest else path.is_file() and path.stat().st_size == offer.size
    if sound:
        partial.unlink(missing_ok=True)
        _accept(path, folder, file, Receipt(offer.revision, digest or _sha256(path)))
    else:
        _download(repo, file, offer._replace(digest=digest), partial)
        set_aside_if_edited(folder, file)
        if old and old.modified and old.digest == digest:  # so that what was packed from it is still good
            os.utime(partial, ns=(old.modified, old.modified))
        _accept(partial, folder, file, Receipt(offer.revision, digest or _sha256(partial)))
        make_folder(path.parent)
        partial.replace(path)
        sync_folder(path.parent)
    if listener := _listener.get():
        listener(f"pulling {file}", size := path.stat().st_size, size)
    return not sound


def _accept(content: Path, folder: Path, file: str, receipt: Receipt) -> None:
    """Sync the file's checked content, and then write its receipt."""
    with content.open("rb") as opened:
        os.fsync(opened.fileno())
    save_receipt(folder, file, Receipt(receipt.revision, receipt.digest, content.stat().st_mtime_ns))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(repo: str, file: str, offer: _Offer, partial: Path) -> None:
    """Go on from what `partial` holds. If the result has another hash, start again from nothing."""
    for _ in range(_ATTEMPTS):
        with partial.open("ab") as out:
            if offer.size is None or out.tell() > offer.size:
                out.truncate(out.seek(0))
            with explained(repo):
                _receive(file, offer, out)
        if not offer.digest or has_digest(partial, offer.digest):
            return
        partial.unlink()
        log.warning("%s of %s arrived without the hub's hash, and is discarded", file, repo)
    raise ModelError(
        f"{file} of {repo} was downloaded {_ATTEMPTS} times, and never had the hub's hash;"
        " check the disk, and any proxy or mirror"
    )


def _receive(file: str, offer: _Offer, out: BinaryIO) -> None:
    """huggingface_hub's own `hf_hub_download` neither resumes after a kill, nor checks, nor syncs."""
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    from edge.util.progress import Progress

    listener = _listener.get()

    class Reported(Progress):
        def update(self, n: float = 1) -> Any:
            drawn = super().update(n)
            if listener and drawn and self.n < (self.total or 0):
                listener(f"pulling {file}", int(self.n), int(self.total or 0))
            return drawn

    http_get(
        offer.url,
        out,
        resume_size=out.tell(),
        headers=build_hf_headers() | {"Accept-Encoding": "identity"},
        expected_size=offer.size,
        displayed_filename=file,
        tqdm_class=Reported,
    )


@contextmanager
def explained(repo: str) -> Iterator[None]:
    """Turn the hub client's errors into a `ModelError`. Their types vary by version, so all are caught."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
            raise
        raise ModelError(f"{repo} is not a file or folder here, and {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if isinstance(error, GatedRepoError):
        return "it is gated on the Hugging Face hub: accept its terms there, then set HF_TOKEN"
    if isinstance(error, RepositoryNotFoundError):
        return "the Hugging Face hub has no such model (a private one needs HF_TOKEN)"
    detail = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"downloading it from the Hugging Face hub failed: {detail}"
