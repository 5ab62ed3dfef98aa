"""Answers a question from a folder of notes.

    python examples/notes.py FOLDER "Where is the spare key?" [--rerank] [--model MODEL]

It cuts the notes into passages, finds those whose embeddings are nearest to the question's, and gives them to
a chat model. The answer goes to stdout, and the names of its sources to stderr.
"""

import argparse
import codecs
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import edge

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SUFFIXES = (".md", ".markdown", ".txt", ".text", ".rst", ".org")
PASSAGE_TOKENS = 128
CANDIDATES = 12  # passages that the reranker reads
SOURCES = 3  # passages that the chat model reads


class Passage(NamedTuple):
    source: str
    text: str  # it starts with the note's title, which often says what the rest is about


def read_note(path: Path) -> str:
    """Notepad may write UTF-16, a BOM or Windows-1252, and macOS an accent apart from its letter."""
    data = path.read_bytes()
    try:
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeDecodeError:
        text = data.decode("cp1252")
        print(f"{path} is not Unicode, so it is read as Windows-1252", file=sys.stderr)
    if "\0" in text:
        raise ValueError("it is not text")
    return unicodedata.normalize("NFC", "\n".join(line.rstrip() for line in text.splitlines()))


def cut(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Halve a text until its parts fit: between paragraphs if it can, or else lines, sentences or words."""
    if not (text := text.strip()):
        return
    if fits(text):
        yield text
        return
    middle = len(text) // 2
    gaps = ([gap.end() for gap in re.finditer(kind, text)] for kind in (r"\n\n", r"\n", r"[.!?] ", r" "))
    at = min(next(filter(None, gaps), [middle]), key=lambda place: abs(place - middle))
    yield from cut(text[:at], fits)
    yield from cut(text[at:], fits)


def passages_in(folder: Path, fits: Callable[[str], bool]) -> Iterator[Passage]:
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in name.parts)  # such as .git, .trash and ._note.md
        if hidden or path.suffix.lower() not in SUFFIXES or not path.is_file():
            continue
        try:
            text = read_note(path)
        except (OSError, ValueError) as error:
            print(f"skipped {path}: {error}", file=sys.stderr)
            continue
        title = unicodedata.normalize("NFC", path.stem.encode(errors="replace").decode())
        yield from (Passage(str(name), f"{title}: {part}") for part in cut(text, fits))


def search(folder: Path, question: str, rerank: bool) -> list[Passage]:
    """The best passages, the best first. Only one model is in memory at a time."""
    with edge.load(EMBEDDER) as model:

        def fits(text: str) -> bool:
            return len(text) <= 8 * PASSAGE_TOKENS and len(model.tokenize(text)) <= PASSAGE_TOKENS

        if not (passages := list(passages_in(folder, fits))):
            sys.exit(f"error: {folder} has no notes; their names must end with {', '.join(SUFFIXES)}")
        scores = model.embed([each.text for each in passages], truncate=True) @ model.embed([question])[0]
    passages = [passages[at] for at in np.argsort(-scores, kind="stable")[:CANDIDATES]]
    if rerank:
        with edge.load(RERANKER) as model:
            scores = model.rerank(question, [each.text for each in passages], truncate=True)
        passages = [passages[at] for at in np.argsort(-np.asarray(scores), kind="stable")]
    return passages[:SOURCES]


def answer(question: str, passages: list[Passage], source: str | None) -> None:
    notes = "\n\n".join(each.text for each in reversed(passages))  # the best is next to the question
    prompt = f"Here are some of my notes.\n\n{notes}\n\nAnswer briefly from these notes. {question}"
    with edge.load(source) if source else edge.load() as model:
        for piece in model.stream([{"role": "user", "content": prompt}], max_tokens=200, reasoning=False):
            print(piece.text, end="", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question from a folder of notes.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--rerank", action="store_true", help="let a cross-encoder choose the passages")
    parser.add_argument("--model", help="the chat model; by default, Edge's own")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        sys.exit(f"error: {arguments.folder} is not a folder")
    try:
        passages = search(arguments.folder, arguments.question, arguments.rerank)
        answer(arguments.question, passages, arguments.model)
    except edge.EdgeError as error:
        sys.exit(f"error: {error}")
    print("from", ", ".join(dict.fromkeys(each.source for each in passages)), file=sys.stderr)


if __name__ == "__main__":
    main()
