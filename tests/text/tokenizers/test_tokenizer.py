import msgspec
import pytest
import tokenizers

from edge.formats.gguf import read_gguf
from edge.formats.text_spec import Control
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.text.tokenizers.tokenizer import Tokenizer
from tests.text.samples import texts


@pytest.mark.parametrize("source", ["folder", "gguf"])
def test_tokens_equal_those_of_tokenizer_json(source, request, model_folder, tokenizer):
    if source == "gguf":
        tokenizer = Tokenizer(text_spec(read_gguf(request.getfixturevalue("gguf_bf16"))))
    original = tokenizers.Tokenizer.from_file(str(model_folder / "tokenizer.json"))
    for special in (True, False):
        original.encode_special_tokens = not special
        for text in texts(1, 500, extra=["<|im_start|>", "<|im_end|>", "<reponame>"]):
            assert tokenizer.encode(text, special) == original.encode(text).ids, text
    for token in range(original.get_vocab_size()):
        assert tokenizer.decode([token]) == original.decode([token], skip_special_tokens=False)


def test_a_spelling_is_a_control_token_only_if_special(tokenizer):
    for control in tokenizer.spec.controls:
        assert tokenizer.encode(control.spelling, special=True) == [control.id]
        plain = tokenizer.encode(control.spelling)
        assert not tokenizer.controls.ids & set(plain)
        assert tokenizer.decode(plain) == tokenizer.decode([control.id]) == control.spelling


def test_a_control_token_can_swallow_white_space(spec):
    controls = (Control(1, "<|im_start|>", rstrip=True), Control(2, "<|im_end|>", lstrip=True))
    tokenizer = Tokenizer(msgspec.structs.replace(spec, controls=controls))
    tokens = tokenizer.encode("a <|im_start|> \nb  <|im_end|> c", special=True)
    assert tokenizer.decode(tokens) == "a <|im_start|>b<|im_end|> c"


def test_rows_that_pad_the_vocabulary_have_no_text(tokenizer):
    assert tokenizer.decode(range(49152, 49160)) == ""
