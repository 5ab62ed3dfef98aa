"""What the words of a spoken command mean. The lists are in languages/, where en.toml explains them."""

import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files

from edge.text.focus.spelling import compound, corrected, singular, words_of

Phrase = tuple[str, ...]

_LONGEST_PHRASE = 6  # words
_NUMBER = re.compile(r"\d{1,6}([.,]\d+)?")
_MARKS = {"?": "end", "!": "end", ".": "end", ";": "end", ",": "comma", "&": "and"}
_NOT_IN_NAMES = ("article", "in", "to", "and", "comma", "end")
_IS = re.compile(r"['’]s(?= (on|off|open|closed|shut|locked|unlocked)\b)")  # "the door's open"


@dataclass(frozen=True)
class Word:
    """A word or a phrase, with what its language's lists say of it."""

    text: str
    role: str = ""
    action: str = ""
    noun: str = ""  # synonyms and translations have the same one
    unit: str = ""
    colour: str = ""
    number: float | None = None
    seconds: float = 0  # if it is a length of time
    last_unit: int = 0  # the seconds in the unit that this ends with
    plural: bool = False
    thing: bool = False  # known only so that it isn't taken for a slip

    @property
    def unknown(self) -> bool:
        known = self.role or self.action or self.noun or self.unit or self.colour or self.seconds
        return not known and self.number is None

    @property
    def term(self) -> str:
        """What it is compared by, as a part of a name."""
        return self.noun or (singular(self.text) if self.number is None else f"{self.number:g}")


class Lexicon:
    """One language's words, and the nouns of all languages, since a home's names may be in any."""

    def __init__(self, language: str) -> None:
        self.replies: dict[str, str] = _tables(language)["reply"]
        self._own = _entries(language)
        self._entries = {
            phrase: Word(word.text, noun=word.noun, plural=word.plural)
            for other in reversed(_languages())
            for phrase, word in _entries(other).items()
            if word.noun and not word.action and not word.colour
        } | self._own
        self._words = dict.fromkeys(word for phrase in self._own for word in phrase)
        self._home_words = lru_cache(maxsize=4)(self._find_home_words)  # the home is the same every time

    def count(self, words: Sequence[str]) -> int:
        """How well the words fit this language. Nouns count less, since names are often foreign."""
        found = (self._own.get((word,)) or self._inflected(word, self._own) for word in words)
        return sum(word in self._words for word in words) + 2 * sum(
            bool(w and (w.role or w.action)) for w in found
        )

    def name(self, text: str) -> list[Word]:
        """The words that tell a device or an area from others."""
        words = self._read([word for each in words_of(text) for word in self._compound(each)], as_name=True)
        return [word for word in words if word.role not in _NOT_IN_NAMES]

    def sentence(self, text: str, names: tuple[Phrase, ...]) -> list[Word]:
        """`names` are the home's. Their words are known words, and within a whole name they are all nouns."""
        of_home, whole = self._home_words(names)
        known = of_home | self._words
        words: list[str] = []
        for each in _rejoined(words_of(_IS.sub(" is", text) + "."), known):
            before = self._find(tuple(words[-1:])) if words else None
            words += self._spelt(each, known, is_name=bool(before and before.role == "article"))

        result: list[Word] = []
        stems, start, at = tuple(map(singular, words)), 0, 0
        while at < len(words):
            size = next((n for n in range(min(8, len(words) - at), 1, -1) if stems[at : at + n] in whole), 0)
            if size:
                named = self.name(" ".join(words[at : at + size]))
                result += self._read(words[start:at])
                result += [Word(each.text, noun=each.term, plural=each.plural) for each in named]
                start = at + size
            at += size or 1
        result += self._read(words[start:])
        return [replace(w, noun=w.term) if w.unknown and w.term in of_home else w for w in result]

    def _find_home_words(self, names: tuple[Phrase, ...]) -> tuple[dict[str, None], set[Phrase]]:
        """The names' words, in order, and the names of several words."""
        split = [tuple(singular(part) for word in name for part in self._compound(word)) for name in names]
        # A name such as "All Off" would capture ordinary commands.
        whole = {
            name for name in split if len(name) > 1 and any(w.noun or w.unknown for w in self._read(name))
        }
        return dict.fromkeys(word for name in split for word in name), whole

    def _spelt(self, word: str, known: Collection[str], is_name: bool) -> list[str]:
        """A correction must not hide a noun ("wish" to "with"), or invent one ("dinner" to "dimmer")."""
        if word in known or singular(word) in known or self._find((word,)):
            return [word]
        meant = corrected(word, known)
        found = self._find(tuple(meant))
        if not found or sorted(word) == sorted(meant[0]):
            return meant
        hides = not (found.noun or found.thing) and (is_name or len(word) < 5)
        return [word] if hides or (found.noun and found.action and found.role != "noun_too") else meant

    def _compound(self, word: str) -> list[str]:
        return [word] if self._find((word,)) else compound(word, self._words) or [word]

    def _read(self, words: Sequence[str], as_name: bool = False) -> Iterator[Word]:
        """The longest phrase wins. In a name, only a noun may have several words."""
        at = 0
        while at < len(words):
            for size in range(min(_LONGEST_PHRASE, len(words) - at), 0, -1):
                word = self._find(tuple(words[at : at + size]))
                if word and as_name and (word.action or word.colour) and word.role != "noun_too":
                    word = None
                if word and not (as_name and size > 1 and not word.noun):
                    break
            text = words[at]
            if _NUMBER.fullmatch(text) and not word:
                word = Word(text, number=float(text.replace(",", ".")))
            yield word or Word(
                text, _MARKS.get(text, "later" if ":" in text else ""), plural=singular(text) != text
            )
            at += size

    def _find(self, phrase: Phrase) -> Word | None:
        if word := self._entries.get(phrase):
            return word
        if (word := self._entries.get((*phrase[:-1], singular(phrase[-1])))) and (word.noun or word.unit):
            return replace(word, plural=True)
        return self._inflected(phrase[0], self._own) if len(phrase) == 1 else None

    @staticmethod
    def _inflected(word: str, entries: dict[Phrase, Word]) -> Word | None:
        """The entry whose stem has up to four more letters here."""
        stems = (entries.get((f"{word[:size]}*",)) for size in range(len(word), max(2, len(word) - 5), -1))
        return next(filter(None, stems), None)


def lexicon_for(text: str) -> Lexicon:
    """That of the language which knows the most of its words. English wins a tie."""
    words = words_of(text)
    return max(map(_lexicon, _languages()), key=lambda lexicon: lexicon.count(words))


_lexicon = cache(Lexicon)


@cache
def _languages() -> list[str]:
    found = (file.name.removesuffix(".toml") for file in (files(__package__) / "languages").iterdir())
    return sorted(found, key=lambda language: (language != "en", language))


@cache
def _tables(language: str) -> dict[str, dict[str, str]]:
    return tomllib.loads((files(__package__) / "languages" / f"{language}.toml").read_text(encoding="utf-8"))


@cache
def _entries(language: str) -> dict[Phrase, Word]:
    lists = {field: meanings for field, meanings in _tables(language).items() if field != "reply"}
    entries: dict[Phrase, Word] = {}
    for field, meanings in lists.items():
        for meaning, listed in meanings.items():
            value = float(meaning) if field == "number" else True if meaning == "any" else meaning
            for text in map(str.strip, listed.split(",")):
                *first, last = words_of(text)
                phrase = (*first, last + "*" * text.endswith("*"))
                entries[phrase] = replace(entries.get(phrase, Word(text)), **{field: value})  # type: ignore[arg-type]
    return entries


def _rejoined(words: list[str], known: Collection[str]) -> list[str]:
    """Speech recognition splits words that it doesn't expect: "bed room", "un lock"."""
    result: list[str] = []
    for word in words:
        if result and word.isascii() and len(result[-1] + word) > 4 and singular(result[-1] + word) in known:
            result[-1] += word
        else:
            result.append(word)
    return result
