"""Says in plain sentences why the winners won, and what was compared."""

from edge.tune.labels import describe, describe_threads, gpu_name, plural
from edge.tune.result import TuneResult
from edge.tune.runner import Setting
from edge.tune.search import TIE
from edge.tune.search_space import places
from edge.tune.soak import SoakResult
from edge.tune.trials import MIN_CORRELATION

_BETTER = {"seconds": "faster", "joules": "thriftier in energy", "cpu_seconds": "thriftier in CPU time"}


def reason(result: TuneResult, phase: str) -> str:
    soaked = result.soaked.get(phase)
    winner = soaked.runs[0].setting if soaked else result.winners[phase]
    sentences = [_against_threads(result, phase, winner), *_against_gpus(result, phase, winner)]
    return " ".join([*sentences, _sustained(result, phase, soaked)] if soaked else sentences)


def metric_text(result: TuneResult) -> str:
    return {
        "seconds": "speed",
        "joules": f"efficiency, in joules per token by the sensor {result.meter}",
        "cpu_seconds": "efficiency, in CPU time per token, since no power sensor answers",
    }[result.search.metric]


def logits_text(result: TuneResult) -> str:
    if result.space.native:
        outputs = "logits" if "decode" in result.winners else "vectors"
        return f"Every trial that counts gave the reference's {outputs}, bit for bit."
    return (
        "llama.cpp's logits change with its settings, so no hash was compared."
        f" Each trial's had only to resemble the reference's,"
        f" with a correlation of {MIN_CORRELATION} or more."
    )


def _against_threads(result: TuneResult, phase: str, winner: Setting) -> str:
    name = f"For {phase}, {describe_threads(winner)}"
    if not result.was_tried(phase, winner):
        return f"{name} was kept, with no time to measure it."
    rest = places(result.search.eligible(phase)) - places([winner])
    if not rest:
        why = "no other was allowed" if len(result.space.placements) == 1 else "no other could be tried"
        return f"{name} won because {why}."
    others = [winner._replace(threads=threads, cpus=cpus) for threads, cpus in rest]
    rival = min(others, key=lambda each: result.cost(phase, each))
    ratio, rival_name = result.cost(phase, rival) / result.cost(phase, winner), describe_threads(rival)
    if ratio > 1 + TIE:
        return f"{name} won by being {_margin(result, ratio)} than the next best, {rival_name}."
    cheaper = ", and leaves more of the board free" if winner.threads < rival.threads else ""
    return f"{name} is level with {rival_name} to within noise{cheaper}."


def _against_gpus(result: TuneResult, phase: str, winner: Setting) -> list[str]:
    def cost(setting: Setting) -> float:
        return result.cost(phase, setting)

    if winner.gpu_layers:
        cpu_only = result.search.incumbents[phase]["off"]
        layers = f"{winner.gpu_layers} of {plural(result.space.layers, 'layer')}"
        margin = _margin(result, cost(cpu_only) / cost(winner))
        return [f"With {layers} on {gpu_name(winner.gpu)}, it is {margin} than the CPU alone."]
    sentences = []
    for api in result.space.gpus:
        tried = [each for each in result.search.tried[phase] if each.gpu == api and each.gpu_layers]
        if tried and result.search.trials.usable(best := min(tried, key=cost)):
            ratio, layers = cost(best) / cost(winner), plural(best.gpu_layers, "layer")
            why = f"the CPU alone is {_margin(result, ratio)} than its best try, with {layers}"
            if ratio < 1 + TIE:
                why = "it gains too little here to pay for" + (
                    " itself" if ratio > 1 - TIE else " the other phase"
                )
            sentences.append(f"{gpu_name(api)} was measured and declined: {why}.")
    return sentences


def _sustained(result: TuneResult, phase: str, soaked: SoakResult) -> str:
    first = soaked.runs[0]
    seen = [f"up to {first.celsius:.0f} °C"] if first.celsius else []
    seen += [f"at {first.clock:.0%} of the full clock"] if first.clock else []
    text = f"Under sustained load it kept {soaked.kept:.0%} of its speed"
    text += f" ({', '.join(seen) or 'no temperature or clock to watch'})"
    if soaked.winner == first.setting:
        return text + (", and nothing cooler did better." if len(soaked.runs) > 1 else ".")
    best = next(run for run in soaked.runs if run.setting == soaked.winner)
    return (
        f"{text}, so the profile takes {describe(best.setting, result.space, phase)},"
        f" which sustained {best.speed:.1f} tokens/s to its {first.speed:.1f}."
    )


def _margin(result: TuneResult, ratio: float) -> str:
    size = f"{ratio:.1f} times" if ratio >= 2 else f"{ratio - 1:.0%}"
    return f"{size} {_BETTER[result.search.metric]}"
