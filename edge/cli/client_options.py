"""The flags that give a daemon's address and the client's credentials."""

import argparse

import edge
from edge.cli.options import given

_NAMES = ("socket", "http", "mqtt", "node", "name", "prefix", "timeout", "patience")
_FILES = {
    "password_file": "the password of the user in the broker's URL",
    "ca_file": "the authority behind the daemon's or the broker's certificate (default: the system's)",
    "cert_file": "this client's certificate, for the broker",
    "key_file": "that certificate's key",
    "http_key_file": "the key that --http needs",
}


def add_daemon_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where the daemon is")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--socket", metavar="PATH", help="the daemon's socket (default: that of `edge serve`)")
    where.add_argument(
        "--http", metavar="HOST:PORT", help="the daemon's TCP address; https://HOST:PORT for TLS"
    )
    where.add_argument("--mqtt", metavar="URL", help="through this broker: mqtt[s]://[USER@]HOST[:PORT]")
    group.add_argument("--node", metavar="NAME", help="one board (default: any)")
    group.add_argument("--name", metavar="CLIENT", help="this client's name, which owns its conversations")
    group.add_argument("--prefix", metavar="TOPIC", help="the start of every topic (default: edge)")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="the longest silence (default: 600)")
    for name, meaning in _FILES.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar="FILE", help=meaning)


def client_from(args: argparse.Namespace) -> "edge.Client":
    return edge.Client(**given(args, *_NAMES, *_FILES))
