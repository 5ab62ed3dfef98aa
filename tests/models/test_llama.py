"""The forward pass against transformers."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers

import edge
from tests.small_models import assert_same_bits, logits_of, mean_kl, small_tokens


@pytest.fixture(scope="module")
def expected(model_folder, prose):
    return logits_of(transformers.LlamaForCausalLM.from_pretrained(model_folder, dtype=torch.float32), prose)


@pytest.mark.parametrize(("kv", "limit"), [("f16", 1e-5), ("q8", 1e-3)])
def test_the_unquantised_model_agrees_with_transformers(model_name, prose, expected, kv, limit):
    with edge.load(model_name, quant="BF16", kv=kv) as model:
        assert mean_kl(expected, model.logits(prose)) < limit


def test_gguf_and_safetensors_give_the_same_bits(model_name, gguf_bf16, prose):
    with edge.load(model_name, quant="BF16") as first, edge.load(gguf_bf16) as second:
        assert_same_bits(first.logits(prose[:80]), second.logits(prose[:80]))


def test_a_file_of_every_block_type_agrees_with_transformers_on_its_weights(model_folder, gguf_mixed, prose):
    oracle = transformers.LlamaForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, oracle.config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(gguf_mixed).tensors}
    for name, parameter in oracle.named_parameters():
        tensor = tensors[names.get_name(name, [".weight"])]
        values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        if "q_proj" in name or "k_proj" in name:
            values = values.reshape(-1, 32, 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        parameter.data = torch.tensor(values)
    with edge.load(gguf_mixed) as model:  # what remains is the rounding of activations to int8
        assert mean_kl(logits_of(oracle, prose[:200]), model.logits(prose[:200])) < 0.005


@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_size", "window"),
    [
        (2, 2, 16, None),
        (3, 1, 80, None),
        (2, 1, 256, None),
        (34, 1, 32, None),
        (4, 2, 64, 37),
        (6, 2, 96, 530),
    ],
)
def test_other_shapes_agree_with_transformers(make_small, heads, kv_heads, head_size, window):
    folder, oracle = make_small(heads, kv_heads, head_size, window)
    tokens = small_tokens(1100)
    expected = logits_of(oracle, tokens)
    for kv, limit in (("f16", 0.002), ("q8", 0.06)):  # rounding in the cache; logits spread by 1.2
        with edge.load(folder, quant="F32", kv=kv, threads=2) as model:
            actual = model.logits(tokens)
            assert np.sqrt(np.square(actual - expected).mean()) < limit
            model.configure(batch=5, threads=3)
            assert_same_bits(model.logits(tokens), actual)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "mamba"}, "unknown architecture 'mamba'"),
        ({"num_hidden_layers": 4}, "model.layers.3.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 2}, "model.layers.2"),
        ({"intermediate_size": 128}, "gate_proj.weight has shape"),
        ({"num_attention_heads": 0}, "num_attention_heads must be a positive whole number"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps must be a positive number"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 24}, "24 values.*multiple of 16"),
    ],
)
def test_a_model_that_would_run_wrongly_is_refused(small_folder, tmp_path, change, cause):
    folder = shutil.copytree(small_folder, tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(edge.EdgeError, match=cause):
        edge.load(folder)
