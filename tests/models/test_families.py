"""Every transformer family against transformers, from both formats, and against itself on every path."""

import decimal
import json
import os
import re
import shutil
from unittest.mock import Mock

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import edge
from edge.config.phase import Phase
from edge.engines.protocol import Run
from edge.errors import ModelError, RequestError, UnsupportedError
from edge.formats.gguf import read_gguf
from edge.models import describe
from edge.store.estimate import estimate_native
from edge.store.locate import locate
from edge.store.preview import preview
from tests.engines.test_same_bits import steps_of
from tests.models.checkpoints import SHORT, TOKENS, make_all, rewrite_gguf
from tests.models.variants import NOT_IN_GGUF, VARIANTS
from tests.native.builds import ARM_CPUS, emulated
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures.replay import replay

LIMIT = 0.003  # for the rounding of the cache to f16; logits spread by about 1
# One of each family, chosen so that all the operations are used.
FAMILIES = (
    "llama3",
    "mistral-window",
    "qwen2",
    "qwen3-yarn",
    "gemma3",
    "phi4-mini",
    "smollm3",
    "granite",
    "lfm2",
    "lfm2-moe",
    "lfm3",
    "gemma2",
    "gemma4-wide-heads",
    "gemma4-experts",
    "qwen3-moe",
    "qwen3.5-linear-last",
    "qwen3.5-moe",
    "granite-moe",
    "granite4-h-moe",
)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make_all(tmp_path_factory.mktemp("families"))


@pytest.fixture
def changed(made, tmp_path):
    """A variant's folder with other settings, and with tensors that have been through a function."""

    def change(name, settings=None, tensors=None):
        folder = shutil.copytree(made[name].published, tmp_path / str(len(list(tmp_path.iterdir()))))
        (folder / "config.json").write_text(json.dumps(VARIANTS[name] | (settings or {})))
        if tensors:
            save_file(
                tensors(load_file(made[name].published / "model.safetensors")), folder / "model.safetensors"
            )
        return folder

    return change


def logits(path, tokens=TOKENS, **keywords):
    with edge.load(path, quant="F32", kv="f16", threads=1, **keywords) as model:
        return model.logits(tokens)


def distance(path, expected, **keywords):
    return np.sqrt(np.square(logits(path, TOKENS[: len(expected)], **keywords) - expected).mean())


@pytest.mark.parametrize("name", VARIANTS)
def test_safetensors_agree_with_transformers_under_old_and_new_configs(made, name):
    assert distance(made[name].saved, made[name].logits) < LIMIT
    assert_same_bits(logits(made[name].published), logits(made[name].saved))


@pytest.mark.parametrize("name", [name for name in VARIANTS if name not in NOT_IN_GGUF])
def test_gguf_agrees_with_transformers(made, name):
    assert distance(made[name].gguf, made[name].logits) < LIMIT


@pytest.mark.parametrize("name", [name for name in VARIANTS if name not in NOT_IN_GGUF])
def test_headers_alone_give_the_memory_that_a_model_needs(made, name, tmp_path):
    whole = locate(made[name].gguf, None)
    headers = made[name].gguf.read_bytes()
    start = gguf.GGUFReader(made[name].gguf).data_offset
    (hollow := tmp_path / "hollow.gguf").write_bytes(headers[:start].ljust(len(headers), b"\0"))
    with preview(Mock(fetch_headers=lambda _: hollow, repo="owner/model", choice=Mock(quant=None))) as files:
        assert estimate_native(files, None, "q8") == estimate_native(whole, None, "q8")


@pytest.mark.parametrize("form", ["published", "gguf"])
@pytest.mark.parametrize("name", ["phi3-longrope", "phi4-mini"])
def test_longrope_follows_the_context_and_not_the_prompt(made, name, form):
    files, path = made[name], getattr(made[name], form)
    assert distance(path, files.short_logits, context=SHORT) < LIMIT
    assert distance(path, files.logits[:SHORT], context=SHORT + 1) < LIMIT
    assert distance(path, files.short_logits, context=SHORT + 1) > 10 * LIMIT


def scaling(name, **own):
    return {"rope_scaling": VARIANTS[name]["rope_scaling"] | own}


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("llama2", {"rms_norm_eps": 1e-5}),
        ("llama3", scaling("llama3", high_freq_factor=3.0)),
        ("llama-linear", {"rope_scaling": None}),
        ("llama-yarn", scaling("llama-yarn", truncate=True)),
        ("qwen3-yarn", scaling("qwen3-yarn", attention_factor=1.0)),
        ("mistral-window", {"sliding_window": 21}),
        ("ministral", {"layer_types": None}),
        ("qwen2", {"use_sliding_window": True}),
        ("gemma3", {"sliding_window": 19}),
        ("gemma3", {"sliding_window_pattern": 7}),
        ("gemma3", {"rope_local_base_freq": 500.0}),
        ("gemma3", {"query_pre_attn_scalar": 16}),
        ("phi3", {"sliding_window": 21}),
        ("phi4-mini", scaling("phi4-mini", attention_factor=1.0)),
        ("smollm3", {"no_rope_layers": [1] * 5}),
        ("granite", {"attention_multiplier": 0.25}),
        ("granite4", {"position_embedding_type": "nope"}),
        ("lfm2", {"rope_theta": 1e6}),
        ("lfm2-moe", {"norm_topk_prob": False}),
        ("lfm2-moe", {"routed_scaling_factor": 1.2}),
        ("lfm3", {"sliding_window": 21}),
        ("gemma2", {"attn_logit_softcapping": 2.5}),
        ("gemma2", {"final_logit_softcapping": 3.1}),
        ("gemma4", {"sliding_window": 21}),
        ("gemma4", {"rope_parameters": VARIANTS["lfm3"]["rope_parameters"]}),
        ("gemma4-experts", {"top_k_experts": 3}),
        ("qwen3-moe", {"norm_topk_prob": False}),
        ("qwen3.5", {"rope_parameters": {"rope_theta": 500.0, "partial_rotary_factor": 0.25}}),
        ("granite-moe", {"num_experts_per_tok": 2}),
    ],
)
def test_the_limit_catches_a_wrong_setting(made, changed, name, mistake):
    assert distance(changed(name, mistake), made[name].logits) > 2 * LIMIT


@pytest.mark.parametrize(
    ("name", "layer"),
    [("qwen2", 0), ("qwen3", 1), ("gemma3", 5), ("lfm2", 2), ("gemma4-experts", 1), ("lfm3", 1)],
)
def test_the_limit_catches_any_dropped_bias_or_norm(made, changed, name, layer):
    tensors = load_file(made[name].published / "model.safetensors")
    vectors = [key for key, tensor in tensors.items() if tensor.ndim == 1 and f".{layer}." in key]
    assert len(vectors) >= 4
    for key in vectors:
        neutral = np.full_like(tensors[key], key.endswith("weight") and name != "gemma3")
        folder = changed(name, tensors=lambda found, key=key, neutral=neutral: found | {key: neutral})
        assert distance(folder, made[name].logits) > 2 * LIMIT, key


def test_a_large_key_bias_costs_the_q8_cache_little(changed):
    def q8_error(size):
        def biased(tensors):
            for key in [key for key in tensors if key.endswith("k_proj.bias")]:
                tensors[key].reshape(-1, 8)[:, 7] = size  # the slowest pair
            return tensors

        folder = changed("qwen2", {"rope_theta": 1e6}, biased)
        with edge.load(folder, quant="F32", kv="q8", threads=1) as model:
            return distance(folder, model.logits(TOKENS))

    assert q8_error(150) < 1.5 * q8_error(0)


@pytest.mark.parametrize("name", ["qwen3-moe", "qwen3.5", "lfm2-moe", "lfm3", "gemma4"])
def test_outliers_in_the_norm_of_the_keys_cost_the_q8_cache_little(made, changed, name):
    """The scores are the same as before, so transformers' logits still hold."""

    def q8_error(factor):
        def with_outliers(tensors):
            one = np.float32(name == "qwen3.5")  # its norms multiply by 1 + w
            for key, weights in tensors.items():
                if match := re.search(r"\.([qk])_(layer)?norm", key):
                    pair = [0, len(weights) // (4 if one else 2)]
                    weights[pair] = (weights[pair] + one) * factor ** (1 if match[1] == "k" else -1) - one
            return tensors

        with edge.load(changed(name, tensors=with_outliers), quant="F32", kv="q8", threads=1) as model:
            return np.median(np.abs(model.logits(TOKENS) - made[name].logits))

    assert q8_error(40) < 1.5 * q8_error(1) < 0.1


@pytest.mark.parametrize("name", FAMILIES[FAMILIES.index("lfm2") :])
def test_gguf_agrees_with_llama_cpp(made, name):
    """llama.cpp rounds more than Edge does, and differently in each build. Where a router is nearly tied,
    that makes it choose another expert than transformers and Edge do, so the worst tokens are left out.
    """
    with edge.load(made[name].gguf, engine="llamacpp", threads=1) as peer:
        errors = logits(made[name].gguf) - peer.logits(TOKENS)
    assert np.quantile(np.sqrt(np.square(errors).mean(axis=1)), 0.9) < 10 * LIMIT


@pytest.mark.parametrize("kv", ["q8", "f16"])
@pytest.mark.parametrize("name", FAMILIES)
def test_batches_threads_and_instruction_sets(made, name, kv):
    with edge.load(made[name].gguf, quant="Q8_0", kv=kv, isa="scalar", threads=1) as model:
        expected = model.logits(TOKENS)
    for isa in edge.isas():
        with edge.load(made[name].gguf, quant="Q8_0", kv=kv, isa=isa) as model:
            for batch, threads in ((1, 1), (3, 2), (7, 4), (64, 3), (512, 2)):
                model.configure(batch=batch, threads=threads)
                assert_same_bits(model.logits(TOKENS), expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_cached_prefix_in_memory_and_on_disk(changed, tmp_path, monkeypatch, name):
    """The prompt is long enough for sliding windows to free pages."""
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    folder, first = changed(name, {"max_position_embeddings": 1024}), small_tokens(900)
    options, longer = {"max_tokens": 3, "ignore_eos": True, "top_logprobs": 3}, first + small_tokens(9, 1)
    with edge.load(folder, threads=1, cache=False) as model:
        expected = model.generate(longer, **options)
    for earlier in ([first], []):
        with edge.load(folder, threads=1) as model:
            model.generate_many(earlier, max_tokens=1)
            reply = model.generate(longer, **options)
        assert reply == expected and reply.usage.cached_tokens >= 899


@pytest.mark.parametrize("cpu", ARM_CPUS)
@pytest.mark.parametrize("name", FAMILIES)
def test_arm(made, name, cpu):
    wanted = [5, 30, 66, 67, 69, 70]  # the other rows are dropped in the last layer
    with edge.load(made[name].published, quant="Q4_0") as model:
        steps = steps_of(TOKENS, (60, 7, 3, 1), wanted)
        actual = replay(emulated(cpu, "edge-replay"), model, ARM_CPUS[cpu][-1], 2, steps)
        assert_same_bits(actual, model.logits(TOKENS[:71])[wanted])


def test_a_program_s_own_decimal_context_changes_nothing(made, changed):
    with decimal.localcontext(prec=3, traps=[decimal.Inexact]):
        actual = logits(changed("llama-yarn"))
    assert_same_bits(actual, logits(made["llama-yarn"].published))


@pytest.mark.parametrize("same", [True, False])
def test_a_tied_head_that_is_stored_twice_is_packed_once(made, changed, same):
    factor = np.float32(1 if same else 2)
    folder = changed(
        "qwen3", tensors=lambda found: found | {"lm_head.weight": factor * found["model.embed_tokens.weight"]}
    )
    assert distance(folder, factor * made["qwen3"].logits) < LIMIT
    with edge.load(folder, quant="F32") as model:
        assert ("head" not in model.packed.weights) == same


@pytest.mark.parametrize(
    ("text", "rest"), [("language_model.model.", ""), ("model.language_model.", "model.")]
)
def test_both_layouts_of_a_multimodal_checkpoint(made, changed, text, rest):
    def renamed(name):
        name = name.removeprefix("model.")
        inner = name.removeprefix("language_model.").removeprefix("model.")
        return text + inner if name.startswith("language_model.") else rest + name

    folder = changed("gemma3-vision", tensors=lambda found: {renamed(key): found[key] for key in found})
    assert distance(folder, made["gemma3-vision"].logits) < LIMIT


@pytest.mark.parametrize(
    ("name", "model_type", "tower"),
    [
        ("gemma4", "gemma4", "audio_tower"),
        ("qwen3.5", "qwen3_5", "visual"),
        ("qwen3.5-moe", "qwen3_5_moe", "visual"),
    ],
)
def test_a_published_multimodal_checkpoint_runs_as_its_language_model(made, changed, name, model_type, tower):
    def published(tensors):
        tensors = {key.replace("model.", "model.language_model."): each for key, each in tensors.items()}
        unused = [f"model.{tower}.norm.weight"]
        if name == "gemma4":  # a layer that shares another's cache
            unused.append("model.language_model.layers.5.self_attn.k_proj.weight")
        return tensors | {key: np.ones(16, np.float32) for key in unused}

    folder = changed(name, tensors=published)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, "text_config": VARIANTS[name]}))
    assert_same_bits(logits(folder), logits(made[name].published))


def test_a_missing_expert_is_named(changed):
    missing = "model.layers.1.mlp.experts.4.up_proj.weight"
    folder = changed("qwen3-moe", tensors=lambda found: {key: found[key] for key in found if key != missing})
    assert_refused(folder, ModelError, f"{missing} is missing")


def test_of_experts_with_equal_scores_the_first_are_chosen(made, changed):
    """With a router of zeros, no change to the last four of the six experts can reach the logits."""

    def tied(scaled):
        def change(tensors):
            for key in tensors:
                if key.endswith("mlp.gate.weight"):
                    tensors[key] = np.zeros_like(tensors[key])
                elif any(f".experts.{expert}." in key for expert in scaled):
                    tensors[key] = 2 * tensors[key]
            return tensors

        return logits(changed("qwen3-moe", tensors=change))

    assert_same_bits(tied([2, 3, 4, 5]), tied([]))
    assert not np.array_equal(tied([1]), tied([]))


@pytest.mark.parametrize(
    ("name", "keys", "rename"),
    [
        ("llama2", dict.fromkeys(["rope.freq_base", "attention.head_count_kv", "attention.key_length"]), {}),
        ("llama2", {"rope.scaling.type": "none", "rope.scaling.factor": 2.0, "expert_count": 0}, {}),
        (
            "llama-linear",
            {"rope.scaling.type": None, "rope.scaling.factor": None, "rope.scale_linear": 4.0},
            {},
        ),
        ("gemma3-vision", {"rope.freq_base_swa": None, "final_logit_softcapping": 0.0}, {}),
        ("gemma3", {"attention.sliding_window_pattern": [True] * 5 + [False, True]}, {}),
        ("smollm3", {"attention.rope_pattern": None}, {}),
        ("granite4", {"attention.head_count_kv": [2, 2], "feed_forward_length": [96, 96]}, {}),
        ("lfm2", {}, {"token_embd_norm.weight": "output_norm.weight"}),
    ],
)
def test_gguf_files_of_other_converters(made, tmp_path, name, keys, rename):
    path = rewrite_gguf(made[name].gguf, tmp_path / "model.gguf", keys, rename)
    assert distance(path, made[name].logits) < LIMIT


@pytest.mark.parametrize(("context", "window"), [(4096, 2047), (131_072, 0)])
def test_an_early_phi3_gguf_gets_its_window(made, tmp_path, context, window):
    keys = {"attention.sliding_window": None, "context_length": context}
    with edge.load(rewrite_gguf(made["phi3"].gguf, tmp_path / "model.gguf", keys)) as model:
        assert model.packed.config["windows"] == [window] * 2


def test_an_early_gemma2_gguf_gets_its_window_and_softcaps(made, tmp_path):
    keys = dict.fromkeys(["attention.sliding_window", "attn_logit_softcapping", "final_logit_softcapping"])
    with edge.load(rewrite_gguf(made["gemma2"].gguf, tmp_path / "model.gguf", keys)) as model:
        config = model.packed.config
    assert config["windows"] == [4096, 0] * 2
    assert (config["attention_softcap"], config["logit_softcap"]) == (50, 30)


def test_a_gemma4_layer_that_shares_a_cache_may_have_a_fused_matrix(made, tmp_path):
    """Layer 5 shares the cache of layer 2, whose weights stand in for the ones that it never uses."""
    stored = {tensor.name: tensor.data for tensor in gguf.GGUFReader(made["gemma4"].gguf).tensors}
    parts = [stored[f"blk.{name}.weight"] for name in ("5.attn_q", "2.attn_k", "2.attn_v")]
    added = {
        "blk.5.attn_qkv.weight": np.concatenate(parts),
        "blk.5.attn_k_norm.weight": stored["blk.2.attn_k_norm.weight"],
    }
    path = rewrite_gguf(made["gemma4"].gguf, tmp_path / "m.gguf", {}, {"blk.5.attn_q.weight": None}, added)
    assert_same_bits(logits(path, engine="native"), logits(made["gemma4"].gguf))


def test_a_gguf_whose_matrices_were_rotated_is_refused(made):
    checkpoint = read_gguf(made["qwen3.5"].gguf)
    checkpoint.metadata["prism.hadamard.version"] = 1
    with pytest.raises(UnsupportedError, match=r"Hadamard transform \(prism.hadamard.version\)"):
        describe(checkpoint)


def assert_refused(path, kind, cause):
    with pytest.raises(ModelError, match=cause) as caught:
        edge.load(path, engine="native")
    assert caught.type is kind


@pytest.mark.parametrize(
    ("name", "settings", "kind", "cause"),
    [
        (
            "llama2",
            {"rope_scaling": {"rope_type": "spiral"}},
            UnsupportedError,
            "rope scaling of type 'spiral'",
        ),
        ("llama2", {"partial_rotary_factor": 0.5}, UnsupportedError, "part of a head"),
        ("llama-biased-fused", {"mlp_bias": False}, UnsupportedError, "down_proj.bias"),
        ("qwen2", {"rope_scaling": {"mrope_section": [2, 3, 3]}}, UnsupportedError, "several axes"),
        ("gemma3", {"final_logit_softcapping": 30.0}, UnsupportedError, "softcapping"),
        ("gemma3", {"is_causal": False}, UnsupportedError, "later tokens"),
        ("gemma3", {"hidden_activation": "gelu"}, UnsupportedError, "activation 'gelu'"),
        ("llama2", {"num_local_experts": 8}, UnsupportedError, "mixture of experts"),
        ("granite4", {"layer_types": ["hyena", "attention"]}, UnsupportedError, "layers of type 'hyena'"),
        ("granite4", {"position_embedding_type": "alibi"}, UnsupportedError, "embedding_type 'alibi'"),
        ("granite4-h", {"time_step_limit": [0.0, 0.1]}, UnsupportedError, "time_step_limit"),
        ("granite4-h", {"mamba_proj_bias": True}, UnsupportedError, "mamba_proj_bias"),
        ("gemma4", {"use_bidirectional_attention": "all"}, UnsupportedError, "later tokens"),
        ("gemma4", {"num_kv_shared_layers": 4}, UnsupportedError, "no earlier layer's cache"),
        ("qwen3-moe", {"num_experts_per_tok": 7}, ModelError, "7 experts, but there are 6"),
        ("qwen3-moe", {"num_experts": 7}, ModelError, "mlp.gate.weight has shape"),
        ("qwen3.5", {"linear_num_key_heads": 3}, ModelError, "4 value heads can't share 3 key heads"),
        ("lfm2", {"conv_bias": True}, UnsupportedError, "conv_bias"),
        ("llama2", {"attention_bias": True}, ModelError, "q_proj.bias is missing"),
        ("llama2", {"num_hidden_layers": 2**30}, ModelError, "claims 1,073,741,824 layers"),
        ("llama2", {"rope_scaling": "linear"}, ModelError, "rope_scaling must be an object"),
        ("llama2", {"rope_theta": 1}, ModelError, "base must be above 1"),
        ("llama3", {"tie_word_embeddings": False}, ModelError, "lm_head.weight is missing"),
        ("llama3", scaling("llama3", low_freq_factor=None), ModelError, "low_freq_factor must be a positive"),
        (
            "phi4-mini",
            scaling("phi4-mini", short_factor=[1.0]),
            ModelError,
            "short_factor must be a list of 12",
        ),
        (
            "phi4-mini",
            scaling("phi4-mini", long_factor=[0] * 12),
            ModelError,
            "long_factor must be a positive",
        ),
        ("phi4-mini", {"partial_rotary_factor": 2}, ModelError, "64 of a head's 32"),
        ("smollm3", {"no_rope_layers": [1]}, ModelError, "no_rope_layers must have an entry for each"),
    ],
)
def test_a_folder_that_would_run_wrongly_is_refused(changed, name, settings, kind, cause):
    assert_refused(changed(name, settings), kind, cause)


@pytest.mark.parametrize(
    ("name", "keys", "rename", "kind", "cause"),
    [
        (
            "mistral",
            {"expert_count": 8},
            {"blk.0.ffn_up.weight": None},
            UnsupportedError,
            "mixture of experts",
        ),
        ("llama2", {"attention.head_count": [4, 2]}, {}, UnsupportedError, "layers of different sizes"),
        ("llama2", {"attention.value_length": 32}, {}, UnsupportedError, "keys and values of different"),
        ("qwen3", {"attention.causal": False}, {}, UnsupportedError, "later tokens"),
        (
            "qwen3-yarn",
            {"rope.scaling.yarn_log_multiplier": 0.1},
            {},
            UnsupportedError,
            "yarn_log_multiplier",
        ),
        ("llama2", {}, {"output.weight": "cls.output.weight"}, UnsupportedError, "cls.output.weight"),
        ("lfm2", {"attention.sliding_window": 20}, {}, UnsupportedError, "sliding window"),
        ("qwen3", {}, {"blk.1.attn_k_norm.weight": None}, ModelError, "attn_k_norm.weight is missing"),
        ("qwen2", {}, {"blk.1.attn_v.bias": None}, ModelError, "attn_v.bias is missing"),
        (
            "phi4-mini",
            {},
            {"rope_factors_short.weight": None},
            ModelError,
            "rope_factors_short.weight is missing",
        ),
    ],
)
def test_a_gguf_that_would_run_wrongly_is_refused(made, tmp_path, name, keys, rename, kind, cause):
    assert_refused(rewrite_gguf(made[name].gguf, tmp_path / "model.gguf", keys, rename), kind, cause)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name.endswith(("-moe", "-experts"))])
def test_experts_from_disk_give_the_same_bits(made, name):
    path = made[name].published
    assert_same_bits(logits(path, experts_mb=1, batch=37), logits(path))


def test_a_recurrent_state_is_not_trusted_after_experts_could_not_be_read(made):
    with edge.load(made["qwen3.5-moe"].published, quant="F32", experts_mb=1) as model:
        engine, phase = model.engine, Phase(1, (), 256)
        engine.step([Run(sequence := engine.open(), TOKENS[:1], 1)], phase)
        with model.packed.path.open("ab") as unreadable:
            os.dup2(unreadable.fileno(), engine.experts._file)
        with pytest.raises(ModelError, match="can't read experts"):
            engine.step([Run(sequence, TOKENS[1:], 1)], phase)
        with pytest.raises(RequestError, match="took this sequence's recurrent state"):
            engine.step([Run(sequence, TOKENS[1:], 1)], phase)
