"""Flags that several commands share. A flag that is left out is left out of the keywords too."""

import argparse
import re
from typing import Any


def cpu_list(text: str) -> list[int]:
    """Read CPU numbers as `taskset -c` writes them: `0-3,6`."""
    cpus: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of CPUs such as 4-7 or 0,2")
        cpus += span
    return cpus


MODEL_HELP = "a short name such as qwen3.5:2b, a hub name such as owner/model:Q4_K_M, or a file or folder"

# keyword: (type, placeholder, help)
_Flags = dict[str, tuple[Any, str, str]]

_MODEL: _Flags = {
    "context": (int, "N", "the most tokens in a prompt and its reply together"),
    "quant": (str, "TYPE", "the quantisation to make or download: F16, Q8_0, Q4_K_M, Q4_0, ..."),
    "tokenizer": (str, "NAME", "for an rwkv.cpp file: a name such as world, or a path"),
    "adapter": (str, "PATH", "a LoRA adapter: a PEFT folder, a GGUF file or a hub name; or off"),
    "draft": (str, "MODEL", "a smaller model of the same family, which drafts tokens; or off"),
    "mmproj": (str, "PATH", "a GGUF model's vision tower, as a file or a hub name; or off"),
    "drop_download": (bool, "", "delete a hub download's weights once they are packed"),
    "engine": (str, "NAME", "native or llamacpp (default: native, if it can run the model)"),
    "kv": (str, "TYPE", "the format of the attention cache: f16 or q8"),
    "isa": (str, "NAME", "the instruction set, such as scalar or neon"),
    "threads": (int, "N", "how many threads compute"),
    "cpus": (cpu_list, "LIST", "the CPUs that they stay on, such as 4-7"),
    "batch": (int, "N", "the most tokens in one step"),
    "gpu": (str, "API", "off, opencl or vulkan; alone, it takes all the layers"),
    "gpu_layers": (int, "N", "how many layers run on the GPU"),
    "gpu_close": (bool, "", "also use a GPU whose results are only close to the CPU's"),
    "cache_mb": (int, "N", "MiB of memory for prompts that were read before; 0 is none"),
    "disk_cache_mb": (int, "N", "MiB of disk for the long ones; 0 is none"),
    "experts_mb": (int, "N", "read experts from disk, and keep this many MiB of them; 0 maps them all"),
}

_SAMPLING: _Flags = {
    "max_tokens": (int, "N", "the longest reply (default: until the context is full)"),
    "temperature": (float, "T", "0, the default, always takes the likeliest token"),
    "top_k": (int, "K", "draw from the K likeliest tokens"),
    "top_p": (float, "P", "draw from the likeliest tokens that add up to P"),
    "min_p": (float, "P", "draw from tokens at least P times as likely as the best"),
    "repeat_penalty": (float, "X", "above 1, makes tokens that were seen less likely"),
    "presence_penalty": (float, "X", "subtracted once from the logit of a token that was seen"),
    "frequency_penalty": (float, "X", "subtracted for each time that it was seen"),
    "seed": (int, "N", "the same seed draws the same reply"),
}


def _add(group: argparse._ArgumentGroup, flags: _Flags) -> None:
    for keyword, (kind, placeholder, summary) in flags.items():
        switch = {"action": "store_true", "default": None}
        form: dict[str, Any] = switch if kind is bool else {"type": kind, "metavar": placeholder}
        group.add_argument(f"--{keyword.replace('_', '-')}", help=summary, **form)


def given(args: argparse.Namespace, *keywords: str) -> dict[str, Any]:
    """The values of those flags that the user gave."""
    return {keyword: value for keyword in keywords if (value := getattr(args, keyword, None)) is not None}


def add_model_options(parser: argparse.ArgumentParser, *only: str) -> None:
    """`only` names the keywords that a command takes, if it doesn't take them all."""
    group = parser.add_argument_group("model", "The board's profile fills in what is left out.")
    _add(group, {keyword: _MODEL[keyword] for keyword in only or _MODEL})
    if not only:
        summary = "pass over what edge-tune has measured"
        group.add_argument("--no-profile", dest="profile", action="store_false", default=None, help=summary)


def model_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `edge.load`."""
    return given(args, *_MODEL, "profile")


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling")
    _add(group, _SAMPLING)
    group.add_argument("--stop", action="append", metavar="TEXT", help="end before TEXT; may be repeated")


def sampling_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `generate` and `stream`. Without --max-tokens, only the context limits a reply."""
    return {"max_tokens": None} | given(args, *_SAMPLING, "stop")
