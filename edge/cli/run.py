"""`edge run`: answer once, or chat in the terminal."""

import argparse
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Any

import edge
from edge.cli import terminal
from edge.cli.options import (
    MODEL_HELP,
    add_model_options,
    add_sampling_options,
    model_keywords,
    sampling_keywords,
)
from edge.cli.piped import question

if TYPE_CHECKING:
    from edge.runtime.model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help=f"{MODEL_HELP} (optional)")
    summary = "answer this, after any text piped in, and exit; - is all of stdin"
    parser.add_argument("words", nargs="*", metavar="TEXT", help=summary)
    parser.add_argument("--prompt", metavar="TEXT", help="answer this and exit, and leave stdin unread")
    terminal.add_prompt_options(parser)
    add_sampling_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from edge.config.schema import DEFAULT_MODEL

    if args.words and args.prompt is not None:
        args.refuse("give TEXT or --prompt, but not both")
    text = question(args.words) if args.words else args.prompt
    if args.raw and text is None:
        raise edge.SettingsError("--raw needs --prompt, the text to continue")
    options = sampling_keywords(args) | terminal.prompt_keywords(args)
    system = terminal.system_from(args)
    prompt = None if text is None else terminal.prompt_from(text, args)
    images = terminal.image_parts(args) if prompt is None else []
    with edge.load(DEFAULT_MODEL if args.model is None else args.model, **model_keywords(args)) as model:
        if prompt is None:
            _chat(model, system, images, options)
        else:
            _answer(model, prompt, options)
    return 0


def _answer(model: "Model", prompt: str | list[dict[str, Any]], options: dict[str, Any]) -> str:
    with closing(model.stream(prompt, progress=terminal.prefill_progress(), **options)) as pieces:
        return terminal.show(pieces)


def _chat(model: "Model", system: str, images: list[dict[str, Any]], options: dict[str, Any]) -> None:
    """Each line of stdin is one turn. The images go with the first."""
    sys.stdin.reconfigure(errors="surrogateescape", newline=None)  # type: ignore[union-attr]
    if sys.stdin.isatty():
        print(f"{model.name}: Ctrl-C drops a reply, and Ctrl-D leaves.", file=sys.stderr)
    opening = [{"role": "system", "content": system}] if system else []
    messages = opening
    for number, line in enumerate(iter(_read_line, ""), 1):
        try:
            text = terminal.decoded(line, f"line {number}").removesuffix("\n")
            if text.strip():
                asked = [*messages, terminal.user_message(text, images)]
                answer, images = _answer(model, asked, options), []
                if options["conversation"] is None:  # a named conversation stores its own messages
                    messages = [*asked, {"role": "assistant", "content": answer}]
        except (KeyboardInterrupt, edge.RequestError) as problem:
            if not sys.stdin.isatty():  # nobody is there to try again
                raise
            if isinstance(problem, edge.RequestError):
                print(f"error: {problem}", file=sys.stderr)
            if isinstance(problem, edge.ContextError) and messages != opening:
                print("Starting a new conversation.", file=sys.stderr)
                messages = opening


def _read_line() -> str:
    """Empty at the end."""
    if not sys.stdin.isatty():
        return sys.stdin.readline()
    print("> ", end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return "" if line.strip() == "/bye" else line  # as in Ollama
