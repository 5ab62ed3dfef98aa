"""A small config.json for each family and variant, with the keys that published models have."""

VOCABULARY = 275
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.05,  # large enough to matter
    "rope_theta": 500.0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}


def _config(model_type, name, without=(), **own):
    config = {"model_type": model_type, "architectures": [f"{name}ForCausalLM"]} | _SIZES | own
    return {key: value for key, value in config.items() if key not in without}


def _longrope(kind, pairs):
    return {
        "type": kind,
        "short_factor": [1 + i / 8 for i in range(pairs)],
        "long_factor": [1.5 + i for i in range(pairs)],
    }


_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_QWEN = {"sliding_window": 20, "use_sliding_window": False, "max_window_layers": 1}
_GEMMA = {"num_hidden_layers": 7, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 20}
_GRANITE = {
    "attention_multiplier": 0.125,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
    "tie_word_embeddings": True,
}
_LFM2 = {"without": ["rms_norm_eps", "intermediate_size"], "norm_eps": 0.05, "block_multiple_of": 32}
_PHI = {"original_max_position_embeddings": 64, "sliding_window": 262_144}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_GRANITE_EXPERTS = _GRANITE | {"num_local_experts": 20, "num_experts_per_tok": 3, "intermediate_size": 32}
_MAMBA = {
    "num_hidden_layers": 3,
    "position_embedding_type": "nope",
    "shared_intermediate_size": 96,
    "mamba_d_conv": 4,
    "mamba_d_state": 32,
    "mamba_expand": 2,
    "mamba_chunk_size": 32,
}
_QWEN35 = {
    "without": ["rope_theta"],
    "num_hidden_layers": 4,
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "mtp_num_hidden_layers": 1,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}


def _two_ropes(rotating):
    full = {"rope_type": "proportional", "partial_rotary_factor": rotating, "rope_theta": 500.0}
    return {"sliding_attention": {"rope_type": "default", "rope_theta": 50.0}, "full_attention": full}


_GEMMA4 = {
    "without": ["rope_theta"],
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 20,
    "rope_parameters": _two_ropes(0.25),
    "final_logit_softcapping": 3.0,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 32,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "tie_word_embeddings": True,
}

VARIANTS = {
    "llama2": _config("llama", "Llama", ["rope_theta", "num_key_value_heads"], rope_scaling=None),
    "llama3": _config("llama", "Llama", rope_scaling=_LLAMA3, head_dim=32, tie_word_embeddings=True),
    "llama-linear": _config("llama", "Llama", rope_scaling={"type": "linear", "factor": 4.0}),
    "llama-dynamic": _config("llama", "Llama", rope_scaling={"type": "dynamic", "factor": 4.0}),
    "llama-biased-fused": _config("llama", "Llama", attention_bias=True, mlp_bias=True),
    "llama-yarn": _config(
        "llama",
        "Llama",
        head_dim=64,
        rope_scaling=_YARN | {"beta_fast": 6.0, "beta_slow": 2.0, "attention_factor": 1.3, "truncate": False},
    ),
    "mistral": _config("mistral", "Mistral", sliding_window=None, head_dim=32),
    "mistral-window": _config("mistral", "Mistral", sliding_window=20),
    "ministral": _config(
        "mistral",
        "Mistral",
        sliding_window=20,
        head_dim=16,
        layer_types=["full_attention", "sliding_attention"],
    ),
    "qwen2": _config("qwen2", "Qwen2", **_QWEN, tie_word_embeddings=True),
    "qwen2-slow-pairs": _config("qwen2", "Qwen2", rope_theta=1e6, rope_scaling=_YARN),
    "qwen2-window": _config("qwen2", "Qwen2", **_QWEN | {"use_sliding_window": True}),
    "qwen3": _config("qwen3", "Qwen3", **_QWEN, head_dim=32, tie_word_embeddings=True),
    "qwen3-yarn": _config("qwen3", "Qwen3", rope_scaling=_YARN | {"attn_factor": 0.878}),
    "gemma3": _config("gemma3_text", "Gemma3", **_GEMMA, sliding_window_pattern=6, rope_local_base_freq=50.0),
    "gemma3-pattern": _config(
        "gemma3_text",
        "Gemma3",
        head_dim=32,
        query_pre_attn_scalar=20,
        sliding_window=70,
        sliding_window_pattern=2,
    ),
    "gemma3-27b": _config(
        "gemma3_text", "Gemma3", **_GEMMA | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}
    ),
    "gemma3-vision": {
        "model_type": "gemma3",
        "architectures": ["Gemma3ForConditionalGeneration"],
        "mm_tokens_per_image": 4,
        "text_config": {
            "model_type": "gemma3_text",
            "vocab_size": VOCABULARY,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 6,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "sliding_window": 20,
        },
        "vision_config": {
            "model_type": "siglip_vision_model",
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "image_size": 28,
            "patch_size": 14,
        },
    },
    "phi3": _config("phi3", "Phi3", sliding_window=20, original_max_position_embeddings=256),
    "phi3-longrope": _config("phi3", "Phi3", **_PHI, rope_scaling=_longrope("su", 8)),
    "phi4-mini": _config(
        "phi3",
        "Phi3",
        **_PHI,
        hidden_size=128,
        partial_rotary_factor=0.75,
        rope_scaling=_longrope("longrope", 12),
        tie_word_embeddings=True,
    ),
    "smollm3": _config("smollm3", "SmolLM3", num_hidden_layers=5, no_rope_layers=[1, 1, 1, 0, 1]),
    "smollm3-window": _config(
        "smollm3", "SmolLM3", no_rope_layer_interval=2, use_sliding_window=True, sliding_window=20
    ),
    "granite": _config("granite", "Granite", **_GRANITE),
    "granite-biased": _config("granite", "Granite", **_GRANITE, attention_bias=True, mlp_bias=True),
    "granite4": _config(
        "granitemoehybrid",
        "GraniteMoeHybrid",
        **_GRANITE,
        layer_types=["attention", "attention"],
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=96,
        position_embedding_type="rope",
        **{f"mamba_{key}": 2 for key in ("n_heads", "n_groups", "d_conv", "d_state", "expand")},
    ),
    "lfm2": _config("lfm2", "Lfm2", **_LFM2, num_hidden_layers=4, block_ff_dim=130, full_attn_idxs=[2]),
    "lfm2-attention-last": _config(
        "lfm2",
        "Lfm2",
        **_LFM2,
        block_ff_dim=96,
        block_auto_adjust_ff_dim=False,
        conv_L_cache=4,
        layer_types=["conv", "full_attention"],
    ),
    "lfm2-moe": _config(
        "lfm2_moe",
        "Lfm2Moe",
        ["rms_norm_eps"],
        **_EXPERTS,
        norm_eps=0.05,
        num_hidden_layers=3,
        num_dense_layers=1,
        conv_L_cache=3,
        layer_types=["conv", "full_attention", "conv"],
    ),
    "lfm3": _config(
        "lfm3",
        "Lfm3",
        ["rms_norm_eps", "rope_theta"],
        norm_eps=0.05,
        num_hidden_layers=4,
        head_dim=32,
        conv_L_cache=7,
        sliding_window=20,
        rope_parameters=_two_ropes(0.5),
        layer_types=["conv", "sliding_attention", "conv", "full_attention"],
    ),
    "gemma2": _config(
        "gemma2",
        "Gemma2",
        ["rope_theta"],
        **_GEMMA | {"num_hidden_layers": 4},
        attn_logit_softcapping=2.0,
        final_logit_softcapping=3.0,
    ),
    "gemma4": _config("gemma4_text", "Gemma4", **_GEMMA4),
    "gemma4-wide-heads": _config(
        "gemma4_text",
        "Gemma4",
        **_GEMMA4
        | {"head_dim": 256, "global_head_dim": 512, "num_attention_heads": 2, "num_key_value_heads": 1},
    ),
    "gemma4-experts": _config(
        "gemma4_text",
        "Gemma4",
        **_GEMMA4
        | {
            "num_hidden_layers": 3,
            "layer_types": _GEMMA4["layer_types"][:3],
            "hidden_size_per_layer_input": 0,
            "num_kv_shared_layers": 0,
            "use_double_wide_mlp": False,
        },
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        enable_moe_block=True,
        num_experts=6,
        top_k_experts=2,
        moe_intermediate_size=32,
    ),
    "qwen3-moe": _config("qwen3_moe", "Qwen3Moe", **_EXPERTS, head_dim=32, norm_topk_prob=True),
    "qwen3-moe-unnormalised": _config("qwen3_moe", "Qwen3Moe", **_EXPERTS, mlp_only_layers=[0]),
    "qwen3.5": _config("qwen3_5_text", "Qwen3_5", **_QWEN35, tie_word_embeddings=True),
    "qwen3.5-linear-last": _config(
        "qwen3_5_text",
        "Qwen3_5",
        **_QWEN35
        | {
            "layer_types": ["full_attention", "linear_attention"],
            "num_hidden_layers": 2,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_num_value_heads": 2,
        },
    ),
    "qwen3.5-moe": _config(
        "qwen3_5_moe_text",
        "Qwen3_5Moe",
        **_QWEN35 | {"linear_key_head_dim": 32},
        **_EXPERTS,
        shared_expert_intermediate_size=64,
    ),
    "granite-moe": _config("granitemoe", "GraniteMoe", **_GRANITE_EXPERTS),
    "granite4-h": _config(
        "granitemoehybrid",
        "GraniteMoeHybrid",
        **_GRANITE,
        **_MAMBA,
        layer_types=["mamba", "attention", "mamba"],
        num_local_experts=0,
        num_experts_per_tok=0,
        mamba_n_heads=2,
        mamba_d_head=64,
        mamba_n_groups=1,
    ),
    "granite4-h-moe": _config(
        "granitemoehybrid",
        "GraniteMoeHybrid",
        **_GRANITE_EXPERTS,
        **_MAMBA,
        layer_types=["mamba", "mamba", "attention"],
        mamba_n_heads=4,
        mamba_d_head=32,
        mamba_n_groups=2,
    ),
}

# The converter leaves out Mistral's window. GGUF has a key for it, which the tests add.
LEFT_OUT = {
    "mistral-window": {"attention.sliding_window": 20},
}
# These have settings that GGUF has no place for.
NOT_IN_GGUF = ("ministral", "qwen2-window", "gemma3-pattern", "smollm3-window", "qwen3-moe-unnormalised")
