"""Three encoders with real weights, beside transformers."""

import json
import random
import shutil
from pydoc_data.topics import topics

import numpy as np
import pytest
from tokenizers import Tokenizer

import edge
from edge.bench.timing import phase_of
from edge.board.gpus import APIS
from edge.cli.main import main
from edge.engines.text_encoder import runs_of, whole_sequences
from edge.store.hub import hub_folder
from tests.native.builds import ARM_CPUS, emulated
from tests.small_models import assert_same_bits
from tools.fixtures import llamacpp
from tools.fixtures.real_models import CROSS_ENCODER, E5, MINILM
from tools.fixtures.replay import replay_runs

TEXTS = [
    "The kettle is in the kitchen.",
    "",
    "Ça va? 你好 🙂 UNUSUALLY-long-hyphenated",
    topics["execmodel"][:900],
    "How many people live in Berlin?",
    "Berlin has 3,520,031 registered inhabitants.",
]


def their_outputs(kind, folder, *texts, **options):
    import torch
    import transformers

    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        *texts, padding=True, return_tensors="pt", **options
    )
    with torch.no_grad():
        return getattr(transformers, kind).from_pretrained(folder).float()(**batch), batch["attention_mask"]


def their_means(folder, texts, **options):
    outputs, mask = their_outputs("AutoModel", folder, texts, **options)
    return ((outputs.last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).numpy()


def cosines(ours, theirs):
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


@pytest.fixture(scope="module")
def minilm():
    with edge.load(MINILM, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def cross_encoder():
    with edge.load(CROSS_ENCODER, threads=1) as model:
        yield model


@pytest.mark.parametrize("name", [MINILM, E5])
def test_embeddings_match_transformers(name):
    expected = their_means(hub_folder(name), TEXTS)
    for quant, least in (("F32", 0.9999), ("Q8_0", 0.998)):
        with edge.load(name, quant=quant, threads=1) as model:
            vectors = model.embed(TEXTS)
        assert vectors.dtype == np.float32
        assert cosines(vectors, expected).min() > least
        assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
        assert list((vectors @ vectors[4]).argsort()) == list(cosines(expected, expected[4:5]).argsort())


def test_a_gguf_file_gives_the_folders_vectors(minilm):
    with edge.load(llamacpp.gguf_file(MINILM, "BF16"), threads=1) as model:
        assert [model.tokenize(text) for text in TEXTS] == [minilm.tokenize(text) for text in TEXTS]
        assert cosines(model.embed(TEXTS), minilm.embed(TEXTS)).min() > 0.998


def test_scores_match_transformers(cross_encoder):
    query, documents = TEXTS[4], [text for text in TEXTS if text] + [topics["types"][:4000]]
    pairs = [query] * len(documents), documents
    outputs, _ = their_outputs(
        "AutoModelForSequenceClassification", hub_folder(CROSS_ENCODER), *pairs, truncation=True
    )
    expected, scores = outputs.logits.numpy()[:, 0], cross_encoder.rerank(query, documents, truncate=True)
    assert np.abs(scores - expected).max() < 0.15
    assert list(scores.argsort()[-2:]) == list(expected.argsort()[-2:])
    with edge.load(CROSS_ENCODER, quant="F32", threads=1) as model:  # at Q8_0, near ties may change places
        assert list(model.rerank(query, documents, truncate=True).argsort()) == list(expected.argsort())


def test_a_vector_has_the_same_bits_alone_in_any_batch_and_on_any_instruction_set(minilm):
    texts = TEXTS * 4
    expected = minilm.embed(texts)
    assert_same_bits(np.vstack([minilm.embed([text]) for text in TEXTS]), expected[: len(TEXTS)])
    assert_same_bits(minilm.embed(texts[::-1])[::-1], expected)
    for isa in edge.isas():
        count = 2 if isa == "scalar" else len(TEXTS)
        with edge.load(MINILM, isa=isa, threads=3) as model:
            assert_same_bits(model.embed(TEXTS[:count]), expected[:count])


@pytest.mark.parametrize("cpu", ARM_CPUS)
def test_hidden_states_have_the_same_bits_under_qemu(minilm, cpu):
    runs = runs_of(minilm.engine, minilm.require_encoder().embedding(TEXTS[:2] + TEXTS[4:5]).texts)
    expected = whole_sequences(minilm.engine, runs, phase_of(minilm, "prefill"))
    assert_same_bits(
        replay_runs(emulated(cpu, "edge-replay"), minilm.engine, ARM_CPUS[cpu][-1], runs), expected
    )


@pytest.mark.parametrize("api", APIS)
def test_a_vector_has_the_same_bits_on_a_gpu(minilm, api):
    with edge.load(MINILM, threads=1, gpu=api) as model:
        assert_same_bits(model.embed(TEXTS[:3]), minilm.embed(TEXTS[:3]))
        assert model.settings["prefill"]["gpu_layers"] == 6


def test_the_models_own_files_decide(minilm, tmp_path):
    folder = shutil.copytree(hub_folder(MINILM), tmp_path / "model")
    prompts = {"prompts": {"query": "q: ", "document": "d: "}, "default_prompt_name": "document"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    assert minilm.context == 256
    with edge.load(folder, threads=1) as model:
        assert_same_bits(model.embed(["x"]), minilm.embed(["d: x"]))
        assert_same_bits(model.embed(["x"], prefix="query"), minilm.embed(["q: x"]))
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    with edge.load(folder, threads=1) as model:
        outputs, _ = their_outputs("AutoModel", folder, ["d: x"])
        assert cosines(model.embed(["x"]), outputs.last_hidden_state[:, 0].numpy()) > 0.998
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    with pytest.raises(edge.UnsupportedError, match="can't pool by max_tokens"):
        edge.load(folder)


def test_fewer_dimensions_and_long_texts(minilm, caplog):
    [short], [whole] = minilm.embed(TEXTS[:1], dimensions=64), minilm.embed(TEXTS[:1])
    assert np.allclose(short, whole[:64] / np.linalg.norm(whole[:64]))
    long = [topics["types"]]
    expected = their_means(hub_folder(MINILM), long, truncation=True, max_length=256)
    assert cosines(minilm.embed(long, truncate=True), expected) > 0.998
    assert "1 of 1 texts were cut to 256 tokens" in caplog.text
    assert minilm.embed([]).shape == (0, 384)


def test_plain_ascii_gets_the_librarys_own_tokens(minilm):
    library, choose = Tokenizer.from_file(str(hub_folder(MINILM) / "tokenizer.json")), random.Random(0)
    library.no_padding(), library.no_truncation()
    pieces = [*map(chr, range(128)), *" \n" * 20, *topics["types"].split()[:200], "a" * 100, "##s"]
    for _ in range(2000):
        text = "".join(choose.choices(pieces, k=choose.randrange(12)))
        assert minilm.tokenize(text) == library.encode(text, add_special_tokens=False).ids, text


def test_a_control_tokens_spelling_stays_text(minilm):
    assert_same_bits(minilm.embed(["a [SEP] b"]), minilm.embed(["a [ sep ] b"]))


def test_wrong_requests_are_named(minilm, cross_encoder, model):
    wrong = {
        r"texts\[1\] has 302 tokens, but .* takes 256": lambda: minilm.embed(["a", "a " * 300]),
        r"texts\[0\] has over 8192 characters": lambda: minilm.embed(["a " * 10**7]),
        "must be a list of strings": lambda: minilm.embed("one"),
        r"texts\[0\] must be a string": lambda: minilm.embed([1]),
        "from 1 to 384": lambda: minilm.embed(["a"], dimensions=385),
        "names no prefix 'query'": lambda: minilm.embed(["a"], prefix="query"),
        "use a cross-encoder": lambda: minilm.rerank("a", ["b"]),
        "makes no embeddings": lambda: cross_encoder.embed(["a"]),
        "can't chat": lambda: minilm.generate("a"),
        "has no logits": lambda: minilm.logits([1]),
        "generates text": lambda: model.embed(["a"]),
    }
    for cause, ask in wrong.items():
        with pytest.raises(edge.RequestError, match=cause):
            ask()


def test_the_command(minilm, cross_encoder, capsys):
    assert main(["embed", MINILM, *TEXTS[:2]]) == main(["embed", CROSS_ENCODER, "b", "--query", "a"]) == 0
    printed = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert printed == [*minilm.embed(TEXTS[:2]).tolist(), *cross_encoder.rerank("a", ["b"]).tolist()]
