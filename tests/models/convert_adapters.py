"""Converts each model folder named, as convert.py does, and the PEFT folders for-gguf-TYPE beside it."""

import json
import runpy
import sys
from pathlib import Path

from tests.models import convert
from tools.fixtures import llamacpp


def main():
    convert.main()
    from conversion import ModelBase

    # transformers renames Granite 4's layer types, and the converter would then take none for attention.
    through_transformers = ModelBase.load_hparams

    def load_hparams(folder, *arguments, **keywords):
        config = json.loads((folder / "config.json").read_text())
        return (
            config
            if config["model_type"] == "granitemoehybrid"
            else through_transformers(folder, *arguments, **keywords)
        )

    ModelBase.load_hparams = staticmethod(load_hparams)
    converter = str(llamacpp.sources() / "convert_lora_to_gguf.py")
    for folder in map(Path, sys.argv[1:]):
        for adapter in folder.parent.glob("for-gguf-*/"):
            outtype = adapter.name.removeprefix("for-gguf-")
            options = ["--base", folder, "--outtype", outtype, "--outfile", adapter.with_suffix(".gguf")]
            sys.argv = [converter, str(adapter), *map(str, options)]
            runpy.run_path(converter, run_name="__main__")


if __name__ == "__main__":
    main()
