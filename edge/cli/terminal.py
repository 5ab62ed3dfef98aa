"""What `run` and `ask` share: the prompt's flags, and showing a reply as it is made."""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from edge.errors import RequestError
from edge.protocol.images import image_part, url_of
from edge.protocol.reply import Piece

FIRST_PROGRESS = 1.0  # seconds of prefill before progress is shown


def add_prompt_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--system", metavar="TEXT", help="the system prompt")
    group.add_argument("--raw", action="store_true", help="continue the text as it is, with no chat template")
    parser.add_argument("--image", action="append", metavar="FILE", help="show the model this; repeat it")
    parser.add_argument("--detail", choices=("low", "high"), help="how closely it looks (default: low)")
    add_reasoning_option(parser)
    parser.add_argument("--conversation", metavar="NAME", help="go on with this conversation, or start it")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--schema", metavar="JSON", help="answer in JSON that fits this JSON Schema")
    form.add_argument("--regex", metavar="PATTERN", help="answer with a text that matches")
    form.add_argument("--choice", action="append", metavar="TEXT", help="answer with one of these; repeat it")


def prompt_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `stream`."""
    try:
        schema = None if args.schema is None else json.loads(decoded(args.schema, "--schema"))
    except (ValueError, RecursionError) as error:
        raise RequestError(f"--schema is not valid JSON: {error}") from None
    form = {"schema": schema, "regex": args.regex, "choices": args.choice}
    return form | {"reasoning": args.reasoning, "conversation": args.conversation}


def add_reasoning_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reasoning",
        action=argparse.BooleanOptionalAction,
        help="whether the model reasons before it answers, where it has the choice (default: its own)",
    )


def decoded(text: str, what: str) -> str:
    """Check that text from a flag or stdin is UTF-8, and drop its BOM. Bad bytes arrive as surrogates."""
    try:
        return text.encode(errors="surrogateescape").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RequestError(f"{what} is not UTF-8, from byte {error.start}; convert it with iconv") from None


def message_text(text: str, what: str) -> str:
    """With LF line ends. A final CR, which `$(cat FILE)` leaves from a Windows file, is dropped."""
    return re.sub(r"\r\n?", "\n", decoded(text, what).removesuffix("\r"))


def system_from(args: argparse.Namespace) -> str:
    return message_text(args.system or "", "the system prompt")


def prompt_from(text: str, args: argparse.Namespace) -> str | list[dict[str, Any]]:
    from edge.daemon.requests import conversation

    if args.raw:
        if args.image:
            raise RequestError("--image needs a chat, so it can't go with --raw")
        return decoded(text, "the prompt")
    text = message_text(text, "the prompt")
    if not text.strip():
        raise RequestError("the prompt is empty")
    *system, _ = conversation(text, system_from(args))
    return [*system, user_message(text, image_parts(args))]


def image_parts(args: argparse.Namespace) -> list[dict[str, Any]]:
    return [image_part(url_of(path, "--image"), args.detail) for path in args.image or ()]


def user_message(text: str, images: list[dict[str, Any]]) -> dict[str, Any]:
    """The images come first, so that the prefix cache serves another question about them."""
    return {"role": "user", "content": [*images, {"type": "text", "text": text}] if images else text}


def prefill_progress() -> Callable[[int, int], None]:
    """A `progress` callback for `stream`, which stays silent unless the prefill is slow."""
    due, line = time.monotonic() + FIRST_PROGRESS, None

    def report(done: int, total: int) -> None:
        nonlocal line
        if line or (done < total and time.monotonic() >= due):
            from edge.util.progress import StatusLine  # tqdm is slow to import

            line = line or StatusLine()
            line.show(f"Reading the prompt: {done} of {total} tokens", last=done == total)

    return report


def show(pieces: Iterable[Piece]) -> str:
    """Write the answer to stdout, and return it. Reasoning, warnings and speed go to stderr."""
    text = ""
    reasoning = False  # True while reasoning is being printed, until the answer starts
    start = time.perf_counter()
    arrivals: list[tuple[float, int]] = []  # seconds since the start, and how many tokens came then
    try:
        for piece in pieces:
            if piece.tokens:
                arrivals.append((time.perf_counter() - start, len(piece.tokens)))
            if piece.reasoning:
                heading = "" if reasoning else "[reasoning]\n"
                print(heading + piece.reasoning, end="", file=sys.stderr, flush=True)
                reasoning = True
            if reasoning and piece.text:
                print("\n[answer]", file=sys.stderr)
                reasoning = False
            text += piece.text
            print(piece.text, end="", flush=True)
    finally:
        if reasoning:
            print(file=sys.stderr)
        if text:
            print(flush=True)
    for warning in piece.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(_summary(arrivals, piece), file=sys.stderr)
    return text


def _summary(arrivals: list[tuple[float, int]], last: Piece) -> str:
    assert last.usage is not None
    parts = [f"{last.usage.prompt_tokens} tokens in", f"{last.usage.completion_tokens} out"]
    if last.usage.cached_tokens:
        parts[0] += f" ({last.usage.cached_tokens} cached)"
    if arrivals:
        (first, count), (end, _) = arrivals[0], arrivals[-1]
        # The first piece has waited for the prefill, so it only counts when there is no other.
        speed = sum(n for _, n in arrivals[1:]) / (end - first) if end > first else count / first
        parts += [f"first after {first:.2f} s", f"{speed:.1f} tokens/s"]
    parts.append(f"{last.engine} engine")
    if last.dropped_messages:
        parts.append(f"the oldest {last.dropped_messages} messages left out")
    if last.finish_reason == "length":
        parts.append("cut off at the token limit")
    elif last.finish_reason == "cancelled":
        parts.append("cancelled")
    return f"[{', '.join(parts)}]"
