"""`edge run`: answer once, or chat in the terminal."""

import argparse
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Any

import edge
from edge.cli.options import add_model_options, add_sampling_options, model_keywords, sampling_keywords
from edge.cli.terminal import add_prompt_options, prompt_from, show

if TYPE_CHECKING:
    from edge.api import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="a GGUF file, a safetensors folder or a hub name (optional)"
    )
    parser.add_argument("--prompt", metavar="TEXT", help="answer this and exit")
    add_prompt_options(parser)
    add_sampling_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from edge.prepare import DEFAULT_MODEL

    if args.raw and args.prompt is None:
        raise edge.SettingsError("--raw needs --prompt, the text to continue")
    options = sampling_keywords(args) | {"reasoning": args.reasoning}
    with edge.load(DEFAULT_MODEL if args.model is None else args.model, **model_keywords(args)) as model:
        if args.prompt is None:
            _chat(model, args.system, options)
        else:
            _answer(model, prompt_from(args.prompt, args), options)
    return 0


def _answer(model: "Model", prompt: str | list[dict[str, Any]], options: dict[str, Any]) -> str:
    with closing(model.stream(prompt, **options)) as pieces:
        return show(pieces)


def _chat(model: "Model", system: str | None, options: dict[str, Any]) -> None:
    """Each line of stdin is one turn."""
    sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    if sys.stdin.isatty():
        print(f"{model.name}: Ctrl-C drops a reply, and Ctrl-D leaves.", file=sys.stderr)
    opening = [{"role": "system", "content": system}] if system else []
    messages = opening
    while line := _read_line():
        if not line.strip():
            continue
        asked = [*messages, {"role": "user", "content": line.rstrip("\r\n")}]
        try:
            messages = [*asked, {"role": "assistant", "content": _answer(model, asked, options)}]
        except (KeyboardInterrupt, edge.ContextError) as problem:
            if not sys.stdin.isatty():  # nobody is there to try again
                raise
            if isinstance(problem, edge.ContextError):
                print(f"error: {problem}\nStarting a new conversation.", file=sys.stderr)
                messages = opening


def _read_line() -> str:
    if sys.stdin.isatty():
        print("> ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline()
