import pytest

from edge.errors import ModelError, SettingsError
from edge.store.hub_names import Choice, HubName, choose, gguf_models, name_of, other_quants, parse_name

GGUFS = [
    "README.md",
    "config.json",
    "Qwen3-BF16.gguf",
    "Qwen3-Q2_K.gguf",
    "Qwen3-Q2_K_L.gguf",
    "Qwen3-Q4_0.gguf",
    "Qwen3-Q4_0_4_4.gguf",
    "Qwen3-IQ4_XS.gguf",
    "Qwen3-Q4_K_M.gguf",
    "Qwen3-UD-Q4_K_M.gguf",
    "Qwen3-UD-Q5_K_XL.gguf",
    "Q8_0/Qwen3-Q8_0-00002-of-00002.gguf",
    "Q8_0/Qwen3-Q8_0-00001-of-00002.gguf",
    "Q6_K/Qwen3.gguf",
    "mmproj-F16.gguf",
    "Qwen3-mmproj-Q8_0.gguf",
    "mtp-Qwen3-Q4_0.gguf",
    "imatrix-Q4_0.gguf",
]
FOLDER = ["config.json", "model.safetensors"]


def pick(tag, files, quant=None):
    return choose(parse_name(f"a/b:{tag}" if tag else "a/b"), quant, files)


@pytest.mark.parametrize(
    ("tag", "file"),
    [
        (None, "Qwen3-Q4_K_M.gguf"),
        ("latest", "Qwen3-Q4_K_M.gguf"),
        ("q4_k_m", "Qwen3-Q4_K_M.gguf"),
        ("ud-q4_k_m", "Qwen3-UD-Q4_K_M.gguf"),
        ("Q5_K_XL", "Qwen3-UD-Q5_K_XL.gguf"),
        ("Q2_K", "Qwen3-Q2_K.gguf"),
        ("Q4_0", "Qwen3-Q4_0.gguf"),
        ("Q8_0", "Q8_0/Qwen3-Q8_0-00001-of-00002.gguf"),
        ("Q6_K", "Q6_K/Qwen3.gguf"),
        ("qwen3-q2_k_l.GGUF", "Qwen3-Q2_K_L.gguf"),
        ("Qwen3.gguf", "Q6_K/Qwen3.gguf"),
    ],
)
def test_a_tag_picks_its_file(tag, file):
    assert pick(tag, GGUFS) == Choice(file, None)


@pytest.mark.parametrize("tag", ["Q4_K", "F16", "Q4_XS", "Q4", "other.gguf"])
def test_a_part_of_a_tag_picks_nothing(tag):
    with pytest.raises(ModelError, match=f"has no {tag}; .*: Q6_K, Q8_0, BF16, IQ4_XS, .*UD-Q5_K_XL$"):
        pick(tag, GGUFS)


@pytest.mark.parametrize(
    ("tag", "files", "file"),
    [
        ("F16", ["m-fp16.gguf", "m-bf16.gguf"], "m-fp16.gguf"),
        ("Q4_K_S", ["m.i1-Q4_K_S.gguf", "m.Q4_K_M.gguf"], "m.i1-Q4_K_S.gguf"),
        ("Q4_0", ["m_q4_0.gguf"], "m_q4_0.gguf"),
        ("Q4_0", ["m-bf16-q4_0.gguf", "m-q4_0-q8_0.gguf"], "m-bf16-q4_0.gguf"),
        ("Q4_0", ["m-q4_0-00001-of-00001.gguf", "m-q4_0.gguf"], "m-q4_0.gguf"),
        (None, ["m-Q4_0.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        (None, ["m.gguf", "mmproj.gguf"], "m.gguf"),
        ("rwkv-Q5_1.bin", ["rwkv-Q5_1.bin"], "rwkv-Q5_1.bin"),
    ],
)
def test_other_publishers_habits(tag, files, file):
    assert pick(tag, files).file == file


def test_several_matches_are_listed():
    with pytest.raises(ModelError, match=r"several files for Q4_0.*1B-Q4_0\.gguf, 3B-Q4_0\.gguf"):
        pick("Q4_0", ["1B-Q4_0.gguf", "3B-Q4_0.gguf"])
    with pytest.raises(ModelError, match=r"no GGUF file of Q4_K_M or Q8_0.*: Q2_K, Q4_0, m\.bin$"):
        pick(None, ["m-Q4_0.gguf", "m-Q2_K.gguf", "m.bin", "pytorch_model.bin"])


def test_tags_and_the_keyword():
    assert (
        pick("q4_0", FOLDER) == pick(None, FOLDER, "q4_0") == pick("Q4_0", FOLDER, "q4_0") == (None, "Q4_0")
    )
    assert pick(None, GGUFS, "iq4_xs") == ("Qwen3-IQ4_XS.gguf", None)
    assert pick("BF16", GGUFS, "Q5_0") == pick("BF16:Q5_0", GGUFS) == ("Qwen3-BF16.gguf", "Q5_0")
    for files in (FOLDER, GGUFS):
        with pytest.raises(SettingsError, match="asks for Q4_0, but quant is Q8_0"):
            pick("Q4_0", files, "Q8_0")


def test_every_choice_has_a_name_that_picks_it():
    files = [*GGUFS, *FOLDER, "Other-Q2_K.gguf"]
    choices = [Choice(file, None) for file in gguf_models(files)]
    choices += [Choice(None, quant) for quant in (None, "Q4_0", "Q5_1")] + [Choice("Qwen3-BF16.gguf", "Q4_1")]
    assert [choose(parse_name(name_of("a/b", choice, files)), None, files) for choice in choices] == choices


def test_another_model_is_not_another_quantisation():
    assert other_quants("1B-Q8_0.gguf", ["1B-Q8_0.gguf", "1B-Q4_0.gguf", "3B-Q4_0.gguf"]) == ["1B-Q4_0.gguf"]


@pytest.mark.parametrize("host", ["", "hf.co/", "huggingface.co/", "https://huggingface.co/"])
def test_the_host_may_come_first(host):
    assert parse_name(f"{host}a/b:Q4_0") == HubName("a/b", "Q4_0")
