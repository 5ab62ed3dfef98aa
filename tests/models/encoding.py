"""Small random encoders, as they are published and as llama.cpp's converter writes them."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import pytest

PROSE = " ".join(topics["execmodel"].split())
_SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
_SIZES |= {"vocab_size": 304}
_XLM = _SIZES | {"model_type": "xlm-roberta", "type_vocab_size": 1, "max_position_embeddings": 702}
_XLM |= {"pad_token_id": 1, "layer_norm_eps": 1e-5}
_DECODER = _SIZES | {
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
}
_GEMMA = _DECODER | {
    "model_type": "gemma3_text",
    "architectures": ["Gemma3TextModel"],
    "use_bidirectional_attention": True,
    "num_hidden_layers": 6,
    "sliding_window": 16,
    "query_pre_attn_scalar": 32,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
}
CONFIGS = {
    "xlm-roberta": _XLM | {"architectures": ["XLMRobertaModel"]},
    "xlm-reranker": _XLM
    | {"architectures": ["XLMRobertaForSequenceClassification"], "id2label": {"0": "LABEL_0"}},
    "nomic-bert": _SIZES | {"model_type": "nomic_bert", "architectures": ["NomicBertModel"]},
    "embedding-gemma": _GEMMA,
    "embedding-gemma-wide": _GEMMA | {"sliding_window": 600},  # a row's window can lie in three spans
    "qwen3-embedding": _DECODER
    | {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "rope_theta": 1e6},
}
# As nomic-embed-text-v1.5 has it, for its own code.
_NOMIC_AS_PUBLISHED = {
    **{
        "model_type": "nomic_bert",
        "architectures": ["NomicBertModel"],
        "vocab_size": 304,
        "type_vocab_size": 2,
    },
    **{
        "n_embd": 64,
        "n_inner": 96,
        "n_layer": 2,
        "n_head": 2,
        "n_positions": 8192,
        "layer_norm_epsilon": 1e-12,
    },
    **{"activation_function": "swiglu", "rotary_emb_base": 1000, "rotary_emb_fraction": 1.0},
    **dict.fromkeys(("causal", "prenorm", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False),
    **{"rotary_emb_interleaved": False, "rotary_emb_scale_base": None},
}


class Encoding(NamedTuple):
    folder: Path
    gguf: Path
    tokenizer: Any
    oracle: Any  # from a text's or a pair's token ids to its vector or its score


def make_tokenizer(name, folder):
    import sentencepiece
    from sentencepiece import sentencepiece_model_pb2
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    from tools.fixtures.random_model import tokens_and_merges

    if name.startswith("xlm"):  # the converter reads SentencePiece's own file, and Edge tokenizer.json
        lines = iter(PROSE.split(". "))
        with (folder / "sentencepiece.bpe.model").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=lines, model_writer=file, vocab_size=300, minloglevel=2, num_threads=1
            )
        proto = sentencepiece_model_pb2.ModelProto.FromString(
            (folder / "sentencepiece.bpe.model").read_bytes()
        )
        controls = ["<s>", "<pad>", "</s>", "<unk>"]
        pieces = [(each, 0.0) for each in controls] + [(each.piece, each.score) for each in proto.pieces[3:]]
        tokenizer = Tokenizer(models.Unigram(pieces, 3))
        tokenizer.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    elif name == "nomic-bert":
        controls, letters = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"], "abcdefghijklmnopqrstuvwxyz.,"
        words = sorted({word for word in PROSE.lower().split() if word.isalpha() and len(word) > 1})
        names = [*controls, *letters, *(f"##{each}" for each in letters), *words][:304]
        tokenizer = Tokenizer(
            models.WordPiece({each: token for token, each in enumerate(names)}, unk_token="[UNK]")
        )
        tokenizer.normalizer, tokenizer.pre_tokenizer = (
            normalizers.BertNormalizer(),
            pre_tokenizers.BertPreTokenizer(),
        )
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    else:
        controls, (tokens, merges) = ["<bos>", "<eos>"], tokens_and_merges(302)
        tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        single = "<bos> $A <eos>" if "gemma" in name else "$A <eos>"
        marks = [("<bos>", 302), ("<eos>", 303)]
        tokenizer.post_processor = processors.TemplateProcessing(
            single=single, pair=single.replace("$A", "$A $B"), special_tokens=marks
        )
    tokenizer.add_special_tokens(controls)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return tokenizer


def add_modules(folder, pooling, widths):
    """Returns the matrices of the Dense modules, which go through `widths`."""
    import torch
    from safetensors.torch import save_file

    paths, matrices = ["0_Transformer", "1_Pooling"], []
    configs = {"1_Pooling": {f"pooling_mode_{pooling}": True}}
    for number, (columns, rows) in enumerate(pairwise(widths), 2):
        paths.append(path := f"{number}_Dense")
        configs[path] = {"in_features": columns, "out_features": rows, "bias": False}
        configs[path]["activation_function"] = "torch.nn.modules.linear.Identity"
        matrices.append(torch.randn(rows, columns) / columns**0.5)
    for path, config in configs.items():
        (folder / path).mkdir()
        (folder / path / "config.json").write_text(json.dumps(config))
    for path, matrix in zip(paths[2:], matrices, strict=True):
        save_file({"linear.weight": matrix}, folder / path / "model.safetensors")
    listed = [
        {"path": path, "type": f"sentence_transformers.models.{path[2:]}"} for path in (*paths, "4_Normalize")
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    return matrices


def make_one(folder, name):
    import torch
    import transformers

    from tests.models.checkpoints import randomise

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config := CONFIGS[name]))
    torch.manual_seed(0)
    scores, last = name == "xlm-reranker", name == "qwen3-embedding"
    kind = transformers.AutoModelForSequenceClassification if scores else transformers.AutoModel
    settings = transformers.AutoConfig.from_pretrained(folder)
    model = kind.from_config(settings, dtype=torch.float32, attn_implementation="eager").eval()
    randomise(model, config)
    model.requires_grad_(False).save_pretrained(folder)
    (folder / "config.json").write_text(
        json.dumps(config | (_NOMIC_AS_PUBLISHED if name == "nomic-bert" else {}))
    )
    widths = (64, 128, 48) if "gemma" in name else ()
    matrices = [] if scores else add_modules(folder, "lasttoken" if last else "mean_tokens", widths)

    def oracle(tokens):
        outputs = model(torch.tensor([tokens]))[0][0]
        if scores:
            return outputs.numpy()
        vector = outputs[-1] if last else outputs.mean(0)
        for matrix in matrices:
            vector = matrix @ vector
        return (vector / vector.norm()).numpy()

    return Encoding(folder, folder.with_suffix(".gguf"), make_tokenizer(name, folder), oracle)


def make_all(root):
    made = {name: make_one(root / name, name) for name in CONFIGS}
    # The converter can't take a second model with Dense modules.
    folders = [each.folder for name, each in made.items() if name != "embedding-gemma-wide"]
    command = [sys.executable, "-m", "tests.models.convert", "--encoders", *folders]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    # The converter needed transformers' names for the sizes too, since these are not its defaults.
    (made["nomic-bert"].folder / "config.json").write_text(json.dumps(_NOMIC_AS_PUBLISHED))
    return made


@pytest.fixture(scope="session")
def encoding(tmp_path_factory):
    return make_all(tmp_path_factory.mktemp("encoding"))


if __name__ == "__main__":
    make_all(Path(sys.argv[1]))
