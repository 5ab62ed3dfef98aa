"""Downloads models from the Hugging Face hub, once."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge.errors import ModelError
from edge.formats import sentence_transformers
from edge.formats.file_names import gguf_parts
from edge.formats.safetensors import INDEX, WEIGHTS, read_index
from edge.store.hub_names import Choice, HubName, choose, name_of
from edge.store.listing import (
    DROPPED,
    FOR_LLAMACPP,
    LISTING,
    Dropped,
    Listing,
    dropped_path,
    read_dropped,
    read_listing,
)
from edge.util.download import explained, fetch, hub_dir, mend_before_use
from edge.util.lock import writing_in
from edge.util.receipts import read_receipts, receipt_of
from edge.util.records import write_record

_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    *sentence_transformers.FILES,
)
_HEADER_BYTES = {".safetensors": 1 << 20, ".gguf": 24 << 20, ".json": 24 << 20}  # GGUF's holds a vocabulary


@dataclass(frozen=True)
class HubModel:
    """The files that a hub name picks, whether or not they are here yet."""

    repo: str
    listing: Listing
    choice: Choice

    @property
    def folder(self) -> Path:
        return hub_dir() / self.repo

    @property
    def path(self) -> Path:
        return self.folder / (self.choice.file or "")

    @property
    def name(self) -> str:
        return name_of(self.repo, self.choice, self.listing.sizes)

    @property
    def size(self) -> int | None:
        """An upper bound on the bytes to download, or None if the hub gives no sizes."""
        sizes = [self.listing.sizes.get(file) for file in self._candidates()]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def dropped_path(self) -> Path:
        return dropped_path(self.folder, self.choice.file)

    @property
    def dropped(self) -> Dropped | None:
        """It stays when the weights are fetched again, until the model is removed."""
        return read_dropped(self.folder, self.choice.file)

    @property
    def llamacpp_marker(self) -> Path:
        """It is there if llama.cpp has been given this download, and empty unless damage was found since."""
        return self.folder / FOR_LLAMACPP / f"{self.choice.file}.kept"

    @property
    def revision(self) -> str | None:
        """That of the weights that are here or were dropped, or else the one that would be fetched."""
        if dropped := self.dropped:
            return dropped.revision
        receipt = receipt_of(self.folder, self.weight_files()[0]) if self.is_here() else None
        return receipt.revision if receipt else self.listing.revision

    def weight_files(self) -> list[str]:
        return [file for file in self.files() if file not in (*_SMALL_FILES, INDEX)]

    def files(self, folder: Path | None = None) -> Iterator[str]:
        """The names of the model's files.

        The index of shards is yielded before it is read from `folder`, so the caller can fetch it in between.
        """
        offered = self.listing.sizes
        if self.choice.file is not None:
            yield from map(str, gguf_parts(Path(self.choice.file)))
            return
        yield from (file for file in _SMALL_FILES if file in offered)
        if WEIGHTS in offered:
            yield WEIGHTS
        else:
            yield INDEX
            yield from read_index((folder or self.folder) / INDEX)

    def is_here(self) -> bool:
        with suppress(OSError, ModelError):
            return all((self.folder / file).is_file() for file in self.files())
        return False

    def download(self) -> Path:
        if self.is_here() and read_listing(self.folder) == self.listing:
            return self.path
        if dropped := self.dropped:
            return self._download_again(dropped)
        with writing_in(self.folder):
            save_listing(self.folder, self.listing)
            if not self.is_here():
                for file in self.files():
                    fetch(self.repo, file, self.folder, self.listing.revision)
        return self.path

    def mend(self) -> bool:
        """Hash the files that are here, and fetch the damaged ones again. Returns whether there were any."""
        here = (file for file in self.files() if (self.folder / file).is_file())
        return sum(mend_before_use(self.repo, file, self.listing.revision) for file in here) > 0

    def _candidates(self) -> list[str]:
        """The files that may hold its weights, as far as is known without an index of shards."""
        weights = (file for file in self.listing.sizes if file.endswith(".safetensors"))
        return list(self.files() if self.choice.file else weights)

    def _download_again(self, dropped: Dropped) -> Path:
        """The files get their old times back, so that what was packed from them is still found good."""
        why = f"{self.name} is needed as it was downloaded, but that was dropped after packing"
        print(f"{why}; fetching revision {dropped.revision} again", file=sys.stderr)
        self.mend()
        try:
            with writing_in(self.folder):
                for file in self.files():
                    if (path := self.folder / file).is_file():
                        continue
                    fetch(self.repo, file, self.folder, dropped.revision)
                    size, time = dropped.files.get(file, (None, 0))
                    if path.stat().st_size == size:
                        os.utime(path, ns=(time, time))
        except ModelError as error:
            raise ModelError(f"{why}, and revision {dropped.revision} can't be had again: {error}") from error
        return self.path

    def fetch_headers(self, folder: Path) -> Path:
        """Fetch only the files' headers, into sparse files of the true sizes, whose weights read as zeros."""
        for file in self.files(folder):
            path = folder / file
            if path.suffix == ".bin":
                raise ModelError(f"{self.name} has its headers among its weights; download it with edge pull")
            if file in ("config.json", *sentence_transformers.FILES) or file not in _SMALL_FILES:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as out, explained(self.repo):
                    out.truncate(self._read_start(file, _HEADER_BYTES[path.suffix], out.write))
        return folder / (self.choice.file or "")

    def _read_start(self, file: str, count: int, write: Callable[[bytes], int]) -> int:
        """Pass the file's first `count` bytes to `write`, and return the size of the whole file."""
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

        url = hf_hub_url(self.repo, file, revision=self.revision)
        headers = build_hf_headers() | {"Range": f"bytes=0-{count - 1}", "Accept-Encoding": "identity"}
        with get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as reply:
            hf_raise_for_status(reply)
            for chunk in reply.iter_bytes():
                count -= write(chunk)
                if count <= 0:  # a server may ignore the range
                    break
            whole = reply.headers.get("Content-Range") or reply.headers["Content-Length"]
            return int(whole.rpartition("/")[2])


def save_listing(folder: Path, listing: Listing) -> None:
    """Hold the folder's lock. The files that are here stay listed, even if the hub has since removed them."""
    known = dict.fromkeys(read_receipts(folder)) | read_listing(folder).sizes
    kept = {
        file: size
        for file, size in known.items()
        if (folder / file).is_file() or (folder / f"{file}{DROPPED}").is_file()
    }
    write_record(folder / LISTING, Listing(listing.revision, kept | listing.sizes))


def downloaded(name: HubName, quant: str | None) -> HubModel | None:
    """The model, if all its files are here, or were until they were dropped. The hub is not asked."""
    listing = read_listing(hub_dir() / name.repo)
    with suppress(ModelError):
        model = HubModel(name.repo, listing, choose(name, quant, listing.sizes))
        if model.is_here() or model.dropped:
            return model
    return None


def hub_model_at(source: Path, quant: str | None) -> HubModel | None:
    """The download that has this real path, unless it is outside the cache."""
    if source.is_relative_to(hub := hub_dir().resolve()) and len(parts := source.relative_to(hub).parts) > 1:
        repo = "/".join(parts[:2])
        return HubModel(repo, read_listing(hub / repo), Choice("/".join(parts[2:]) or None, quant))
    return None


def ask_hub(repo: str) -> Listing:
    from huggingface_hub import model_info  # slow to import

    print(f"{repo} is not a file or folder here; looking on the Hugging Face hub", file=sys.stderr)
    with explained(repo):
        info = model_info(repo, files_metadata=True)
    return Listing(info.sha, {file.rfilename: file.size for file in info.siblings or ()})


def hub_model(name: HubName, quant: str | None = None) -> HubModel:
    """The hub is asked only if some of the model is not here yet, and then only for its list of files."""
    if model := downloaded(name, quant):
        return model
    listing = ask_hub(name.repo)
    model = HubModel(name.repo, listing, choose(name, quant, listing.sizes))
    if model.choice.file is not None:
        print(f"Using {model.choice.file}", file=sys.stderr)
    return model


def hub_folder(repo: str) -> Path:
    """The folder that holds the safetensors model `owner/model`."""
    return hub_model(HubName(repo)).download()
