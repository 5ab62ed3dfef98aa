"""Seeded requests of the kinds that devices send, for tests and benchmarks."""

import random
from typing import Any

Json = dict[str, Any]

PROSE = (
    "Write a short story about a lighthouse keeper.",
    "Why do the seasons change? Explain it to a child.",
    "Describe a walk through a market in the early morning.",
    "What should I think about before I adopt a dog?",
    "Write a letter to a friend about learning to bake bread.",
    "How did the printing press change Europe?",
    "Give me advice for my first week in a new job.",
)

_QUESTIONS = (
    "The kitchen is at {n} degrees. What should the heating do?",
    "Someone has rung the bell {n} times. Describe the event.",
    "Plan {n} minutes of watering for the garden.",
    "Sensor {n} has a low battery. Write a report.",
    "Dim the lamps in the hall to {n} percent.",
    "¿Qué tiempo hará dentro de {n} horas?",
)
_NAMES = ("room", "action", "level", "reason", "urgent", "items", "when", "état", "next_step", "score")


def schema_request(choose: random.Random) -> tuple[list[Json], Json]:
    """A chat, and a JSON Schema in which every value is bounded."""
    question = choose.choice(_QUESTIONS).format(n=choose.randint(2, 40))
    return [{"role": "user", "content": f"{question} Answer in JSON."}], _object(choose, depth=0)


def _object(choose: random.Random, depth: int) -> Json:
    names = choose.sample(_NAMES, choose.randint(1, 4 - depth))
    properties = {name: _value(choose, depth) for name in names}
    return {"type": "object", "properties": properties, "required": names[: choose.randint(1, len(names))]}


def _value(choose: random.Random, depth: int) -> Json:
    if depth < 2 and choose.random() < 0.25:
        if choose.random() < 0.5:
            return _object(choose, depth + 1)
        return {"type": "array", "items": _value(choose, depth + 1), "minItems": 1, "maxItems": 3}
    leaves: list[Json] = [
        {"type": "boolean"},
        {"type": "integer", "minimum": -20, "maximum": choose.choice([9, 100, 5000])},
        {"type": "number", "minimum": 0, "maximum": 1},
        {"type": "string", "maxLength": choose.choice([8, 30, 80])},
        {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
        {"type": "string", "format": choose.choice(["date", "date-time"])},
        {"enum": choose.sample(["on", "off", "auto", "living room", 'say "no"', 3, None], 3)},
        {"anyOf": [{"type": "null"}, {"type": "string", "maxLength": 12}]},
    ]
    return choose.choice(leaves)
