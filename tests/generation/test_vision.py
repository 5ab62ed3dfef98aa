"""Images in requests: their forms, their limits, the caches and conversations. Real SmolVLM comes last."""

import base64

import numpy as np
import pytest
from PIL import Image

import edge
from edge.protocol.images import data_url, image_part
from tests.small_models import mean_kl
from tools.fixtures.pictures import colour_variants, disc, noise, photograph, png, saved
from tools.fixtures.real_models import SMOLVLM

FILE = saved(noise(100, 80))
SHORT = {"max_tokens": 4, "ignore_eos": True, "logprobs": True}


def asked(*images, text="What is this?"):
    return [{"role": "user", "content": text, "images": list(images)}]


def with_parts(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is this?"}]}]


@pytest.fixture
def small(seeing):
    with edge.load(seeing["qwen3.5"].folder, context=512) as model:
        yield model


def count_encodings(model):
    tower, calls = model._jobs.vision.tower, []
    encode = tower.encode
    tower.encode = lambda *arguments: calls.append(1) or encode(*arguments)
    return calls


def test_every_form_of_an_image_gives_one_reply(small, tmp_path):
    (path := tmp_path / "a picture.png").write_bytes(FILE)
    expected = small.generate(with_parts(image_part(data_url(FILE))), **SHORT)
    for image in (path, str(path), FILE, noise(100, 80), data_url(FILE)):
        assert small.generate(asked(image), **SHORT) == expected
        assert small.generate(with_parts({"type": "image", "image": image}), **SHORT) == expected
    as_ollama = asked(base64.encodebytes(FILE).decode())
    assert next(small.stream_unsaved(as_ollama, SHORT, print)).logprobs == expected.logprobs[:1]
    assert small.generate(asked(noise(100, 80, seed=1)), **SHORT) != expected


def test_the_daemons_entry_opens_no_path_and_fetches_no_url(small, tmp_path):
    (path := tmp_path / "picture.png").write_bytes(FILE)
    for place in (str(path), f"file://{path}", "http://camera.invalid/frame.jpg"):
        for prompt in (asked(place), with_parts(image_part(place))):
            with pytest.raises(edge.RequestError, match="fetches no URL and opens no path"):
                small.stream_unsaved(prompt, {}, print)
    with pytest.raises(edge.RequestError, match='must be of the type "text" or "image_url"'):
        small.stream_unsaved(with_parts({"type": "image", "image": str(path)}), {}, print)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (asked("absent.jpg"), "can't read the image 'absent.jpg': No such file"),
        (with_parts(image_part("data:,") | {"type": "text", "text": "x"}), "give the image its own part"),
        (asked(7), "must be a path, bytes or a Pillow image, not int"),
        (asked(FILE, b"RIFF....WAVE"), "image 2 is not a JPEG"),
        (asked(Image.new("F", (9, 9))), "has the mode F, in which white has no fixed value"),
        (asked(*["absent.jpg"] * 1000), "has 1000 images; the most is 16"),
        (asked(*[FILE] * 17), "has 17 images; the most is 16"),
        (asked(*[FILE] * 5), r"has \d+ tokens, 600 of them for images, but the context holds 512"),
        (with_parts(image_part(data_url(FILE), "most")), "must be one of auto, low, high"),
        (with_parts(image_part("data:image/png,abc")), "must be in base64"),
        ([asked(FILE)[0] | {"role": "system"}], "only a user's message may have"),
        ([{"role": "user", "content": "Hi", "images": "a.png"}], "images must be a list"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_request_is_refused_by_name(small, prompt, message):
    with pytest.raises(edge.RequestError, match=message):
        small.generate(prompt)


def test_too_many_bytes_are_refused(small):
    with pytest.raises(edge.RequestError, match="more than 32 MiB of images"):
        small.generate(asked("/dev/zero"))


def test_a_model_that_cannot_see_says_so(model, seeing):
    assert not model.sees
    with pytest.raises(edge.RequestError, match="can't see images: it has no vision tower"):
        model.generate(asked(FILE))
    refused = pytest.raises(edge.RequestError, match="can't see images: mmproj is off")
    with edge.load(seeing["qwen3.5"].folder, mmproj="off") as blind, refused:
        blind.generate(asked(FILE))


def test_an_image_that_does_not_fit_in_memory_is_refused(small):
    small._jobs.vision.spare_memory = 1 << 10
    with pytest.raises(edge.RequestError, match=r"needs \d+ MiB of memory, but the model leaves 0"):
        small.generate(asked(FILE))


def test_a_file_too_large_to_decode_is_refused_from_its_header(small):
    small._jobs.vision.spare_memory = 100 << 20
    with pytest.raises(edge.RequestError, match=r"needs 2\d\d MiB of memory, but the model leaves 100"):
        small.generate(asked(png((8000, 8000), 8, 6, [])))


def test_a_large_pillow_image_is_not_refused_for_the_size_of_its_png(small):
    assert small.generate(asked(noise(4000, 3000)), **SHORT).finish_reason == "length"


def test_a_typed_placeholder_stays_text(small):
    tokens, placeholder = (
        small.encode(asked(FILE, text="<|image_pad|>")),
        small.tokenize("<|image_pad|>", True),
    )
    assert tokens.count(placeholder[0]) == 120
    assert small.detokenize(tokens).endswith("<|vision_end|><|image_pad|>assistant:")


def test_a_second_question_neither_encodes_nor_reads_the_image_again(small):
    calls = count_encodings(small)
    small.generate(asked(FILE), **SHORT)
    assert small.generate(asked(FILE, text="Who?"), **SHORT).usage.cached_tokens >= 120
    small.generate([{"role": "system", "content": "Be brief."}, *asked(FILE)], **SHORT)
    assert len(calls) == 1
    assert small.generate(asked(noise(100, 80, seed=1)), **SHORT).usage.cached_tokens < 10
    assert len(calls) == 2


def test_a_long_prompt_with_images_outlasts_a_restart(seeing):
    prompt = asked(FILE, noise(100, 80, 2), noise(100, 80, 3))
    with edge.load(seeing["gemma4"].folder, context=1024) as model:
        first = model.generate([prompt[0] | {"content": "x y " * 30}], **SHORT)
    with edge.load(seeing["gemma4"].folder, context=1024) as model:
        calls = count_encodings(model)
        assert model.generate([prompt[0] | {"content": "x y " * 30}], **SHORT) == first
    assert not calls


def test_a_conversation_holds_images_up_to_the_limit(small):
    chat = small.conversation("door with images")
    first = chat.generate(asked(FILE), **SHORT)
    assert chat.messages[0] == with_parts(image_part(data_url(FILE)))[0]
    later = {"role": "user", "content": "And now?"}
    assert chat.generate([later], **SHORT) == small.generate([*asked(FILE), first.message, later], **SHORT)
    chat.edit(0, "Who?")
    assert chat.messages[0]["content"] == [image_part(data_url(FILE)), {"type": "text", "text": "Who?"}]
    dropped = [chat.generate(asked(FILE), **SHORT).dropped_messages for _ in range(15)]
    assert dropped[-1] > 0
    with pytest.raises(edge.RequestError, match="conversation 'door with images' has 17 images"):
        chat.generate(asked(FILE))
    chat.delete()


def test_images_go_with_tools_and_focus(small):
    tools = [{"type": "function", "function": {"name": name}} for name in ("ring", "open_door")]
    plain = small.generate(asked(text="Ring?"), tools=tools[:1], focus=True, **SHORT)
    seen = small.generate(asked(FILE, text="Ring?"), tools=tools[:1], focus=True, **SHORT)
    assert seen.usage.prompt_tokens == plain.usage.prompt_tokens + 122


@pytest.fixture(scope="module")
def smolvlm():
    with edge.load(SMOLVLM) as model:
        yield model


def test_smolvlm_is_near_to_transformers_on_a_photograph(smolvlm):
    from tools.bench.vision import chat_about, reference_logits, square

    messages = chat_about(image := square(Image.open(photograph())))
    tokens, [expected] = reference_logits([image])
    assert smolvlm.encode(messages) == tokens
    text = np.array(tokens) != smolvlm.tokenize("<image>", special=True)[0]
    assert mean_kl(expected[text], smolvlm.logits(messages)[text]) < 0.01
    assert "moon" in smolvlm.generate(asked(photograph(), text="What is the headline?")).text.lower()


def test_smolvlm_gives_each_variant_of_a_file_the_clean_pictures_answer(smolvlm):
    def answer(file, text, choices):
        return smolvlm.generate(asked(file, text=text), choices=choices).text

    colours = ["Red", "Green", "Blue"]
    assert answer(saved(disc("green")), "What colour is the circle?", colours) == "Green"
    for name in (
        "CMYK",
        "alpha",
    ):  # tests/formats/test_images.py has the pixels of all, and `make vision` these
        assert answer(colour_variants(disc("green"))[name], "What colour is the circle?", colours) == "Green"
