"""Runs llama.cpp's converter on each folder named, to make FOLDER.gguf. Only the vocabulary is ours.

After --mmproj, it also makes mmproj-FOLDER.gguf, of the vision tower. After --encoders, the vocabulary is
the converter's too, under a pre-tokenizer's name that we give it.
It needs a process of its own, as it brings its own version of the gguf package.
"""

import sys
from functools import partial
from pathlib import Path

from tools.fixtures import llamacpp


def main():
    sys.path[:0] = [str(llamacpp.sources()), str(llamacpp.sources() / "gguf-py")]
    import gguf
    from conversion import ModelBase, ModelType, get_model_architecture, get_model_class

    from tests.models import seeing
    from tools.fixtures.random_model import add_vocabulary

    towers, encoders = sys.argv[1] == "--mmproj", sys.argv[1] == "--encoders"
    for folder in map(Path, sys.argv[1 + towers + encoders :]):
        config = ModelBase.load_hparams(folder, is_mistral_format=False, guess=False)
        if towers:
            kind = get_model_class(get_model_architecture(config, ModelType.MMPROJ), mmproj=True)
            kind(folder, gguf.LlamaFileType.ALL_F32, folder.with_name(f"mmproj-{folder.name}.gguf")).write()
        architecture = get_model_architecture(config, ModelType.TEXT)
        model = get_model_class(architecture)(
            folder,
            gguf.LlamaFileType.ALL_F32,
            folder.with_suffix(".gguf"),
            fuse_qkv=folder.parent.name.endswith("-fused"),
            sentence_transformers_dense_modules=encoders,
        )
        if encoders:
            model.get_vocab_base_pre = lambda _: "gpt-2"
        elif towers:
            model.set_vocab = partial(seeing.add_vocabulary, model.gguf_writer, folder)
        else:
            model.set_vocab = lambda model=model: add_vocabulary(
                model.gguf_writer, model.hparams["vocab_size"]
            )
        model.write()


if __name__ == "__main__":
    main()
