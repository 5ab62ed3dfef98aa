"""`edge pull`: download and pack a model, so that it later loads at once and without a network."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a GGUF file, a safetensors folder or a hub name")
    parser.add_argument("--quant", metavar="TYPE", help="how to quantise it: F16, Q8_0, Q4_0, ...")


def run(args: argparse.Namespace) -> int:
    from edge.prepare import prepare

    packed = prepare(args.model, args.quant)
    print(f"{packed.name} ({packed.quant}, {packed.path.stat().st_size / 2**20:.0f} MiB) is in {packed.path}")
    return 0
