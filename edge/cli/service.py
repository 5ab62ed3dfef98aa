"""`edge service`: set the daemon up under systemd, or take it away."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("install", "remove"), help="`remove` keeps the config, models and conversations")
    add("--root", type=Path, metavar="DIR", help="only write or remove the files, under DIR, as for an image")


def run(args: argparse.Namespace) -> int:
    from edge.daemon.systemd import install

    root, live = (Path("/"), True) if args.root is None else (args.root.expanduser(), False)
    if live:
        install.require_systemd()
    if args.action == "install":
        print(*install.install(root), sep="\n")
        if live:
            install.call("systemd-sysusers", "edge.conf")
            install.call("systemctl", "daemon-reload")
        # Nothing is started, since the first start downloads a model, which the user should choose.
        print(f"Choose a model in /{install.CONFIG}, then run: sudo systemctl enable --now edge")
    elif install.is_installed(root):
        if live:
            install.call("systemctl", "disable", "--now", "edge.socket", "edge.service")
        print(*install.uninstall(root), sep="\n")
        if live:
            install.call("systemctl", "daemon-reload")
    else:
        print("`edge service install` has installed nothing here.")
    return 0
