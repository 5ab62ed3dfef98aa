"""SIMULATED boards running a 0.5B model at Q4_0. Nothing here was measured on hardware.

A step is played out from its multiply-adds and bytes, chunk by chunk, and charged to a virtual clock, as are
loads, self-checks, compiles and the search's own thinking. The speeds are set near published results for
these boards. What the search has no term for is here on purpose: a roofline, a shared bus, launch costs, a
driver that takes part of a core, tiles that suit some chunks better than others, and heat.
"""

import math
import random
from dataclasses import dataclass, field, replace
from functools import cached_property

from edge.config.schema import PHASES
from edge.tune.runner import (
    MIN_TRIAL_SECONDS,
    PROMPT_TOKENS,
    WARM_SECONDS,
    Measurement,
    Sensors,
    Setting,
    TrialError,
)
from edge.tune.search import Search
from edge.tune.search_space import GPU_VARIANTS, Cores, SearchSpace
from edge.tune.soak import soak
from edge.tune.trials import Trials

LAYERS = 24
LAYER_MACS, LAYER_BYTES = 14.9e6, 8.4e6
HEAD_MACS, HEAD_BYTES = 136e6, 77e6
POSITION_MACS, POSITION_BYTES = 2.6 * 1792, 272  # attention, which runs at under half the products' pace
LAUNCHES, LAUNCH_SECONDS = 12, 41e-6  # of a layer
LOAD_SECONDS = 1.5
THINKING_SECONDS = 0.02  # for each trial
DEPTHS = (256, 2048)


@dataclass(frozen=True)
class Cluster:
    name: str
    cpus: tuple[int, ...]
    macs: float  # a second, on one core
    reads: float  # bytes a second, by one core
    watts: float


@dataclass(frozen=True)
class Mali:
    macs: float
    reads: float
    driver: float = 0.15  # of one core
    crowding: float = 0.03  # the slowing of both sides, for each busy core
    tiles: dict = field(default_factory=lambda: {2: 0.78, 4: 1.0, 8: 0.9})
    groups: dict = field(default_factory=lambda: {32: 0.93, 64: 1.0, 128: 0.96})
    first_seconds: float = 7.0  # the self-check and the compiles
    variant_seconds: float = 2.0
    apis: tuple[str, ...] = ("opencl",)
    watts: float = 2.5


@dataclass(frozen=True)
class Heat:
    trip: float = 80.0
    per_watt: float = 9.0  # degrees above the room, in the end
    seconds: float = 25.0  # to get most of the way there
    slow: float = 0.45  # the clock from the trip on, until it is 4 degrees cooler


@dataclass(frozen=True)
class SimulatedBoard:
    clusters: tuple[Cluster, ...]
    bus: tuple[float, ...]  # bytes a second, by threads
    gpu: Mali | None = None
    heat: Heat | None = None
    isas: dict = field(default_factory=lambda: {"dotprod": 1.0, "neon": 0.4})
    most_cores: int | None = None

    @cached_property
    def space(self):
        fast = self.clusters[0].cpus
        return SearchSpace(
            # Detection only guesses at a slower design's speed.
            [Cores(each.name, each.cpus, 0.4**index) for index, each in enumerate(self.clusters)],
            sum(len(each.cpus) for each in self.clusters),
            Setting(len(fast), fast, 256, isa=next(iter(self.isas))),
            LAYERS,
            DEPTHS,
            extra_depths=(3584, 1024),
            gpus=self.gpu.apis if self.gpu else (),
            isas=tuple(self.isas),
            most_cores=self.most_cores,
        )

    def cores(self, setting):
        return [each for each in self.clusters for cpu in each.cpus if cpu in setting.cpus][: setting.threads]

    def step(self, setting, rows, depth, head, clock=1.0):
        """Its seconds, and those for which the CPU and the GPU were busy."""
        cores, layers, gpu = self.cores(setting), setting.gpu_layers, self.gpu
        macs = sum(core.macs for core in cores) * self.isas[setting.isa] * clock
        reads = min(sum(core.reads for core in cores) * clock, self.bus[len(cores) - 1] * clock**0.5)
        # A stage ends with its slowest core's last task.
        waiting = 1 + 0.015 * (len(cores) - 1) + 0.07 * (cores[0].macs / cores[-1].macs - 1)

        def on_cpu(count, work, size):
            return _roofline(work * (count + 1.0) / macs, size / reads) * waiting

        def cpu_layer(count, at):
            return on_cpu(count, LAYER_MACS + POSITION_MACS * at, LAYER_BYTES + POSITION_BYTES * at)

        def gpu_layer(count, at):
            tile = gpu.tiles[setting.gpu_tile] * count / (count + setting.gpu_tile / 2) if count > 1 else 0.3
            pace = gpu.macs * tile * gpu.groups[setting.gpu_group] / (1 + gpu.apis.index(setting.gpu))
            work = (LAYER_MACS + 1.5 * POSITION_MACS * at) * count
            return _roofline(work / pace, LAYER_BYTES / gpu.reads) + LAUNCHES * LAUNCH_SECONDS

        ending = on_cpu(1, HEAD_MACS, HEAD_BYTES) if head else 0
        if not layers:
            seconds = LAYERS * cpu_layer(rows, depth) + ending
            return seconds, seconds, 0
        size = 128 if layers == LAYERS else setting.gpu_chunk
        crowded = 1 + gpu.crowding * len(cores) * (rows > size and layers < LAYERS)
        spare_core = len(cores) < sum(len(each.cpus) for each in self.clusters)
        robbed = 1 if spare_core else len(cores) / (len(cores) - gpu.driver)
        gpu_free = cpu_free = cpu_busy = 0
        for start in range(0, rows, size):
            count = min(size, rows - start)
            gpu_free += layers * gpu_layer(count, depth) * crowded + 0.001
            own = (LAYERS - layers) * cpu_layer(count, depth) * crowded * robbed
            cpu_free, cpu_busy = max(cpu_free, gpu_free) + own, cpu_busy + own
        return cpu_free + ending, cpu_busy + ending, gpu_free

    def token(self, phase, setting, depth, clock=1.0):
        """One token's seconds, CPU seconds and joules."""
        rows = 1 if phase == "decode" else setting.batch
        seconds, cpu, gpu = self.step(setting, rows, depth, phase == "decode", clock)
        watts = sum(core.watts for core in self.cores(setting)) * clock**1.5
        joules = 2.0 * seconds + watts * cpu + (self.gpu.watts * gpu if gpu else 0)
        return seconds / rows, cpu * setting.threads / rows, joules / rows

    def cost(self, phase, setting, measure="seconds", sustained=False):
        """The truth, without noise: over both depths, and if `sustained`, once the heat has settled."""

        def at(clock):
            each = [self.token(phase, setting, depth, clock) for depth in DEPTHS]
            return [sum(values) / len(DEPTHS) for values in zip(*each, strict=True)]

        cool = at(1.0)
        if not (sustained and self.heat):
            return cool[("seconds", "cpu_seconds", "joules").index(measure)]
        hot, allowed = at(self.heat.slow), (self.heat.trip - 2 - 30) / self.heat.per_watt
        full, slowed = cool[2] / cool[0], hot[2] / hot[0]
        share = min(1, max(0, (allowed - slowed) / (full - slowed)))  # of the time, at the full clock
        return 1 / (share / cool[0] + (1 - share) / hot[0])

    def optimum(self, measure="seconds", sustained=False):
        """Each phase's cost in the best pair that can share a load, by trying every setting."""
        space, pairs = self.space, []
        for api, isa in [(api, isa) for api in ("off", *space.gpus) for isa in space.isas]:
            pairs.append(
                {
                    phase: min(
                        (self.cost(phase, each, measure, sustained), each)
                        for each in _every_setting(space, phase, api, isa)
                    )
                    for phase in PHASES
                }
            )
        return min(pairs, key=lambda pair: pair["prefill"][0] * pair["decode"][0])


def _roofline(arithmetic, memory):
    return (arithmetic**3 + memory**3) ** (1 / 3)


def _every_setting(space, phase, api, isa):
    batches = space.batches if phase == "prefill" else [256]
    plain = [Setting(*place, batch, gpu=api, isa=isa) for place in space.placements for batch in batches]
    if api == "off" or isa != space.isas[0]:  # an older instruction set is slower on every simulated board
        return plain
    split = [each._replace(gpu_layers=count) for each in plain for count in range(1, LAYERS + 1)]
    for key, values in GPU_VARIANTS[phase].items():
        split = [each._replace(**{key: value}) for each in split for value in values]
    return plain + split


class SimulatedRunner:
    def __init__(self, board, seed=0, noise=0.05):
        self.board, self.noise = board, noise
        self.now = LOAD_SECONDS  # the command's own load, which names the model
        self.celsius, self.speed = 45.0, 1.0
        self._gpu_used = 0.0
        self._random = random.Random(seed)
        self._loaded, self._api, self._compiled = set(), None, set()

    def clock(self):
        return self.now

    def ready(self, setting):
        if setting.gpu == "off":
            return setting.isa in self._loaded
        return self._api == (setting.gpu, setting.isa) and setting.kernels in self._compiled

    def prepare(self, setting, limit):
        if setting.gpu == "off":
            self.spend(0.3 if self._loaded else LOAD_SECONDS, limit)
            self._loaded.add(setting.isa)
            return
        gpu, seconds = self.board.gpu, LOAD_SECONDS * (self._api != (setting.gpu, setting.isa))
        if setting.kernels not in self._compiled:
            known = any(kernels[0] == setting.gpu for kernels in self._compiled)
            seconds += gpu.variant_seconds if known else gpu.first_seconds
        self.spend(seconds, limit)
        self._api = setting.gpu, setting.isa
        self._compiled.add(setting.kernels)

    def measure(self, setting, work, limit):
        assert self.ready(setting)
        seconds, cpu_seconds, joules = self.board.token(work.phase, setting, work.depth, self.speed)
        error = math.exp(self._random.gauss(0, self.noise))
        once = seconds * error * work.tokens
        rows = max(1, work.tokens // PROMPT_TOKENS)
        untimed = self.board.step(setting, rows, work.depth, True, self.speed)[0]  # a warm-up, or the logits
        untimed += 1.5 * WARM_SECONDS * (setting.gpu_layers and self.now - self._gpu_used > WARM_SECONDS)
        self.spend(once * math.ceil(MIN_TRIAL_SECONDS / once) + untimed, limit, joules / seconds)
        self._gpu_used = self.now if setting.gpu_layers else self._gpu_used
        return Measurement(
            seconds * error, cpu_seconds * error, joules * error, f"{work.phase} at {work.depth}"
        )

    def sensors(self):
        self.spend(THINKING_SECONDS, math.inf)
        return Sensors(self.celsius, self.speed) if self.board.heat else Sensors()

    def spend(self, seconds, limit, watts=3.0):
        self.now += min(seconds, limit)
        if heat := self.board.heat:
            goal = 30 + heat.per_watt * watts
            self.celsius = goal + (self.celsius - goal) * math.exp(-min(seconds, limit) / heat.seconds)
            if not heat.trip - 4 < self.celsius < heat.trip:
                self.speed = heat.slow if self.celsius >= heat.trip else 1.0
        if seconds > limit:
            self._api = None
            raise TrialError(f"it was stopped after {limit:.0f} s")


def tuned(runner, budget=60.0, measure="seconds", soak_seconds=0.0, overtime=0.0, before=None):
    """The search, its winners, and what the soak found."""
    search = Search(Trials(runner, runner.board.space, 0.0, budget, overtime=overtime), measure, before)
    winners = search.run()
    return search, *(soak(search, winners, soak_seconds) if soak_seconds else (winners, {}))


A76 = Cluster("Cortex-A76", (0, 1, 2, 3), 46e9, 9e9, 1.5)
PI_5 = SimulatedBoard((A76,), (9e9, 11.9e9, 10.6e9, 9.6e9), Mali(4e9, 2e9, apis=("vulkan",)))
A78 = SimulatedBoard(
    (Cluster("Cortex-A78", (0, 1, 2, 3), 50e9, 9e9, 1.2),),
    (9e9, 15e9, 18e9, 19e9),
    Mali(50e9, 9e9, driver=0.6, crowding=0.045),
)
BOARDS = {
    "four A78, small Mali": A78,
    "the same, on one core": replace(A78, most_cores=1),
    "RK3588": SimulatedBoard(
        (replace(A76, cpus=(4, 5, 6, 7), macs=44e9), Cluster("Cortex-A55", (0, 1, 2, 3), 13e9, 3e9, 0.3)),
        (9e9, 16e9, 20e9, 22e9, 22e9, 22e9, 22e9, 21e9),
        Mali(200e9, 14e9),
    ),
    "Pi 5": PI_5,
    "GPU wins prefill only": SimulatedBoard(
        (Cluster("Cortex-A55", (0, 1, 2, 3), 14e9, 3e9, 0.35),),
        (3e9, 4.8e9, 5.4e9, 5.6e9),
        Mali(330e9, 3e9, tiles={2: 0.7, 4: 0.85, 8: 1.0}),
        isas={"dotprod": 1.0, "neon": 0.5},
    ),
    "throttling": replace(PI_5, gpu=None, bus=(9e9, 12e9, 13.5e9, 14.5e9), heat=Heat()),
}
