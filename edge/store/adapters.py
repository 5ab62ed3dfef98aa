"""Finds the LoRA adapter that a load is to apply, here or on the hub."""

import os
from pathlib import Path

from edge.errors import ModelError
from edge.formats.adapter import Adapter, read_adapter
from edge.formats.file_names import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from edge.store.hub import HubModel, ask_hub, downloaded, save_listing
from edge.store.hub_names import HubName, choose, gguf_models, parse_name
from edge.util.download import fetch, hub_dir, hub_file
from edge.util.lock import writing_in


def find_adapter(name: str) -> Adapter:
    """A local file or folder wins over a hub name that is spelt the same."""
    path = Path(os.path.expanduser(name)).absolute()
    if os.path.lexists(path):
        return read_adapter(path)
    if on_hub := parse_name(name):
        return read_adapter(_download(on_hub))
    raise ModelError(
        f"{name}: no such file or folder; an adapter is a PEFT folder, a GGUF file or a hub name"
    )


def _download(name: HubName) -> Path:
    """The tag is a PEFT adapter's subfolder, or picks a GGUF file as it does for a model."""
    root = hub_dir() / name.repo
    files = [str(Path(name.tag or "", file)) for file in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)]
    if all((root / file).is_file() for file in files):
        for file in files:
            hub_file(name.repo, file)  # which checks it, since no packed file stands in for an adapter
        return root / (name.tag or "")
    if (model := downloaded(name, None)) and model.choice.file:
        model.mend()
        return model.download()
    listing = ask_hub(name.repo)
    if all(file in listing.sizes for file in files):
        with writing_in(root):
            save_listing(root, listing)
            for file in files:
                fetch(name.repo, file, root, listing.revision)
        return root / (name.tag or "")
    if not gguf_models(listing.sizes):
        raise ModelError(f"{name.repo} on the hub has neither {' with '.join(files)}, nor a GGUF adapter")
    choice = choose(name, None, listing.sizes.keys() - {"config.json"})  # never the safetensors model
    return HubModel(name.repo, listing, choice).download()
