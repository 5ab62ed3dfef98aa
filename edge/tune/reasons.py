"""Says in plain sentences why the winners won, and what was compared."""

from edge.tune.outcome import Outcome
from edge.tune.rig import Setting
from edge.tune.search import TIE
from edge.tune.soak import Soaked
from edge.tune.space import places
from edge.tune.trials import LIKENESS
from edge.tune.words import counted, described, gpu_name, placed

_BETTER = {"seconds": "faster", "joules": "thriftier in energy", "cpu_seconds": "thriftier in CPU time"}


def reason(outcome: Outcome, phase: str) -> str:
    soaked = outcome.soaked.get(phase)
    winner = soaked.stints[0].setting if soaked else outcome.winners[phase]
    sentences = [_against_threads(outcome, phase, winner), *_against_gpus(outcome, phase, winner)]
    return " ".join([*sentences, _sustained(outcome, phase, soaked)] if soaked else sentences)


def measure_words(outcome: Outcome) -> str:
    return {
        "seconds": "speed",
        "joules": f"efficiency, in joules per token by the sensor {outcome.meter}",
        "cpu_seconds": "efficiency, in CPU time per token, since no power sensor answers",
    }[outcome.search.measure]


def logits_words(outcome: Outcome) -> str:
    if outcome.space.native:
        return "Every trial that counts gave the reference's logits, bit for bit."
    return (
        "llama.cpp's logits change with its settings, so no hash was compared."
        f" Each trial's had only to resemble the reference's, with a correlation of {LIKENESS} or more."
    )


def _against_threads(outcome: Outcome, phase: str, winner: Setting) -> str:
    name = f"For {phase}, {placed(winner)}"
    if not outcome.was_tried(phase, winner):
        return f"{name} was kept, with no time to measure it."
    rest = places(outcome.search.eligible(phase)) - places([winner])
    if not rest:
        why = "no other was allowed" if len(outcome.space.placements) == 1 else "no other could be tried"
        return f"{name} won because {why}."
    others = [winner._replace(threads=threads, cpus=cpus) for threads, cpus in rest]
    rival = min(others, key=lambda each: outcome.cost(phase, each))
    ratio = outcome.cost(phase, rival) / outcome.cost(phase, winner)
    if ratio > 1 + TIE:
        return f"{name} won by being {_margin(outcome, ratio)} than the next best, {placed(rival)}."
    cheaper = ", and leaves more of the board free" if winner.threads < rival.threads else ""
    return f"{name} is level with {placed(rival)} to within noise{cheaper}."


def _against_gpus(outcome: Outcome, phase: str, winner: Setting) -> list[str]:
    def cost(setting: Setting) -> float:
        return outcome.cost(phase, setting)

    if winner.gpu_layers:
        alone = outcome.search.anchors[phase]["off"]
        layers = f"{winner.gpu_layers} of {counted(outcome.space.layers, 'layer')}"
        margin = _margin(outcome, cost(alone) / cost(winner))
        return [f"With {layers} on {gpu_name(winner.gpu)}, it is {margin} than the CPU alone."]
    sentences = []
    for api in outcome.space.gpus:
        tried = [each for each in outcome.search.tried[phase] if each.gpu == api and each.gpu_layers]
        if tried and outcome.search.trials.usable(best := min(tried, key=cost)):
            ratio, layers = cost(best) / cost(winner), counted(best.gpu_layers, "layer")
            why = f"the CPU alone is {_margin(outcome, ratio)} than its best try, with {layers}"
            if ratio < 1 + TIE:
                why = "it gains too little here to pay for" + (
                    " itself" if ratio > 1 - TIE else " the other phase"
                )
            sentences.append(f"{gpu_name(api)} was measured and declined: {why}.")
    return sentences


def _sustained(outcome: Outcome, phase: str, soaked: Soaked) -> str:
    first = soaked.stints[0]
    seen = [f"up to {first.celsius:.0f} °C"] if first.celsius else []
    seen += [f"at {first.clock:.0%} of the full clock"] if first.clock else []
    text = f"Under sustained load it kept {soaked.kept:.0%} of its speed"
    text += f" ({', '.join(seen) or 'no temperature or clock to watch'})"
    if soaked.winner == first.setting:
        return text + (", and nothing cooler did better." if len(soaked.stints) > 1 else ".")
    best = next(stint for stint in soaked.stints if stint.setting == soaked.winner)
    return (
        f"{text}, so the profile takes {described(best.setting, outcome.space, phase)},"
        f" which sustained {best.speed:.1f} tokens/s to its {first.speed:.1f}."
    )


def _margin(outcome: Outcome, ratio: float) -> str:
    size = f"{ratio:.1f} times" if ratio >= 2 else f"{ratio - 1:.0%}"
    return f"{size} {_BETTER[outcome.search.measure]}"
