"""`edge conversations`: list the named conversations on this board, or print or delete one."""

import argparse
import json

from edge.errors import SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="print this one's messages, as JSON")
    parser.add_argument("--delete", action="store_true", help="delete it instead")


def run(args: argparse.Namespace) -> int:
    from edge.generation.conversations.management import perform

    if args.name is None:
        if args.delete:
            raise SettingsError("--delete needs a conversation's name")
        for name in perform({"action": "list"})["conversations"]:
            print(name)
    elif args.delete:
        perform({"action": "delete", "conversation": args.name})
    else:
        messages = perform({"action": "show", "conversation": args.name})["messages"]
        print(json.dumps(messages, indent=2, ensure_ascii=False))
    return 0
