"""Each family's tower and language model together, beside transformers with its own image processor."""

import gguf
import numpy as np
import pytest
import torch
import transformers

import edge
from tests.models.checkpoints import rewrite_gguf
from tests.models.seeing import IDS
from tests.small_models import assert_same_bits
from tools.fixtures.pictures import noise

FAMILIES = ["smolvlm", "gemma4", "gemma4-experts", "qwen3.5"]
Q8_0 = gguf.GGMLQuantizationType.Q8_0
LIMIT = 0.004  # root mean square; the logits' own spread is about 1
# Sizes that need no resizing, with little detail and with much. tests/formats/test_images.py covers that.
SIZES = {
    "smolvlm": [(32, 32), (96, 64)],
    "gemma4": [(120, 84), (168, 240)],
    "gemma4-experts": [(120, 84), (168, 240)],
    "qwen3.5": [(96, 56), (104, 160)],
}


def chat(family):
    first, second = (noise(*size, seed) for seed, size in enumerate(SIZES[family]))
    return [
        {"role": "user", "content": "What is this?", "images": [first]},
        {"role": "assistant", "content": "Noise."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "And "},
                {"type": "image", "image": second, "detail": "high"},
                {"type": "text", "text": "this one, then?"},
            ],
        },
    ], [first, second]


def oracle_inputs(family, images):
    half = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    if family == "smolvlm":
        processor = transformers.Idefics3ImageProcessorPil(
            max_image_size={"longest_edge": 32}, do_resize=False
        )
        return processor([images], return_tensors="pt")
    if family == "qwen3.5":
        processor = transformers.Qwen2VLImageProcessorPil(patch_size=4, do_resize=False, **half)
        return processor(images, return_tensors="pt")
    inputs = transformers.Gemma4ImageProcessorPil(patch_size=4, do_resize=False)(images, return_tensors="pt")
    return {key: inputs[key] for key in ("pixel_values", "image_position_ids")}


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, seeing):
    family = request.param
    made, (messages, images) = seeing[family], chat(family)
    with edge.load(made.folder, quant="F32", context=1024) as model:
        tokens = torch.tensor([model.encode(messages)])
    inputs = dict(oracle_inputs(family, images))
    if family.startswith("gemma4"):  # Edge writes the padding token, as transformers itself does later
        tokens[tokens == 0] = IDS["<|image|>"]
    if family != "smolvlm":
        inputs["mm_token_type_ids"] = (tokens == made.oracle.config.image_token_id).long()
    return made, messages, made.oracle(input_ids=tokens, use_cache=False, **inputs).logits[0].numpy()


def distance(made, messages, expected, source=None, quantile=0.98, **settings):
    with edge.load(source or made.folder, quant="F32", kv="f16", context=1024, **settings) as model:
        logits = model.logits(messages)
    # For Gemma, the converter drops the rows that no token has.
    errors = np.sqrt(np.mean((logits - expected[:, : logits.shape[1]]) ** 2, axis=1))
    return np.quantile(errors, quantile)  # a near tie in a router may go the other way for a row or two


def test_a_folders_tower_matches_transformers(case):
    assert distance(*case) < LIMIT


def test_gguf_files_match_transformers(case):
    assert distance(*case, source=case[0].gguf, mmproj=case[0].mmproj) < LIMIT


@pytest.mark.parametrize("case", ["smolvlm"], indirect=True)
def test_an_older_mmproj_file_with_its_mlps_names_swapped(case, tmp_path):
    swaps = {
        f"v.blk.{layer}.ffn_{old}.{kind}": f"v.blk.{layer}.ffn_{new}.{kind}"
        for layer in range(2)
        for old, new in (("up", "down"), ("down", "up"))
        for kind in ("weight", "bias")
    }
    assert distance(*case, mmproj=rewrite_gguf(case[0].mmproj, tmp_path / "old.gguf", {}, swaps)) < LIMIT


def test_a_quantised_mmproj_file_is_near_to_transformers(case, tmp_path):
    """The heads of most of these towers need padding, which cuts across Q8_0's blocks."""
    reader, writer = gguf.GGUFReader(case[0].mmproj), gguf.GGUFWriter(path := tmp_path / "q8.gguf", "clip")
    for key, field in reader.fields.items():
        if key.startswith("clip."):
            writer.add_key_value(key, field.contents(), *field.types)
    for name, data in ((each.name, each.data) for each in reader.tensors):
        if data.ndim == 2 and data.shape[1] % 32 == 0 and "_embd" not in name:
            writer.add_tensor(name, gguf.quantize(data, Q8_0), raw_dtype=Q8_0)
        else:
            writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert distance(*case, quantile=0.5, mmproj=path) < 0.05


def test_the_same_bits_on_every_path(case):
    made, messages, _ = case
    results = []
    for isa, threads, batch in zip(edge.isas()[::-1], (2, 1, 3), (512, 7, 33), strict=False):
        with edge.load(made.folder, context=1024, isa=isa, threads=threads, batch=batch) as model:
            results.append(model.logits(messages))
    for logits in results[1:]:
        assert_same_bits(logits, results[0])


def test_a_reply_is_the_same_from_the_cache_in_a_batch_and_with_speculation(case):
    made, messages, _ = case
    other = [messages[0] | {"images": [noise(200, 150, 5)]}]
    options = {"max_tokens": 12, "ignore_eos": True, "logprobs": True}
    with edge.load(made.folder, context=1024, cache=False, speculate=False, batch=512) as model:
        expected = [model.generate(each, **options) for each in (messages, other, messages[:1])]
        continued = model.logits(messages)[-1].argmax()
    assert expected[0].tokens[0] == continued
    with edge.load(made.folder, context=1024, batch=48, disk_cache_mb=0) as model:
        assert model.generate_many([messages, other, messages[:1]], **options) == expected
        again = model.generate(messages, **options)
        assert again == expected[0] and again.usage.cached_tokens == again.usage.prompt_tokens - 1


@pytest.mark.parametrize("speculate", [False, True])
def test_decode_goes_on_from_the_positions_that_an_image_left(seeing, speculate):
    made, (messages, images) = seeing["qwen3.5"], chat("qwen3.5")
    with edge.load(made.folder, quant="F32", kv="f16", context=1024, speculate=speculate) as model:
        reply = model.generate(messages, max_tokens=8, ignore_eos=True, logprobs=True)
        tokens = torch.tensor([model.encode(messages) + reply.tokens[:-1]])
    kinds = (tokens == IDS["<|image_pad|>"]).long()
    logits = made.oracle(input_ids=tokens, mm_token_type_ids=kinds, **oracle_inputs("qwen3.5", images)).logits
    expected = logits[0, -8:].log_softmax(-1)[range(8), reply.tokens]
    assert np.abs([each.logprob for each in reply.logprobs] - expected.numpy()).max() < 0.01


def test_a_tower_for_another_model_is_refused(seeing):
    with pytest.raises(edge.ModelError, match=r"mmproj: .* is a tower for a gemma4, but qwen3.5 is a qwen35"):
        edge.load(seeing["qwen3.5"].folder, mmproj=seeing["gemma4"].mmproj)
    with pytest.raises(edge.ModelError, match=r"mmproj: .* has a vision tower of type 'llama'"):
        edge.load(seeing["qwen3.5"].folder, mmproj="HuggingFaceTB/SmolLM2-135M-Instruct")
