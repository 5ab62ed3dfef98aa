"""Questions over a folder of notes, with real models."""

import sys
import unicodedata

import pytest

from examples.notes import cut, passages_in
from tests.daemon.parts import finished

NOTE = "Zoë's café\n\nIt opens at nine.\nIt costs 3 €."


def short(text):
    return len(text) <= 40


@pytest.mark.parametrize(
    "saved",
    [
        NOTE.replace("\n", "\r\n").encode("utf-8-sig"),
        NOTE.replace("\n", "  \r").encode() + b"\n\n",
        NOTE.encode("utf-16"),
        f"\ufeff{NOTE}".encode("utf-16-be"),
        NOTE.encode("cp1252"),
        unicodedata.normalize("NFD", NOTE).encode(),
    ],
    ids=["Notepad", "old Mac", "UTF-16", "big-endian", "ANSI", "decomposed"],
)
def test_a_note_as_editors_save_it(tmp_path, saved):
    (tmp_path / "Town.TXT").write_bytes(saved)
    texts = [passage.text for passage in passages_in(tmp_path, short)]
    assert texts == ["Town: Zoë's café", "Town: It opens at nine.\nIt costs 3 €."]


@pytest.mark.parametrize("text", ["word " * 500, "字" * 999, "a\n\n" + "One. Two. " * 99])
def test_cutting_loses_nothing(text):
    parts = list(cut(text, short))
    assert all(map(short, parts)) and "".join("".join(parts).split()) == "".join(text.split())


@pytest.mark.parametrize("flags", [[], ["--rerank"]], ids=["embed", "rerank"])
def test_a_question_is_answered_from_the_right_note(tmp_path, model_name, flags):
    files = {
        "house/keys.md": "The spare key is under the blue pot.".encode("utf-16"),
        "bins.txt": b"Bins go out on Tuesday.",
        "soup.md": b"Boil the lentils, and add salt. " * 50,
        "car.md": b"The tyres need 2.4 bar.",
        "empty.md": b"",
        "photo.txt": b"\x00\x01\x02",
        ".trash/keys.md": b"The spare key is under the mat.",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    (tmp_path / "gone.md").symlink_to("nowhere")
    question = "Where is the spare key?"
    done = finished(sys.executable, "examples/notes.py", tmp_path, question, "--model", model_name, *flags)
    assert done.returncode == 0 and "blue pot" in done.stdout, done
    assert "from house/keys.md" in done.stderr and "photo.txt: it is not text" in done.stderr
    assert ".trash" not in done.stderr
