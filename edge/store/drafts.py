"""Sizes and packs a draft model, and checks that it can draft for another."""

from edge.errors import ModelError
from edge.formats.packed import Packed
from edge.models import gemma4_assistant
from edge.store.drop import drop_download
from edge.store.estimate import cached_estimate, planned_weights
from edge.store.locate import ModelFiles, about_draft
from edge.store.packed_cache import find_packed
from edge.store.prepare import pack
from edge.text.tokenizers.tokenizer import Tokenizer

DRAFT_CONTEXT, DRAFT_KV = 1024, "q8"  # when its context is full, it starts again from the last tokens
_SAMPLED_TOKENS = 500
_MOST_DIFFERENT = 0.02  # sizes of one family may differ in their control tokens and padding


def draft_memory(files: ModelFiles) -> tuple[int, int]:
    """The bytes of its weights, and of the rest that it needs."""
    with about_draft():
        packed = files.packed or find_packed(files.source, None)
        known = packed or files.mending(lambda: files.description)
        if known.architecture == gemma4_assistant.NAME:  # it runs one row, and has no cache of its own
            weights = packed.weights if packed else planned_weights(files, files.source.quant)[0]
            return sum(weight.size for weight in weights.values()), 4 * known.config["vocabulary"]
        estimate = cached_estimate(files, DRAFT_KV, "native")
    return estimate.weights, estimate.working + estimate.cache(DRAFT_CONTEXT)


def pack_draft(files: ModelFiles, target: Packed, drop: bool | None) -> Packed:
    with about_draft():
        draft = pack(files)
        _check_vocabulary(draft, target)
        drop_download(files, draft, drop)
    return draft


def _check_vocabulary(draft: Packed, target: Packed) -> None:
    size = target.config["vocabulary"]
    sample = range(0, size, max(1, size // _SAMPLED_TOKENS))
    own, wanted = (Tokenizer(each.text).token_bytes for each in (draft, target))
    different = sum(own(token) != wanted(token) for token in sample) / len(sample)
    if different > _MOST_DIFFERENT:
        raise ModelError(
            f"{draft.name} can't draft for {target.name}, since about {different:.0%} of their tokens differ;"
            " choose a smaller model of the same family"
        )
