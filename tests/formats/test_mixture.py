"""Q4_K_M's choice of types, against llama.cpp's quantiser on the same models."""

import subprocess
import sys
from pathlib import Path

import llama_cpp
import pytest

import edge
from edge.store.prepare import prepare
from tests.models.checkpoints import TOKENS, make_one
from tests.models.variants import VARIANTS
from tests.small_models import assert_same_bits, mean_kl

WIDE = {"hidden_size": 256, "intermediate_size": 256}  # enough for blocks of 256
CHANGES = {
    "llama2": {"num_hidden_layers": 9},
    "qwen3": {"intermediate_size": 96},
    "granite-moe": {"num_local_experts": 4},
    "qwen3.5-moe": {
        "num_hidden_layers": 8,
        "layer_types": VARIANTS["qwen3.5-moe"]["layer_types"] * 2,
        "num_experts": 3,
        "moe_intermediate_size": 256,
        "shared_expert_intermediate_size": 256,
    },
    "granite4-h": {"shared_intermediate_size": 256, "mamba_n_heads": 16, "mamba_d_head": 32},
    "gemma4": {"hidden_size_per_layer_input": 256},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixtures")
    made = {name: make_one(root / name, VARIANTS[name] | WIDE | own) for name, own in CHANGES.items()}
    convert = [sys.executable, "-m", "tests.models.convert", *(files.published for files in made.values())]
    subprocess.run(convert, check=True, cwd=Path(__file__).parents[2])
    return made


def quantised_by_llamacpp(source, target):
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype, settings.nthread = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M, 1
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(target), settings) == 0
    return target


def layouts(source, quant="Q4_K_M"):
    return {name: weight.layout for name, weight in prepare(source, quant).weights.items()}


def logits(source, quant=None):
    with edge.load(source, quant=quant, engine="native", threads=1) as model:
        return model.logits(TOKENS)


@pytest.mark.parametrize("name", CHANGES)
def test_it_is_no_larger_than_llama_cpps_and_about_as_faithful(made, name, tmp_path):
    files = made[name]
    theirs = quantised_by_llamacpp(files.gguf, tmp_path / "theirs.gguf")
    ours = prepare(files.published, "Q4_K_M")
    assert ours.quant == "Q4_K_M"
    assert {"Q4_K", "Q6_K"} <= {weight.layout for weight in ours.weights.values()}
    assert ours.source_bytes <= prepare(theirs).source_bytes
    errors = [mean_kl(files.logits, each) for each in (logits(files.published, "Q4_K_M"), logits(theirs))]
    assert errors[0] < 1.5 * errors[1]  # small random models vary more than real ones


@pytest.mark.parametrize("name", CHANGES)
def test_both_formats_get_the_same_types(made, name):
    assert layouts(made[name].published) == layouts(made[name].gguf)


def test_both_formats_give_the_same_bits(made):
    assert_same_bits(logits(made["llama2"].published, "Q4_K_M"), logits(made["llama2"].gguf, "Q4_K_M"))


def test_half_of_the_value_and_down_projections_get_more_bits(made):
    finer = {name for name, layout in layouts(made["llama2"].published).items() if layout == "Q6_K"}
    assert finer == {"head", *(f"{layer}.{part}" for layer in (0, 3, 6, 7, 8) for part in ("v", "down"))}


def test_rows_that_are_not_whole_blocks_get_types_with_shorter_blocks(made):
    chosen = layouts(made["qwen3"].published)
    expected = {"0.down": "Q5_0", "1.down": "Q8_0", "1.up": "Q4_K", "embedding": "Q6_K"}
    assert {name: chosen[name] for name in expected} == expected


def test_a_layers_experts_share_their_types_and_its_router_stays_as_stored(made):
    chosen = layouts(made["granite-moe"].published)
    downs = [
        {chosen[name] for name in chosen if name.startswith(f"{i}.expert.") and "down" in name}
        for i in (0, 1)
    ]
    assert downs == [{"Q4_K"}, {"Q6_K"}]
    assert chosen["0.router"] == "F32"


def test_deltanets_values_get_more_bits_and_mambas_do_not(made):
    assert layouts(made["qwen3.5-moe"].published)["0.v"] == "Q6_K"
    chosen = layouts(made["granite4-h"].published)
    assert [chosen[f"{layer}.v"] for layer in range(3)] == ["Q4_K", "Q6_K", "Q4_K"]  # attention is the second
