"""Splits text into words, and finds the word that a misspelt or misheard one stands for."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from itertools import product

# A number, a Chinese or Japanese character, a word, or a mark that means something.
_WORD = re.compile(r"\d+(?:[.,:]\d+)?|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+|[%°?!.,;&]")
_UNACCENTED = str.maketrans({"ł": "l", "ø": "o", "'": None, "’": None, "。": ".", "、": ","})
_ELISION = re.compile(r"\b(l|d|n|qu|s|dell|nell|all|sull)['’](?=\w)")  # French and Italian: l'entrée
_SOUNDS = [
    (re.compile(spelling), sound)
    for spelling, sound in {
        "ph": "f",
        "igh": "i",
        "^kn": "n",
        "^wh": "w",
        "tch": "ch",
        "c(?=[eiy])|z": "s",
        "ck|c(?!h)": "k",
        "dg": "g",
        "a[iy]|ei": "a",
        "e[ae]|y$": "i",
        r"(.)\1": r"\1",
        "(?<=...)e$": "",
    }.items()
]
_LINKS = ("", "s", "n", "en")  # between the parts of a German or Dutch compound


def words_of(text: str) -> list[str]:
    """In lower case, without accents or apostrophes."""
    text = _ELISION.sub(r"\1 ", unicodedata.normalize("NFKD", text.casefold())).translate(_UNACCENTED)
    return _WORD.findall("".join(each for each in text if not unicodedata.combining(each)))


def singular(word: str) -> str:
    return re.sub(r"(?<=[cs]h)es$|(?<=..[^s])s$", "", word)


@lru_cache(maxsize=8192)
def sound_of(word: str) -> str:
    """A rough English pronunciation, in which "lite" and "light" are equal."""
    for spelling, sound in _SOUNDS:
        word = spelling.sub(sound, word)
    return word


def compound(word: str, known: Collection[str]) -> list[str] | None:
    """The two known words that it is made of, if there are such."""
    for cut, link in product(range(3, len(word) - 2), _LINKS):
        first, second = word[:cut], word[cut + len(link) :]
        if word.startswith(link, cut) and first in known and len(second) > 2 and singular(second) in known:
            return [first, second]
    return None


def corrected(word: str, known: Collection[str]) -> list[str]:
    """The known word or words that `word` was meant to be, or else itself. Earlier ones win a tie."""
    if len(word) < 3 or not word.isalpha():
        return [word]
    if parts := compound(word, known):
        return parts
    stem = singular(word)
    near = [other for other in known if len(other) > 2 and abs(len(other) - len(stem)) <= 3]
    mistakes = {other: _mistakes(stem, other) for other in near if sound_of(other)[0] == sound_of(stem)[0]}
    best = min(mistakes, key=mistakes.__getitem__, default=None)
    if best is None or mistakes[best] > (0 if len(stem) < 4 else 1 if len(stem) < 8 else 2):
        return [word]
    return [best if stem == word or best.endswith("s") else best + "s"]


def _mistakes(word: str, other: str) -> int:
    """In its spelling or its sound, whichever has fewer. Two swapped letters don't count."""
    sound, others_sound = sound_of(word), sound_of(other)
    if sound == others_sound or (sorted(word) == sorted(other) and _distance(word, other) == 1):
        return 0
    typed = _distance(word, other)
    return min(typed, _distance(sound, others_sound)) if len(sound) > 4 else typed  # short ones are all alike


def _distance(first: str, second: str) -> int:
    """The fewest letters to add, drop, change or swap with a neighbour."""
    rows = [list(range(len(second) + 1))]
    for i, ours in enumerate(first, 1):
        row = [i]
        for j, theirs in enumerate(second, 1):
            row.append(min(row[-1] + 1, rows[-1][j] + 1, rows[-1][j - 1] + (ours != theirs)))
            if i > 1 and j > 1 and ours == second[j - 2] and theirs == first[i - 2]:
                row[-1] = min(row[-1], rows[-2][j - 2] + 1)
        rows.append(row)
    return rows[-1][-1]
