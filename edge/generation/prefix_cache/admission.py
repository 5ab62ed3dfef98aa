"""Judges from the recent prompts how much of a new one is worth a large write to the disk."""

from collections import deque

from edge.generation.prefix_cache.tokens import Tokens, shared_length
from edge.generation.prefix_cache.write_budget import DailyAllowance

WORTH_SAVING = 256  # the fewest new tokens for which a file is written
TRUSTED_A_DAY = 4  # new prompts that are saved although they have come only once
_REMEMBERED = 256  # prompts
_VOTERS, _VOTES = 8, 4  # of this many prompts with the same start, this many must share what follows it
_REPLY_OPENING = 8  # the most tokens that a template puts before a new reply, and leaves out of an old one
_SAMPLE = 64  # tokens, by which text is recognised at another position


class Admission:
    def __init__(self) -> None:
        self._prompts: deque[Tokens] = deque(maxlen=_REMEMBERED)  # of each chat, only the latest
        self._trusted = DailyAllowance(TRUSTED_A_DAY)

    def worth(self, prompt: Tokens, saved: int, reused: int) -> int:
        """Note a prompt with `saved` tokens on disk and `reused` ones cached. Returns how many to save.

        A prefix proves its worth when other requests have it. The next turn of a chat or of a tool loop
        proves nothing, since what it shares with the last is of no use once that chat has ended.
        """
        matches = [(earlier, shared_length(earlier, prompt)) for earlier in self._prompts]
        others = [(earlier, length) for earlier, length in matches if not _continues(earlier, prompt, length)]
        shared = [length for _, length in matches]
        trusted = self._is_new(prompt, max([saved, reused, *shared])) and self._trusted.take(1)
        self._prompts.clear()
        self._prompts.extend([*(earlier for earlier, length in others if length < len(earlier)), prompt])
        if trusted:
            return len(prompt)
        return _proved(shared, saved) if len(others) == len(matches) else 0

    def _is_new(self, prompt: Tokens, seen: int) -> bool:
        """Known text at another position, as when a chat's old turns are dropped, will soon move again."""
        if len(rest := prompt[seen:]) < max(seen, WORTH_SAVING):
            return False
        sample = rest[len(rest) // 2 :][:_SAMPLE].tobytes()
        return not any(sample in earlier.tobytes() for earlier in self._prompts)


def _continues(earlier: Tokens, prompt: Tokens, shared: int) -> bool:
    return shared >= len(earlier) - _REPLY_OPENING and len(prompt) > len(earlier) + _REPLY_OPENING


def _proved(shared: list[int], saved: int) -> int:
    """`shared` has the tokens that each other request had in common with a prompt, the oldest first.

    One request is enough for a prefix that is mostly not on disk. The tail of one that mostly is needs
    several, or each long question that is asked twice would be written.
    """
    if (longest := max(shared, default=0)) >= 2 * saved:
        return longest
    voters = sorted([length for length in shared if length >= saved][-_VOTERS:])
    return voters[-_VOTES] if len(voters) >= _VOTES else 0
