"""A chat in the terminal: python examples/chat.py [MODEL]"""

import sys

import edge


def main() -> None:
    messages: list[dict[str, str]] = []
    with edge.load(*sys.argv[1:2]) as model:
        print(f"Talking to {model.name}. End with Ctrl-D.", file=sys.stderr)
        for line in sys.stdin:
            question = {"role": "user", "content": line.strip()}
            answer = ""
            try:
                for piece in model.stream([*messages, question], max_tokens=256):
                    print(piece.reasoning, end="", file=sys.stderr, flush=True)
                    print(piece.text, end="", flush=True)
                    answer += piece.text
            except edge.ContextError as error:
                print(f"{error}; starting a new conversation", file=sys.stderr)
                messages.clear()
                continue
            print()
            messages += [question, {"role": "assistant", "content": answer}]


if __name__ == "__main__":
    main()
