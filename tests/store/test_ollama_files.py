"""Files in the layout of Ollama's converter give the same bits as llama.cpp's files of the same weights."""

import re
from dataclasses import replace
from pydoc_data.topics import topics

import numpy as np
import pytest
from safetensors.numpy import load_file

import edge
from edge.errors import EdgeError, UnsupportedError
from edge.formats.checkpoint import Checkpoint
from edge.formats.gguf import read_gguf
from edge.formats.ollama_gguf import language_model
from edge.store.locate import locate
from edge.text.tokenizers import from_gguf
from edge.text.tokenizers.tokenizer import Tokenizer
from tests.formats import rewrite
from tests.small_models import assert_same_bits
from tools.fixtures import llamacpp, random_model
from tools.fixtures.pictures import noise
from tools.fixtures.real_models import gemma_file
from tools.fixtures.shapes import Shape

MARK = {"general.parameter_count": 1, "general.name": None}
ASKED = [{"role": "user", "content": "What?", "images": [noise(96, 56)]}]


def logits(source, prompt, **settings):
    with edge.load(source, context=512, **settings) as model:
        return model.logits(prompt)


@pytest.fixture
def gemma3(tmp_path):
    """Returns llama.cpp's file, and the keys and tensors of one with no rope and no epsilon."""

    def make(layers, **settings):
        path = tmp_path / "gemma3.gguf"
        random_model.write(path, Shape(64, 64, layers, 2, 1, 275, "Q4_0", "gemma3", head_size=32, window=8))
        keys, tensors = rewrite.read(path)
        keys = {key: value for key, value in keys.items() if not re.search("rope|epsilon", key)}
        own = {"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6} | settings
        rewrite.write(path, keys | {f"gemma3.{key}": value for key, value in own.items()}, tensors)
        return path, keys | MARK, tensors

    return make


@pytest.mark.parametrize(
    ("layers", "llamacpps", "ollamas"),
    [
        # The 1B, then the 4B, and then one with a rope of its own.
        (
            26,
            {},
            {"rope.global.freq_base": 1e6, "rope.local.freq_base": 1e4, "final_logit_softcapping": 30.0},
        ),
        (34, {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}, {"vision.block_count": 1}),
        (
            6,
            {"rope.freq_base": 5e3, "rope.freq_base_swa": 50.0},
            {"rope.global.freq_base": 5e3, "rope.local.freq_base": 50.0},
        ),
    ],
)
def test_gemma3_gets_its_ropes(store, gemma3, tmp_path, layers, llamacpps, ollamas):
    path, keys, tensors = gemma3(layers, **llamacpps)
    tower = dict.fromkeys(
        ["v.blk.0.attn_q.weight", "mm.mm_input_projection.weight"], np.ones((4, 4), np.float16)
    )
    keys |= {f"gemma3.{key}": value for key, value in ollamas.items()}
    store.add("gemma3/x", model=rewrite.write(tmp_path / "theirs", keys, tensors | tower))
    assert_same_bits(logits("gemma3:x", list(range(20))), logits(path, list(range(20))))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gemma3.rope.swa.freq_base": 5.0}, "with the setting rope.swa.freq_base"),
        ({"gemma3.rope.scaling.type": "yarn"}, "YaRN but no rope.scaling.original_context_length"),
        ({"gemma3.final_logit_softcapping": 30.0}, "softcapping"),
        ({"general.architecture": "gemma3n"}, "unknown architecture 'gemma3n'"),
    ],
)
def test_what_would_run_wrongly_is_refused_on_both_engines(store, gemma3, tmp_path, settings, cause):
    _, keys, tensors = gemma3(2)
    tower = {"v.patch_embd.weight": np.ones((4, 4), np.float16)}
    store.add("odd/latest", model=rewrite.write(tmp_path / "theirs", keys | settings, tensors | tower))
    with pytest.raises(UnsupportedError, match=f"{cause}.*llamacpp engine can't read odd"):
        edge.load("odd")
    with pytest.raises(EdgeError, match="in Ollama's own layout"):
        edge.load("odd", engine="llamacpp")


def test_gemma3s_real_vocabulary_as_ollama_stores_it():
    original = read_gguf(gemma_file())
    keys = {
        key.removeprefix("tokenizer.ggml."): value
        for key, value in original.metadata.items()
        if "ggml" in key
    }
    for name in ("tokens", "scores", "token_type"):  # its start has the markers and the white space
        del keys[name][8000:]
    tokens, scores, types = (list(keys[name]) for name in ("tokens", "scores", "token_type"))
    for token, kind in enumerate(types):
        if kind in (3, 4) and token > 3:  # all that SentencePiece has as user-defined
            tokens[token], scores[token], types[token] = tokens[token].replace(" ", "▁"), 0.0, 1
    theirs = {
        "model": "llama",
        "pre": "default",
        "bos_token_id": 2,
        "eos_token_id": 1,
        "add_padding_token": False,
    }
    theirs |= {"tokens": [*tokens, "<image_soft_token>"], "scores": [*scores, 0.0], "token_type": [*types, 4]}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in theirs.items()}
    embedding = {
        "token_embd.weight": replace(original.tensors["token_embd.weight"], shape=(len(tokens), 640))
    }
    translated = language_model(Checkpoint("gguf", original.path, "gemma3", metadata, embedding))
    ours, expected = (Tokenizer(from_gguf.read("gemma3", each.metadata)) for each in (translated, original))
    text = "<start_of_turn>user\n" + topics["execmodel"] + "<table><td>1</td>\t\t" + " " * 70 + "\n" * 40
    for special in (False, True):
        assert ours.encode(text, special=special) == expected.encode(text, special=special)
    assert 106 in ours.spec.end_ids and len(translated.metadata["tokenizer.ggml.tokens"]) == len(tokens)


def test_llama3_without_a_rule_and_with_a_list_of_end_tokens():
    keys = read_gguf(llamacpp.sources() / "models/ggml-vocab-llama-bpe.gguf").metadata
    theirs = keys | {"tokenizer.ggml.pre": "default", "tokenizer.ggml.eos_token_ids": [128_020]}
    del theirs["tokenizer.ggml.merges"][100:]  # by this rule, a whole word needs none
    spec = from_gguf.read("llama", theirs)
    assert Tokenizer(spec).encode("Hello 3333") == [9906, 220, 8765, 18] and 128_020 in spec.end_ids


def tower_keys(architecture, mmproj):
    keys, _ = rewrite.read(mmproj)
    return {
        key.replace("clip.", f"{architecture}."): value
        for key, value in keys.items()
        if key.startswith("clip.vision.")
    }


def test_qwen3_5_with_its_tower_inside_or_as_a_projector(store, seeing, tmp_path):
    made = seeing["qwen3.5"]
    plain = made.gguf
    keys, tensors = rewrite.read(plain)
    sections = keys.pop("qwen35.rope.dimension_sections")[:3]
    keys |= MARK | {"qwen35.mrope_sections": sections, "qwen35.rope.mrope_interleaved": True}
    tensors = {name.replace("ssm_dt.bias", "ssm_dt"): tensor for name, tensor in tensors.items()}
    tensors["mtp.fc.weight"] = np.ones((4, 4), np.float32)
    store.add("apart/latest", model=rewrite.write(tmp_path / "text", keys, tensors), projector=made.mmproj)

    for name, array in load_file(made.folder / "model.safetensors").items():
        if ".visual." in name:
            for old, new in (
                ("model.visual", "v"),
                ("embed.proj", "embed"),
                ("blocks", "blk"),
                ("attn.proj", "attn_out"),
            ):
                name = name.replace(old, new)
            if "attn.qkv" in name:
                tensors |= {
                    name.replace("attn.qkv", f"attn_{p}"): part
                    for p, part in zip("qkv", np.split(array, 3), strict=True)
                }
            else:
                tensors[name] = array.reshape(-1, *array.shape[2:]) if array.ndim == 5 else array
    store.add(
        "inside/latest",
        model=rewrite.write(tmp_path / "both", keys | tower_keys("qwen35", made.mmproj), tensors),
    )
    expected = logits(plain, ASKED, mmproj=str(made.mmproj))
    for name in ("apart", "inside"):
        assert_same_bits(logits(name, ASKED), expected)


def test_gemma4_with_its_towers_inside(store, seeing, tmp_path):
    made = seeing["gemma4"]
    plain = made.gguf
    keys, tensors = rewrite.read(plain)
    keys |= MARK | tower_keys("gemma4", made.mmproj)
    keys["gemma4.rope.local.freq_base"] = keys.pop("gemma4.rope.freq_base_swa")
    tensors = {
        name.replace("layer_output_scale.weight", "layer_scalar"): each for name, each in tensors.items()
    }
    tensors |= rewrite.read(made.mmproj)[1] | {"a.blk.0.attn_q.weight": np.ones((4, 4), np.float32)}
    bounds = [
        tensors.pop(f"v.blk.{layer}.{matrix}.{bound}")[0]
        for layer in range(2)
        for matrix in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_gate", "ffn_up", "ffn_down")
        for bound in ("input_min", "input_max", "output_min", "output_max")
    ]
    tensors["v.clamp_data"] = np.concatenate([*bounds, np.zeros(4, np.float32)])
    store.add("gemma4/x", model=rewrite.write(tmp_path / "both", keys, tensors))
    assert_same_bits(logits("gemma4:x", ASKED), logits(plain, ASKED, mmproj=str(made.mmproj)))

    keys |= {"tokenizer.ggml.model": "llama", "tokenizer.ggml.pre": "gemma4"}
    checkpoint = locate(rewrite.write(tmp_path / "other", keys, tensors)).source.checkpoint
    assert checkpoint.metadata["tokenizer.ggml.model"] == "gemma4"
