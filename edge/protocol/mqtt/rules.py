"""What the boards of a fleet know of each other's rules."""

from collections.abc import Collection

from msgspec import Struct

from edge.protocol.mqtt.filters import overlap


class RuleKey(Struct, frozen=True):
    """Boards have the same rule if these are equal."""

    name: str
    topic: str
    reply_topic: str


def looping(rules: Collection[RuleKey]) -> list[RuleKey]:
    """The rules whose answers could come back to them, at once or through other rules."""
    triggers = {rule: {each for each in rules if overlap(rule.reply_topic, each.topic)} for rule in rules}
    for through in rules:  # Warshall's transitive closure
        for reached in triggers.values():
            if through in reached:
                reached |= triggers[through]
    return [rule for rule in rules if rule in triggers[rule]]
