"""Separates a model's reasoning from its answer, as the text of a chat's reply arrives."""

from dataclasses import dataclass, replace
from typing import Literal

from edge.text.chat.stop_strings import StopFilter
from edge.text.tokenizers.tokenizer import Tokenizer

Part = Literal["undecided", "reasoning", "answer"]


@dataclass(frozen=True)
class Markers:
    """What a family writes around its reasoning: control tokens, added tokens or plain text."""

    opening: str
    closing: str
    label: str = ""  # follows the opening
    answer_opening: str = ""  # around an answer that follows reasoning
    answer_closing: str = ""
    in_template: bool = True  # False if only the vocabulary has them: the model may be unable to reason


# `markers_of` takes the first row that fits the model.
MARKERS = (
    Markers("<think>", "</think>", answer_opening="<response>", answer_closing="</response>"),  # Granite 3.3
    Markers("<think>", "</think>"),
    Markers("[THINK]", "[/THINK]"),  # Mistral
    Markers("<|channel>", "<channel|>", label="thought"),  # Gemma 4
)


@dataclass(frozen=True)
class ReplyStart:
    """Whether a reply starts in its reasoning or its answer. A model that doesn't reason has no markers."""

    markers: Markers | None = None
    part: Part = "undecided"
    owed: str = ""  # the end of a marker that the prompt left for the model to write
    call: str = ""  # the opening of a tool call, if that also ends the reasoning
    spaced: bool = False  # the prompt ends like "Assistant:", so a space comes before the answer
    continued: str = ""  # the text that `part` has so far, if the reply goes on from a message


def markers_of(tokenizer: Tokenizer) -> Markers | None:
    """The markers that the model's template mentions, or else whose closing is a token of its vocabulary."""
    template = tokenizer.spec.template or ""
    for markers in MARKERS:
        if markers.closing in template and markers.answer_closing in template:
            return markers
    for markers in MARKERS:
        spelled = map(tokenizer.token_bytes, tokenizer.encode(markers.closing, special=True))
        if not markers.answer_closing and markers.closing.encode() in spelled:
            return replace(markers, in_template=False)
    return None


def reply_start(prompt: str, markers: Markers | None) -> ReplyStart:
    """A template may end the prompt with an opening or closing marker. RWKV's may omit its last character."""
    if markers is None:
        return ReplyStart(spaced=prompt.endswith(":"))
    prompt = prompt.rstrip()
    ends: dict[Part, str] = {"answer": markers.closing, "reasoning": markers.opening + markers.label}
    for part, marker in ends.items():
        if prompt.endswith(marker):
            return ReplyStart(markers, part)
        if prompt.endswith(marker[:-1]):
            return ReplyStart(markers, part, owed=marker[-1])
    return ReplyStart(markers)


class LeftStrip:
    """Strips white space from the start of streamed text, and also `word` if the text starts with it."""

    def __init__(self, word: str = "") -> None:
        self.found = False
        self._word = word
        self._held = ""
        self._over = False

    def push(self, text: str, last: bool) -> str:
        if self._over:
            return text
        text, self._held = (self._held + text).lstrip(), ""
        if self._word and text.startswith(self._word):
            text, self._word, self.found = text.removeprefix(self._word).lstrip(), "", True
        elif self._word.startswith(text) and not last:
            text, self._held = "", text
        self._over = bool(text)
        return text


class ReasoningSplitter:
    """Only a block that starts the reply is reasoning. Markers and the space around them are dropped."""

    def __init__(self, markers: Markers, start: ReplyStart) -> None:
        self._markers = markers
        self._part = start.part
        self._strip = LeftStrip(start.owed)
        self._strip.push(start.continued, last=False)  # white space that follows it is kept
        self._held = ""
        self._reasoning_end = StopFilter([markers.closing, start.call] if start.call else [markers.closing])
        self._answer_end = StopFilter([markers.answer_closing])

    @property
    def stopped(self) -> bool:
        return self._answer_end.stopped

    def awaits(self, marker: str) -> bool:
        """Whether `marker`, coming now, would open or close the reasoning."""
        if self._part == "undecided":
            return marker == self._markers.opening and not self._held.strip()
        return self._part == "reasoning" and marker == self._markers.closing

    def push(self, text: str, last: bool) -> tuple[str, str]:
        """The reasoning and the answer that are now certain."""
        markers, reasoning = self._markers, ""
        if self._part == "undecided":
            self._held += text
            start = self._held.lstrip()
            if not start.startswith(markers.opening):
                if markers.opening.startswith(start) and not last:
                    return "", ""
                self._part, self._strip = "answer", LeftStrip()
                self._strip.push(self._held, last)  # moves it past the start, so that it strips no later text
                return "", self._held
            text, self._held = start.removeprefix(markers.opening), ""
            self._part, self._strip = "reasoning", LeftStrip(markers.label)
        if self._part == "reasoning":
            end = self._reasoning_end
            text = end.push(text, last)
            text = self._held + self._strip.push(text, last or end.stopped)
            reasoning = text.rstrip()
            self._held = text[len(reasoning) :]
            if not end.stopped:
                return reasoning, ""
            text = end.rest if end.match == markers.closing else end.match + end.rest
            self._part, self._strip = "answer", LeftStrip(markers.answer_opening)
        text = self._strip.push(text, last)
        if markers.answer_closing and self._strip.found:
            text = self._answer_end.push(text, last)
        return reasoning, text
