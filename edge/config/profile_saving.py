"""Saves the profile that `edge-tune` has measured, and exports and imports it between identical boards."""

import logging
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from edge.board.detect import Board, detect
from edge.config import profile_file
from edge.config.profile_lookup import check_measured, gpu_api, read_measured, usable_part
from edge.config.schema import GPU_SHAPES, PHASES, check
from edge.config.staleness import other_board, stamp_of
from edge.errors import SettingsError
from edge.formats.model_info import ModelInfo
from edge.util.paths import make_folder

log = logging.getLogger(__name__)

_COMMENT = """Measured by edge-tune. Delete this file to undo it.
You may edit the settings. `measured` says what they hold for, so that a change is noticed."""
_USERS_COMMENT = re.compile(rb"(?<!\S)#(?! Measured by edge-tune| You may edit)")


def save(model: ModelInfo, keywords: Mapping[str, Any], engine: str = "native", goal: str = "speed") -> Path:
    """Write `keywords` into the model's profile. None removes a setting, and the file's others are kept."""
    board = detect()
    path = profile_file.measured_path(board, model.weights_hash)
    check(keywords)
    kept, damage = _existing(path, board)
    content = _given(kept | dict(keywords))
    for name in PHASES:
        if new := keywords.get(name):
            outdated = dict.fromkeys(GPU_SHAPES if "gpu" in new else ())
            content[name] = _given((kept.get(name) or {}) | outdated | dict(new))
    phases = check_measured(content, board).requested.phases.values()
    api = next((api for api in map(gpu_api, phases) if api != "off"), "off")
    # llama.cpp has its own GPU back ends, so the device that our core finds is not recorded for it.
    api = api if engine == "native" else "off"
    stamp = stamp_of(board, api, model=model.name, weights=model.weights_hash, engine=engine, goal=goal)
    if damage:
        log.warning("%s. It is replaced, and kept as %s", damage, _keep_old(path).name)
    elif path.exists() and _USERS_COMMENT.search(path.read_bytes()):
        log.warning("the old profile has comments of yours, so it is kept as %s", _keep_old(path))
    profile_file.write(path, content | {"measured": msgspec.to_builtins(stamp)}, _COMMENT)
    return path


def check_writable() -> None:
    """Fail before tuning starts if the profile couldn't be saved afterwards."""
    path = profile_file.measured_path(detect(), "")
    with profile_file.writing(path.parent):
        make_folder(path.parent)
        tempfile.TemporaryFile(dir=path.parent).close()


def export_to(weights_hash: str, file: Path) -> None:
    """Copy this model's profile. If it doesn't name its board and model, the copy does."""
    board = detect()
    path = profile_file.measured_path(board, weights_hash)
    if not path.exists():
        raise SettingsError("this model has no measured profile on this board; run edge-tune on it first")
    stamp = read_measured(path, board).stamp
    if stamp.weights and stamp.cores:
        content = path.read_bytes()
    else:
        here = stamp_of(board)
        stamp = msgspec.structs.replace(stamp, weights=weights_hash, cores=here.cores, soc=here.soc)
        content = profile_file.dump(
            profile_file.read(path) | {"measured": msgspec.to_builtins(stamp)}, _COMMENT
        )
    if file.exists() and not file.is_file():  # a pipe or a device is written to, and never replaced
        with profile_file.writing(file):
            file.write_bytes(content)
    else:
        profile_file.store(file.resolve(), content)


def import_from(file: Path, weights_hash: str | None = None) -> Path:
    """Install a profile from an identical board. The one that it replaces is kept, as *.old."""
    board = detect()
    with profile_file.naming_file(file):
        content = profile_file.read_bytes(file)  # read only once, since it may be a pipe
        measured = check_measured(profile_file.parse(content), board)
        stamp = measured.stamp
        weights = stamp.weights.lower() or weights_hash
        if cause := other_board(stamp, board):
            raise SettingsError(f"{cause}. Run edge-tune here instead")
        if not weights:
            raise SettingsError("it doesn't say which model it is for, so name the model too")
        if weights_hash and weights[:16] != weights_hash[:16]:
            name = stamp.model or "another model"
            raise SettingsError(
                f"it is for {name}, whose weights, quantisation or engine differ from this one's"
            )
    path = profile_file.measured_path(board, weights)
    if path.exists() and path.read_bytes() != content:
        _keep_old(path)
    profile_file.store(path, content)
    if reasons := usable_part(measured, board)[1]:
        log.warning("the profile is stale on this board: %s", "; ".join(reasons))
    return path


def _existing(path: Path, board: Board) -> tuple[dict[str, Any], str]:
    """The existing profile's keywords and "", or no keywords and the error if it is damaged."""
    if not path.exists():
        return {}, ""
    try:
        read_measured(path, board, remedy="")
    except profile_file.ProfileError as error:
        return {}, str(error)
    return profile_file.read(path), ""


def _keep_old(path: Path) -> Path:
    """A copy, not a move, so that there is a profile at every moment."""
    old = path.with_suffix(".old")
    try:
        profile_file.store(old, path.read_bytes())
    except OSError as error:
        raise SettingsError(f"the profile {path} can't be read, to keep a copy: {error.strerror}") from None
    return old


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
