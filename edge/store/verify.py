"""`edge doctor --verify`: reads the cache from the disk, and mends what damage.py finds there."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from edge.errors import EdgeError
from edge.formats.file_names import gguf_parts, split_path
from edge.formats.packed import Origin, read_origin, read_weights_hash
from edge.formats.packed_checks import find_damage
from edge.formats.source import source_at
from edge.formats.source_key import source_key
from edge.store import ollama
from edge.store.catalogue import resolve
from edge.store.damage import Fault, all_packed, condemn, survey
from edge.store.drop import drop_weights
from edge.store.hub import HubModel, ask_hub, hub_model_at, save_listing
from edge.store.hub_names import WEIGHTS, Choice
from edge.store.listing import DROPPED, Dropped, all_repos, read_listing
from edge.store.locate import ModelFiles, hub_name
from edge.store.prepare import pack, source_changed
from edge.util import download
from edge.util.download import hub_dir
from edge.util.edits import EDITED, is_edited
from edge.util.lock import writing_in
from edge.util.reading import read_from_disk
from edge.util.receipts import Receipt, has_digest, receipt_of
from edge.util.records import write_record


@dataclass
class Outcome:
    files: int = 0  # that were read, without the small records beside them
    size: int = 0  # their bytes
    mended: list[str] = field(default_factory=list)  # sentences for the user
    failed: list[str] = field(default_factory=list)


def verify(names: Iterable[str] | None = None) -> Outcome:
    """Check these models and adapters in every quantisation, or else the whole cache."""
    outcome, packed, repos, own = Outcome(), all_packed(), all_repos(), list[Path]()

    def read(path: Path) -> Iterator[memoryview]:
        outcome.files += 1
        for block in read_from_disk(path):
            outcome.size += len(block)
            yield block

    if names is not None:
        hub_names = {name: hub_name(name) for name in names}
        repos = [repo for repo in repos if any(hub and hub.repo == repo for hub in hub_names.values())]
        own = [path for name, hub in hub_names.items() if not hub for path in _own_sources(name)]
        keys = set(map(source_key, [*own, *_hub_sources(repos)]))
        packed = [path for path in packed if keys.intersection(path.name.split("."))]
    for blob in own:
        if (digest := ollama.digest_of(blob)) and not has_digest(blob, digest, read):
            outcome.failed.append(f"{blob} is damaged, and is Ollama's: use ollama rm, and ollama pull")
    done = mend(list(survey(packed, repos, read)), own)
    return replace(outcome, mended=done.mended, failed=outcome.failed + done.failed)


def mend(faults: list[Fault], own: Iterable[Path] = ()) -> Outcome:
    """`own` has real paths of the user's models, from which a packed file without an index may have come."""
    outcome, sources = Outcome(), [*own, *_hub_sources(all_repos())]
    for fault in sorted(faults, key=lambda fault: fault.kind == "packed"):  # those need their sources
        if not fault.path.exists():  # its model has been removed since
            continue
        try:
            if how := _repack(fault.path, sources) if fault.kind == "packed" else _mend(fault):
                outcome.mended.append(f"{fault}. It {how}")
        except (EdgeError, OSError) as error:
            named = str(error).startswith(str(fault.path))
            outcome.failed.append(str(error) if named else f"{fault}. It isn't mended: {error}")
    return outcome


def _own_sources(name: str) -> list[Path]:
    path = split_path(resolve(name))[0]
    if not ollama.is_manifest(path):
        return [Path(os.path.realpath(gguf_parts(path)[0]))]
    model = ollama.read_model(path)
    return [blob.resolve() for kind in ("model", "projector", "adapter") if (blob := model.blob(kind))]


def _hub_sources(repos: list[str]) -> Iterator[Path]:
    """The real path of whatever may have been packed from these repositories."""
    for repo in repos:
        yield (folder := hub_dir() / repo).resolve()
        for path in folder.rglob("*"):
            yield path.with_name(path.name.removesuffix(DROPPED)).resolve()


def _mend(fault: Fault) -> str | None:
    """What was done, or None if the file has turned out sound."""
    if fault.kind == "sketch":
        fault.path.unlink(missing_ok=True)
        return "was deleted, and the next load makes it again"
    folder = hub_dir() / fault.repo
    if fault.kind in ("download", "edited", "unchecked"):
        file, revision = str(fault.path.relative_to(folder)), read_listing(folder).revision
        kept = f", and the changed file is kept as {file}{EDITED}" if is_edited(folder, file) else ""
        fetched = download.mend(fault.repo, file, revision, read_from_disk)
        return f"was fetched again{kept}" if fetched else None
    listing = ask_hub(fault.repo) if fault.kind == "listing" else None
    with writing_in(folder):
        if listing:
            save_listing(folder, listing)
            return "was fetched again"
        if fault.kind == "dropped" and (record := _dropped_again(fault)):
            write_record(fault.path, record)
            return "was written again"
        fault.path.unlink(missing_ok=True)
    return "was deleted, and the hub is asked for what it held"


def _dropped_again(fault: Fault) -> Dropped | None:
    """From the receipts of the dropped files, and from a file that was packed from them."""
    folder = hub_dir() / fault.repo
    first, listing = str(fault.path.relative_to(folder)).removesuffix(DROPPED), read_listing(folder)
    model = HubModel(fault.repo, listing, Choice(None if first == WEIGHTS else first, None))
    origins = (read_origin(path) for path in all_packed())
    source = os.fsencode(model.path.resolve())
    stamp = next((origin.stamp for origin in origins if origin and origin.source == source), None)
    if not stamp:
        return None
    unknown = Receipt(listing.revision, "")
    receipts = {file: receipt_of(folder, file) or unknown for file in model.weight_files()}
    files = {file: (listing.sizes.get(file) or 0, each.modified or 0) for file, each in receipts.items()}
    return Dropped(next(iter(receipts.values())).revision, stamp, files)


def _repack(path: Path, sources: list[Path]) -> str:
    if not (origin := read_origin(path) or _origin_by_name(path, sources)):
        path.unlink(missing_ok=True)
        return "was deleted, and the next load packs it again"
    before, place = read_weights_hash(path, origin), Path(os.fsdecode(origin.source))
    hub = hub_model_at(place, origin.quant)
    if hub and not (hub.is_here() or hub.dropped):
        hub = None  # whatever is there, it is no download that Edge knows
    was_dropped = hub and not hub.is_here()
    files = ModelFiles(hub or source_at(place, origin.quant), hub)
    files.mend()
    exact = replace(files.source, quant=origin.quant, tower=origin.tower)
    packed = pack(ModelFiles(exact), None if origin.tokenizer is None else os.fsdecode(origin.tokenizer))
    if find_damage(packed.path, read_from_disk):
        condemn(packed.path)
        raise EdgeError("a new file can't be written, or doesn't read back; check the disk")
    if packed.path != path:
        path.unlink(missing_ok=True)
    if was_dropped:
        drop_weights(files, True, packed)
    if exact.stamp == origin.stamp and before not in (None, packed.weights_hash):
        raise EdgeError(source_changed(place))
    return "was packed again"


def _origin_by_name(path: Path, sources: list[Path]) -> Origin | None:
    """See `packed_path`. The name doesn't tell a tokenizer that the user chose."""
    with suppress(ValueError, StopIteration):
        *_, key, variant, _ = path.name.split(".")
        source = next(each for each in sources if source_key(each) == key)
        if "-" not in (quant := variant.removesuffix("-tower")):
            return Origin(
                os.fsencode(source), "", None if quant == "stored" else quant, tower=quant != variant
            )
    return None
