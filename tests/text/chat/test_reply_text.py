import random

from edge.text.chat.reasoning import ReplyStart
from edge.text.chat.reply_text import ReplyText
from edge.text.chat.stop_strings import StopFilter
from tests.text.samples import texts


def pieces(tokenizer, tokens, stops=(), new_text=False):
    text = ReplyText(tokenizer, stops, ReplyStart() if new_text else None)
    result = []
    for token in [*tokens, None]:
        result.append(text.push(token, last=token is None)[1])
        if text.stopped:
            break
    return result


def test_characters_are_never_split(tokenizer, sentencepiece):
    for each in (tokenizer, sentencepiece):
        assert pieces(each, each.encode("🦙"), new_text=True)[-3:] == ["", "🦙", ""]
        for text in texts(3, 200):
            assert "".join(pieces(each, each.encode(text), new_text=True)) == text


def test_broken_bytes_read_as_in_decode(tokenizer):
    rng = random.Random(4)
    for _ in range(300):
        tokens = rng.choices(range(17, 260), k=rng.randint(1, 12))  # single bytes
        assert "".join(pieces(tokenizer, tokens)) == tokenizer.decode(tokens)


def test_control_tokens_are_not_printed(tokenizer):
    assert "".join(pieces(tokenizer, tokenizer.encode("a<|im_start|>b<|im_end|>", special=True))) == "ab"


def test_a_continuation_keeps_its_leading_space(sentencepiece):
    assert "".join(pieces(sentencepiece, sentencepiece.encode("two words"))) == " two words"


def test_a_stop_string_may_lie_inside_a_token_or_span_a_character(tokenizer):
    assert "".join(pieces(tokenizer, tokenizer.encode("an international law"), ["nation"])) == "an inter"
    assert "".join(pieces(tokenizer, tokenizer.encode("a 🦜 b 🦙 c"), ["🦙"])) == "a 🦜 b "


def test_stop_filter_against_a_search_of_the_whole_text():
    rng = random.Random(5)

    def word(most):
        return "".join(rng.choices("abc", k=rng.randint(1, most)))

    outcomes = set()
    for _ in range(3000):
        stops = [word(3) + word(3) for _ in range(rng.randint(1, 3))]
        stop_filter, seen, sent = StopFilter(stops), "", ""
        for left in reversed(range(rng.randint(1, 8))):
            chunk = word(4)
            seen += chunk
            sent += stop_filter.push(chunk, last=not left)
            matches = [seen.index(stop) for stop in stops if stop in seen]
            assert stop_filter.stopped == bool(matches)
            if matches:
                assert sent == seen[: min(matches)]
                break
            doubtful = min(at for at in range(len(seen) + 1) if any(s.startswith(seen[at:]) for s in stops))
            assert sent == (seen[:doubtful] if left else seen)
        outcomes.add(stop_filter.stopped)
    assert outcomes == {True, False}
