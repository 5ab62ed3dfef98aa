"""Qwen3.5's multi-token prediction and Gemma 4's assistant, against transformers on random weights."""

import copy
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers.modeling_layers import MtpLayer

import edge
from edge.errors import ModelError
from edge.generation.speculation.draft_network import DraftNetwork
from edge.generation.stream import Stream
from edge.protocol.reply import reply_from
from tests.models.checkpoints import make_one
from tests.models.variants import VARIANTS
from tests.small_models import small_tokens

EXACT = {"quant": "F32", "kv": "f16", "cache": False}
PROMPT = small_tokens(30)


@pytest.fixture
def guesses(monkeypatch, fixed_costs):
    """Collects each guess of a draft head: its context, its logits, and how many positions were stored."""
    found, guess = [], DraftNetwork.guess

    def spy(network, hidden, job, context):
        found.append(
            (list(context), network._with_head.run_head(hidden, network.phase)[0].copy(), job.computed)
        )
        return guess(network, hidden, job, context)

    monkeypatch.setattr(DraftNetwork, "guess", spy)
    monkeypatch.setattr(DraftNetwork, "cost", lambda *_: 1e-30)
    monkeypatch.setattr("edge.generation.speculation.planner._HOPELESS", 0)
    monkeypatch.setattr("edge.generation.speculation.step_costs._HOPED_ROW", 0)
    return found


def converted(*folders):
    command = [sys.executable, "-m", "tests.models.convert", *folders]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


def check(source, guesses, expected, **settings):
    with (
        edge.load(source, speculate=False, **EXACT) as plain,
        edge.load(source, **EXACT, **settings) as model,
    ):
        options = {"max_tokens": 8, "ignore_eos": True}
        guesses.clear()
        assert model.generate(PROMPT, **options) == plain.generate(PROMPT, **options)
    assert max(len(context) - stored for context, _, stored in guesses) > 3  # it went on from its own guesses
    for context, logits, stored in guesses:
        with torch.no_grad():
            wanted = expected(context, stored).numpy()
        assert np.sqrt(np.mean((logits - wanted) ** 2)) < 0.004 * wanted.std()


@pytest.mark.parametrize("variant", ["qwen3.5", "qwen3.5-moe"])
def test_multi_token_prediction(tmp_path, guesses, variant):
    made = make_one(tmp_path, VARIANTS[variant])
    main = transformers.AutoModelForCausalLM.from_pretrained(made.saved, attn_implementation="eager")
    index, tensors = (
        main.config.layer_types.index("full_attention"),
        load_file(made.published / "model.safetensors"),
    )
    block = main.model.layers[index]
    layer = MtpLayer(main.config, type(block), type(main.model.norm), index)
    layer.mtp_block = copy.deepcopy(block)  # the test's file has that layer's weights in its draft head
    names = {
        "enorm": "pre_fc_norm_embedding",
        "hnorm": "pre_fc_norm_hidden",
        "eh_proj": "fc",
        "post_norm": "norm",
    }
    for own, published in names.items():
        getattr(layer, own).weight.data = tensors[f"mtp.{published}.weight"]

    def expected(context, stored):
        states = main.model(torch.tensor([context[:stored]])).last_hidden_state
        while states.shape[1] < len(context):
            count = states.shape[1]
            embedded = main.model.embed_tokens(torch.tensor([context[1 : count + 1]]))
            positions = torch.arange(count)[None]
            mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
            result = layer(
                embedded, states, main.model.rotary_emb(embedded, positions), mask, positions, None
            )
            states = torch.cat([states, result[:, -1:]], dim=1)
        return main.lm_head(states[0, -1])

    converted(made.published)
    for source in (made.published, made.gguf):
        check(source, guesses, expected)
    guesses.clear()
    with edge.load(made.published, draft="off") as model:
        model.generate(PROMPT, max_tokens=8)
    assert not guesses


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """The main model's files, the assistant's folder, and the assistant in transformers."""
    root = tmp_path_factory.mktemp("gemma")
    made = make_one(root, VARIANTS["gemma4"])
    narrow = {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": False,
    }
    narrow |= {
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "final_logit_softcapping": None,
    }
    text = VARIANTS["gemma4"] | narrow | {"layer_types": VARIANTS["gemma4"]["layer_types"][:3]}
    del text["architectures"]
    config = transformers.Gemma4AssistantConfig(text_config=copy.deepcopy(text), backbone_hidden_size=64)
    assistant = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weights in (*assistant.parameters(), *(layer.layer_scalar for layer in assistant.model.layers)):
        if weights.ndim == 1:
            weights.data.uniform_(0.5, 1.5)
        else:
            weights.data.normal_(std=weights.shape[-1] ** -0.5)
    assistant.save_pretrained(folder := root / "assistant")
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(saved | {"text_config": text}))  # as published files are
    shutil.copy(made.published / "tokenizer.json", folder)
    return made, folder, assistant


def test_gemmas_assistant(gemma, guesses):
    made, folder, assistant = gemma
    main = transformers.AutoModelForCausalLM.from_pretrained(made.saved, attn_implementation="eager")

    def expected(context, stored):
        result = main.model(torch.tensor([context[:stored]]), return_shared_kv_states=True, use_cache=False)
        state, caches = result.last_hidden_state[:, -1:], dict(result.shared_kv_states)
        caches["sliding_attention"] = [each[:, :, -20:] for each in caches["sliding_attention"]]
        for token in context[stored:]:
            inputs = torch.cat([main.get_input_embeddings()(torch.tensor([[token]])), state], dim=-1)
            output = assistant(
                inputs_embeds=inputs, position_ids=torch.tensor([[stored]]), shared_kv_states=caches
            )
            state = output.last_hidden_state
        return output.logits[0, 0]

    converted(made.published, folder)
    check(made.published, guesses, expected, draft=f"{folder}:F32")
    check(made.gguf, guesses, expected, draft=folder.with_suffix(".gguf"))


def test_an_assistant_serves_only_its_own_model(gemma, tmp_path):
    _, folder, _ = gemma
    with pytest.raises(ModelError, match="can't run alone; give it as the main model's draft"):
        edge.load(folder)
    for name, config, cause in (
        ("llama", VARIANTS["llama2"], "can't draft for another family"),
        ("wider", VARIANTS["gemma4"] | {"hidden_size": 96}, "of width 64, not of 96"),
    ):
        with pytest.raises(ModelError, match=f"draft: .*{cause}"):
            edge.load(make_one(tmp_path / name, config).published, draft=folder)


@pytest.mark.parametrize("family", ["qwen3.5", "gemma4"])
def test_a_draft_head_changes_no_reply(gemma, tmp_path, wild_costs, monkeypatch, family):
    monkeypatch.setattr("edge.runtime.start_speculation.DRAFT_CONTEXT", 40)  # so that it often starts anew
    source, settings = gemma[0].published, {"draft": gemma[1]}
    if family == "qwen3.5":
        source, settings = make_one(tmp_path, VARIANTS[family]).published, {}
    choose = random.Random(0)
    with (
        edge.load(source, speculate=False, cache=False) as plain,
        edge.load(source, batch=16, **settings) as model,
    ):
        for _ in range(12):
            prompts = [small_tokens(choose.choice([1, 30, 90]), choose.randrange(3)) for _ in range(3)]
            options = choose.choice([{}, {}, {"regex": "([a-c]{2}:always-this,){3}"}]) | {
                "max_tokens": 70,
                "temperature": choose.choice([0, 1]),
                "seed": 1,
                "logprobs": True,
            }
            streams, pieces = [model.stream(prompt, **options) for prompt in prompts], [[], [], []]
            while unfinished := [i for i, own in enumerate(pieces) if not (own and own[-1].finish_reason)]:
                chosen = choose.sample(unfinished, min(len(unfinished), choose.choice([1, 1, 2])))
                for _ in range(choose.choice([1, 20])):
                    Stream.step([streams[i] for i in chosen])
                for i in chosen:
                    pieces[i] += streams[i].ready()
            assert [reply_from(own) for own in pieces] == plain.generate_many(prompts, **options)
        assert model._scheduler.speculator.draft_bytes_read > 0 and wild_costs["right"]
