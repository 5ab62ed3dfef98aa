"""Looks up the settings that are needed before a model is loaded, where a profile may give them."""

from typing import Any

from edge.board.detect import detect
from edge.config.profile_file import measured_path
from edge.config.profile_lookup import read_measured, shipped_for
from edge.formats.source import Source
from edge.store.packed_cache import find_packed


def from_profiles(source: Source, asked: dict[str, Any], *keys: str) -> list[Any]:
    """What a load would use. The context is not yet capped at the length that the model was trained on."""
    if not all(key in asked for key in keys):
        board = detect()
        profiles = shipped_for(board)
        # A measured profile is filed under the packed weights' hash, so only a packed model can have one.
        if (
            asked.get("profile", True)
            and asked.get("engine") != "llamacpp"
            and measured_path(board, "").parent.is_dir()
            and (packed := find_packed(source, asked.get("tokenizer")))
            and (path := measured_path(board, packed.weights_hash)).exists()
        ):
            profiles = (read_measured(path, board).requested, *profiles)
        for profile in profiles:
            asked = profile.general | asked
    return [asked.get(key) for key in keys]
