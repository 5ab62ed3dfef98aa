"""`edge conversations`: list the named conversations on this board, or print or delete one."""

import argparse
import json
import sys

from edge.errors import SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="print this one's messages, as JSON")
    parser.add_argument("--delete", action="store_true", help="delete it instead")


def run(args: argparse.Namespace) -> int:
    from edge.generation.conversations.management import perform

    if args.name is None:
        if args.delete:
            raise SettingsError("--delete needs a conversation's name")
        listed = perform({"action": "list"})
        for name in listed["conversations"]:
            print(name)
        for name in listed.get("damaged", ()):
            print(f"{name!r} was damaged, and may have lost messages", file=sys.stderr)
        for file in listed.get("unreadable", ()):
            print(f"the file {file} can't be read; edge doctor --verify says why", file=sys.stderr)
    elif args.delete:
        perform({"action": "delete", "conversation": args.name})
    else:
        messages = perform({"action": "show", "conversation": args.name})["messages"]
        print(json.dumps(messages, indent=2, ensure_ascii=False))
    return 0
