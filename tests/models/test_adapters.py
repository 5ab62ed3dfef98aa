"""LoRA adapters against PEFT, in both formats and on bases of both, and against themselves on every path."""

import json
import shutil
import subprocess
import sys

import gguf
import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import edge
from edge.config.schema import check
from edge.daemon.config import Config
from edge.daemon.service.catalogue import specs_of
from edge.errors import ModelError, SettingsError, UnsupportedError
from edge.store.locate import locate_for
from edge.store.verdict import Verdict
from tests.conftest import ROOT
from tests.models.checkpoints import TOKENS, make_one
from tests.models.variants import VARIANTS
from tests.small_models import assert_same_bits, logits_of

LIMIT = 0.015  # for the rounding of the cache to f16; an adapter moves logits by more than 0.5
PROMPT = TOKENS[:40]
WEIGHTS = "adapter_model.safetensors"
Q = "base_model.model.model.layers.0.self_attn.q_proj"
# Each splits, fuses, reorders or names its matrices in a way of its own.
FAMILIES = (
    "llama-biased-fused",
    "llama3",
    "mistral",
    "smollm3",
    "qwen3",
    "phi3",
    "gemma3-vision",
    "gemma4",
    "gemma4-experts",
    "granite4",
    "granite4-h-moe",
    "lfm2",
    "lfm3",
    "qwen3.5",
    "qwen3.5-moe",
)
SETTINGS = {
    "r": 5,
    "lora_alpha": 3,
    "use_rslora": True,
    "rank_pattern": {"k_proj": 20, r"layers\.1\..*": 2},
    "alpha_pattern": {r"^model\.layers\.0\..*_proj": 1.5},
}


def adapt(base, folder, leave_out=(), **settings):
    """Saves a random adapter of all the linear layers and the embedding. Returns PEFT's logits with it."""
    model = transformers.AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager")
    names = [
        name
        for name, module in model.named_modules()
        if (isinstance(module, torch.nn.Linear) or name.endswith("embed_tokens"))
        and not name.endswith(leave_out)
    ]
    torch.manual_seed(1)
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules="|".join(names), **settings)).eval()
    for name, weights in adapted.named_parameters():
        if "lora_" in name:
            weights.data.normal_(std=0.5 / weights.shape[-1] ** 0.5)
    adapted.save_pretrained(folder)
    return logits_of(adapted, PROMPT)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """For each family: the base, and PEFT's logits by the path of the adapter that gives them."""
    root, result = tmp_path_factory.mktemp("adapters"), {}
    for name in FAMILIES:
        base, folder = make_one(root / name, VARIANTS[name]), root / name
        # PEFT refuses this one, since the Mamba kernels in transformers may bypass it.
        never = ("mamba.out_proj",)
        # llama.cpp's converter can't reorder columns, or adapt a head that is tied.
        not_in_gguf = (
            *never,
            "linear_attn.out_proj",
            "shared_expert_gate",
            *["lm_head"] * ("biased" not in name),
        )
        expected = {folder / "adapter": adapt(base.saved, folder / "adapter", never, **SETTINGS)}
        for outtype in ("f32", "q8_0") if name == "qwen3" else ("f32",):
            source = folder / f"for-gguf-{outtype}"
            expected[source.with_suffix(".gguf")] = adapt(base.saved, source, not_in_gguf, r=7, lora_alpha=10)
        result[name] = base, expected
    folders = [base.published for base, _ in result.values()]
    subprocess.run([sys.executable, "-m", "tests.models.convert_adapters", *folders], check=True, cwd=ROOT)
    return result


@pytest.fixture
def base(made):
    return made["llama3"][0].published


@pytest.fixture
def adapter(base):
    return base.with_name("adapter")


@pytest.fixture
def changed(adapter, tmp_path):
    """The adapter with other settings, and with tensors that have been through a function."""

    def change(settings=None, tensors=None):
        folder = shutil.copytree(adapter, tmp_path / str(len(list(tmp_path.iterdir()))))
        config = folder / "adapter_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | (settings or {})))
        if tensors:
            save_file(tensors(load_file(adapter / WEIGHTS)), folder / WEIGHTS)
        return folder

    return change


def logits(path, **keywords):
    with edge.load(path, **{"quant": "F32", "kv": "f16", "threads": 1} | keywords) as model:
        return model.logits(PROMPT)


@pytest.mark.parametrize("name", FAMILIES)
def test_either_format_of_adapter_on_either_format_of_base_matches_peft(made, name):
    base, expected = made[name]
    for adapter, wanted in expected.items():
        assert np.abs(wanted - base.logits[: len(PROMPT)]).max() > 0.5
        for source in (base.published, base.gguf):
            error = np.abs(logits(source, adapter=adapter) - wanted).max()
            assert error < (0.1 if "q8_0" in adapter.name else LIMIT), (source, adapter)


def test_an_adapter_that_ties_its_head_to_its_embedding(base, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    config = peft.LoraConfig(target_modules=["embed_tokens"], ensure_weight_tying=True, r=3, lora_alpha=1)
    adapted = peft.get_peft_model(model, config).eval()
    torch.manual_seed(1)
    for name, weights in adapted.named_parameters():
        if "lora_" in name:
            weights.data.normal_(std=0.3)
    adapted.save_pretrained(tmp_path)
    assert np.abs(logits(base, adapter=tmp_path) - logits_of(adapted, PROMPT)).max() < LIMIT


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_factors_of_half_precision(base, changed, dtype):
    from safetensors.torch import save_file as save_torch

    def rounded(tensors):
        return {name: torch.tensor(each).to(dtype) for name, each in tensors.items()}

    wide = changed(tensors=lambda tensors: {k: v.float().numpy() for k, v in rounded(tensors).items()})
    narrow = changed()
    save_torch(rounded(load_file(wide / WEIGHTS)), narrow / WEIGHTS)
    assert_same_bits(logits(base, adapter=narrow), logits(base, adapter=wide))


@pytest.mark.parametrize("name", ["llama3", "qwen3.5-moe"])
def test_a_quantised_base_gives_the_same_bits_on_every_path(made, name):
    base, expected = made[name]
    adapter, wanted = next(iter(expected.items()))
    rounding = np.abs(logits(base.published, quant="Q8_0") - base.logits[: len(PROMPT)]).mean()
    assert np.abs(logits(base.published, adapter=adapter, quant="Q8_0") - wanted).mean() < 2 * rounding
    keywords = {"adapter": adapter, "quant": "Q4_0", "kv": "q8"}
    first = logits(base.published, isa="scalar", **keywords)
    if "moe" in name:
        assert_same_bits(logits(base.published, experts_mb=8, **keywords), first)
    for isa in edge.isas():
        for batch, threads in ((1, 3), (7, 2), (64, 4)):
            assert_same_bits(logits(base.published, isa=isa, batch=batch, threads=threads, **keywords), first)


def test_adapters_share_the_packed_base_but_no_fingerprint(base, adapter, changed):
    other = changed(tensors=lambda tensors: tensors | {f"{Q}.lora_B.weight": -tensors[f"{Q}.lora_B.weight"]})
    seen = []
    for each in (None, adapter, other, changed({"lora_alpha": 4}), changed()):
        with edge.load(base, adapter=each) as model:
            assert model.settings.get("adapter") == (each and str(each))
            seen.append((model.fingerprint, model.packed.path, model.packed.weights_hash))
    fingerprints, paths, hashes = zip(*seen, strict=True)
    assert len(set(fingerprints[:4])) == 4 and fingerprints[4] == fingerprints[1]
    assert len(set(paths)) == len(set(hashes)) == 1


def test_the_memory_check_counts_the_adapter(base, adapter):
    def total(**keywords):
        return Verdict(locate_for(base, check(keywords)), check(keywords)).total

    with edge.load(base, adapter=adapter) as model:
        assert total(adapter=adapter) - total() == pytest.approx(
            model.engine.graph.adapter.data.size, rel=0.05
        )


def test_the_daemon_sees_that_an_adapter_has_changed(base, changed):
    adapter = changed()
    config = Config(model=str(base), load={"adapter": str(adapter)})
    before = specs_of(config)
    assert specs_of(config) == before
    (adapter / "adapter_config.json").write_text("{}")
    assert specs_of(config) != before


def test_an_adapter_beside_the_weights_is_applied_and_said_to_be(base, adapter, tmp_path, caplog):
    both = shutil.copytree(adapter, shutil.copytree(base, tmp_path / "both"), dirs_exist_ok=True)
    assert_same_bits(logits(both, adapter=False), logits(base))
    assert_same_bits(logits(both, adapter=both), logits(base, adapter=adapter))
    assert not caplog.text
    assert_same_bits(logits(both), logits(base, adapter=adapter))
    assert "both has a LoRA adapter beside its weights. It is applied" in caplog.text
    (both / "adapter_config.json").write_text('{"peft_type": "IA3"}')
    with pytest.raises(UnsupportedError, match=r"'IA3'.* To run both without it, set adapter to off"):
        edge.load(both)


def test_an_adapter_is_not_a_model_and_a_model_is_not_an_adapter(base, adapter):
    for path in (adapter, base.with_name("for-gguf-f32.gguf")):
        with pytest.raises(ModelError, match=f"is a LoRA adapter, not a model.*--adapter {path}"):
            edge.load(path)
    for path, cause in {
        base: "adapter_config.json is missing",
        base.with_suffix(".gguf"): "is a model, not an adapter",
        adapter / WEIGHTS: "give its folder",
        base / "absent": "no such file or folder; an adapter is",
    }.items():
        with pytest.raises(ModelError, match=cause):
            edge.load(base, adapter=path)


def test_the_llamacpp_engine_refuses_an_adapter(base, adapter):
    with pytest.raises(SettingsError, match="the llamacpp engine applies no adapter"):
        edge.load(base.with_suffix(".gguf"), adapter=adapter, engine="llamacpp")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"alora_invocation_tokens": [1, 2]}, "activated LoRA"),
        ({"target_parameters": ["mlp.experts.down_proj"]}, "LoRA on experts"),
        ({"init_lora_weights": "pissa_niter_4"}, "a base that pissa_niter_4 changed"),
        ({"bias": "all"}, "biases"),
        ({"peft_type": "LOHA"}, "'LOHA'"),
        ({"r": 6}, "has rank 5, but adapter_config.json says 6"),
        ({"lora_alpha": "16"}, r"Expected `float`, got `str` - at `\$.lora_alpha`"),
        ({"rank_pattern": {"(": 4}}, "is not a regular expression"),
    ],
)
def test_settings_that_are_refused(base, changed, settings, cause):
    with pytest.raises(edge.EdgeError, match=cause):
        edge.load(base, adapter=changed(settings))


def renamed(old, new):
    return lambda tensors: {name.replace(old, new): each for name, each in tensors.items()}


def without(part):
    return lambda tensors: {name: each for name, each in tensors.items() if part not in name}


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        (renamed("o_proj", "dense"), r"tensor \S+dense.lora_A.weight matches no matrix"),
        (renamed("layers.0.", "layers.2."), r"tensor \S+layers.2.\S+ matches no matrix"),
        (renamed("mlp.up", "mlp.experts.3.up"), "LoRA on experts"),
        (renamed(f"{Q}.lora_B.weight", f"{Q}.lora_magnitude_vector"), "lora_magnitude_vector, not a factor"),
        (without(f"{Q}.lora_B"), "has only factor A of model.layers.0.self_attn.q_proj"),
        (without("."), "has no tensors"),
        (without("layers.1."), "it is for every layer, but has nothing for model.layers.1.mlp.down_proj"),
        (lambda each: each | {f"{Q}.lora_A.weight": each[f"{Q}.lora_A.weight"] * np.nan}, "not finite"),
    ],
)
def test_tensors_that_are_refused(base, changed, tensors, cause):
    with pytest.raises(edge.EdgeError, match=cause):
        edge.load(base, adapter=changed({"target_modules": ["q_proj", "down_proj"]}, tensors))


def test_an_adapter_for_another_model_is_refused_by_name(made, base, changed):
    named = changed({"base_model_name_or_path": "owner/other"})
    with pytest.raises(ModelError, match=r"is not for published: its \S+ has shape .* made for owner/other"):
        edge.load(made["llama-biased-fused"][0].published, adapter=named)
    with pytest.raises(ModelError, match="its architecture is qwen3, not llama"):
        edge.load(base, adapter=made["qwen3"][0].gguf.with_name("for-gguf-f32.gguf"))


def test_a_base_of_another_name_and_the_same_shapes_gets_a_warning(base, changed, caplog):
    logits(base, adapter=changed({"base_model_name_or_path": "unsloth/Published-bnb-4bit"}))
    assert not caplog.text
    logits(base, adapter=changed({"base_model_name_or_path": "owner/published-Instruct"}))
    assert "was made for owner/published-Instruct" in caplog.text


def test_activated_lora_is_refused_from_gguf(base, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "activated.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_array("adapter.alora.invocation_tokens", [1, 2])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(UnsupportedError, match="activated LoRA"):
        edge.load(base, adapter=tmp_path / "activated.gguf")
