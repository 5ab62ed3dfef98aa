"""A chat in the terminal, which goes on where it was left: python examples/chat.py [MODEL]"""

import sys

import edge


def main() -> None:
    with edge.load(*sys.argv[1:2]) as model:
        chat = model.conversation("example")
        print(f"Talking to {model.name}. End with Ctrl-D.", file=sys.stderr)
        for line in sys.stdin:
            for piece in chat.stream(line.strip(), max_tokens=256):
                print(piece.reasoning, end="", file=sys.stderr, flush=True)
                print(piece.text, end="", flush=True)
            print()


if __name__ == "__main__":
    main()
