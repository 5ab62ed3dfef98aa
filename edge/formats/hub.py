"""Downloads models from the Hugging Face hub, once."""

import errno
import sys
from pathlib import Path

from edge.errors import EdgeError, ModelError
from edge.formats.lock import writing_in
from edge.formats.safetensors import INDEX, WEIGHTS, read_index
from edge.paths import cache_dir, replacing

_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
_RECEIPT = ".downloaded"  # written last: the names of the files, one to a line


def hub_folder(name: str) -> Path:
    """The folder that holds `owner/model`. The hub is asked only if some of it is not there yet."""
    folder = cache_dir() / "hub" / name
    if not _complete(folder):
        print(f"{name} is not a file or folder here; looking on the Hugging Face hub", file=sys.stderr)
        _download(name, folder)
    return folder


def hub_file(repo: str, filename: str) -> Path:
    """One file of `owner/model`. The hub is asked only if it is not there yet."""
    folder = cache_dir() / "hub" / repo
    if not (folder / filename).is_file():
        with writing_in(folder):
            _fetch(repo, [filename], folder, None)
    return folder / filename


def _fetch(name: str, files: list[str], folder: Path, revision: str | None) -> list[str]:
    from huggingface_hub import hf_hub_download

    from edge.progress import Progress

    for file in files:
        try:
            hf_hub_download(name, file, revision=revision, local_dir=folder, tqdm_class=Progress)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
                raise
            raise _explain(name, error) from error
    return files


def _complete(folder: Path) -> bool:
    try:
        files = (folder / _RECEIPT).read_text(errors="replace").splitlines()
        return bool(files) and all((folder / file).is_file() for file in files)
    except OSError:
        return False


def _download(name: str, folder: Path) -> None:
    # Slow to import, and a model that is on disk needs neither.
    from huggingface_hub import model_info

    try:
        info = model_info(name)
    except Exception as error:
        raise _explain(name, error) from error
    offered = {file.rfilename for file in info.siblings or ()}
    if "config.json" not in offered or not offered & {WEIGHTS, INDEX}:
        hint = "; download one of its GGUF files and give that path"
        raise ModelError(
            f"{name} on the hub has no config.json with safetensors weights"
            + (hint if any(file.endswith(".gguf") for file in offered) else "")
        )

    def fetch(files: list[str]) -> list[str]:
        return _fetch(name, files, folder, info.sha)

    with writing_in(folder):
        if _complete(folder):
            return
        files = fetch([file for file in _SMALL_FILES if file in offered])
        if WEIGHTS in offered:
            files += fetch([WEIGHTS])
        else:
            files += fetch([INDEX])
            files += fetch(list(read_index(folder / INDEX)))
        with replacing(folder / _RECEIPT) as receipt:
            receipt.write("\n".join(files).encode())


def _explain(name: str, error: Exception) -> EdgeError:
    """The hub's client raises its HTTP library's errors too, and those differ between its versions."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if isinstance(error, GatedRepoError):
        cause = "it is gated on the Hugging Face hub: accept its terms there, then set HF_TOKEN"
    elif isinstance(error, RepositoryNotFoundError):
        cause = "the Hugging Face hub has no such model (a private one needs HF_TOKEN)"
    else:
        detail = str(error).strip().partition("\n")[0] or type(error).__name__
        cause = f"downloading it from the Hugging Face hub failed: {detail}"
    return ModelError(f"{name} is not a file or folder here, and {cause}")
