"""The settings that are worth trying on a board, and the work that times them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from edge.config.schema import PHASES
from edge.protocol.limits import MAX_GPU_CHUNK, MAX_THREADS
from edge.tune.runner import DECODE_TOKENS, PROMPT_TOKENS, Setting

COUNTS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48)  # of threads
BATCHES = (PROMPT_TOKENS, 64, 128, 256, 512)
SHORT_CHUNKS = 4  # enough to show how a GPU and the CPU overlap
GPU_VARIANTS: dict[str, dict[str, tuple[int, ...]]] = {
    "prefill": {"gpu_tile": (2, 4, 8), "gpu_group": (32, 64, 128), "gpu_chunk": (16, 32, 64, 128)},
    "decode": {"gpu_group": (32, 64, 128)},  # a single row has no tiles and no chunks
}


class Cores(NamedTuple):
    """The CPUs of one design that this process may use."""

    name: str
    cpus: tuple[int, ...]
    speed: float  # of one core, relative to the other designs; only a prior, which measurements overrule


def places(settings: Iterable[Setting]) -> set[tuple[int, tuple[int, ...]]]:
    return {(each.threads, each.cpus) for each in settings}


@dataclass(frozen=True)
class SearchSpace:
    clusters: Sequence[Cores]  # the fastest first
    most_threads: int  # that the quota allows
    untuned: Setting  # what this board runs without a measured profile
    layers: int
    depths: tuple[int, ...]  # at which every trial runs, the shallowest first
    extra_depths: tuple[int, ...] = ()  # at which only the winners run, if there is time
    gpus: tuple[str, ...] = ()
    isas: tuple[str | None, ...] = (None,)  # the likeliest to be fastest first
    most_cores: int | None = None
    # False for llama.cpp, which has no kernel variants, and fixes the GPU's layers at load for both phases.
    native: bool = True
    cpu_layers: int = 0  # the last layers, which no GPU can take: those from the first with experts on
    phases: tuple[str, ...] = PHASES  # an encoder has only the first

    @property
    def most_gpu_layers(self) -> int:
        return self.layers - self.cpu_layers

    @cached_property
    def placements(self) -> list[tuple[int, tuple[int, ...]]]:
        """Pairs of a thread count and its CPUs: the fastest clusters that fit, and each slow one alone."""
        most = min(self.most_threads, self.most_cores or MAX_THREADS, MAX_THREADS)
        found: list[tuple[int, tuple[int, ...]]] = []
        cpus: tuple[int, ...] = ()
        for cluster in self.clusters:
            fewest, cpus = len(cpus) + 1, cpus + cluster.cpus
            counts = sorted({*COUNTS, len(cpus), most})
            found += [(count, cpus) for count in counts if fewest <= count <= min(len(cpus), most)]
        found += [(min(len(cluster.cpus), most), cluster.cpus) for cluster in self.clusters[1:]]
        return [(count, tuple(sorted(cpus[: self.most_cores]))) for count, cpus in found]

    @cached_property
    def default(self) -> Setting:
        """The untuned setting, or the nearest that the limits allow. It gives the reference logits."""
        untuned = self.untuned
        threads, cpus = min(
            self.placements,
            key=lambda each: (not set(each[1]) & set(untuned.cpus), abs(each[0] - untuned.threads)),
        )
        return Setting(threads, cpus, untuned.batch, isa=untuned.isa)

    @cached_property
    def batches(self) -> list[int]:
        return sorted({self.untuned.batch, *BATCHES})

    def allows(self, setting: Setting) -> bool:
        placed = (setting.threads, setting.cpus) in self.placements
        return placed and setting.gpu in ("off", *self.gpus) and setting.isa in self.isas

    def capacity(self, setting: Setting) -> float:
        speeds = [cluster.speed for cluster in self.clusters for cpu in cluster.cpus if cpu in setting.cpus]
        return sum(speeds[: setting.threads]) or 1.0

    def load_key(self, setting: Setting) -> Hashable:
        """What is fixed when a model is loaded, and so must be equal in both phases."""
        return setting.gpu, setting.isa, 0 if self.native else setting.gpu_layers

    def cpu_partner(self, setting: Setting, other: Setting) -> Setting:
        """`setting` moved to the CPU, with the load key of `other`, so that one model can run both."""
        shared = setting.on_cpu(other.gpu)._replace(isa=other.isa)
        return shared if self.native else shared._replace(gpu_layers=other.gpu_layers)

    def tokens(self, phase: str, setting: Setting) -> int:
        """A prefill trial is one step."""
        return DECODE_TOKENS if phase == "decode" else max(1, setting.batch // PROMPT_TOKENS) * PROMPT_TOKENS

    def shortened(self, phase: str, setting: Setting) -> Setting:
        """The setting with the smallest batch that still shows its speed, which makes a trial cheap."""
        if phase == "decode":
            return setting
        batch = SHORT_CHUNKS * setting.gpu_chunk if self.overlaps(setting) else PROMPT_TOKENS
        return setting._replace(batch=min(batch, setting.batch))

    def overlaps(self, setting: Setting) -> bool:
        """Whether a step goes through the GPU and the CPU in chunks."""
        return self.native and 0 < setting.gpu_layers < self.layers and setting.gpu_chunk < setting.batch

    def neighbours(self, phase: str, setting: Setting) -> list[Setting]:
        """Settings with other threads, CPUs and GPU layers, and those that change one other field."""
        found = [
            setting._replace(threads=threads, cpus=cpus, gpu_layers=layers)
            for threads, cpus in self.placements
            for layers in self._layer_counts(setting, (threads, cpus) == setting[:2])
        ]
        variants = [setting._replace(batch=batch) for batch in self.batches if phase == "prefill"]
        if setting.gpu == "off":
            variants += [setting._replace(isa=isa) for isa in self.isas]
        elif setting.gpu_layers and self.native:
            for key, values in GPU_VARIANTS[phase].items():
                variants += [setting._replace(**{key: each}) for each in values]  # type: ignore[arg-type]
        # A faster kernel moves the best split, and shows most clearly with the most layers.
        counts = [*self._near(setting), *[self.most_gpu_layers] * bool(setting.gpu_layers and self.native)]
        found += [variant._replace(gpu_layers=layers) for variant in variants for layers in counts]
        found += [self.shortened(phase, each) for each in found]
        if phase == "prefill" and self.native:  # with all the layers, larger steps are cut to this anyway
            found += [each._replace(batch=MAX_GPU_CHUNK) for each in found if each.gpu_layers == self.layers]
        return list(dict.fromkeys(map(self._canonical, found)))

    def _canonical(self, setting: Setting) -> Setting:
        """Reset a chunk size that has no effect, so that equivalent settings compare equal."""
        plain = setting._replace(gpu_chunk=self.default.gpu_chunk)
        return setting if self.overlaps(setting) or self.overlaps(plain) else plain

    def layers_for(self, share: float) -> int:
        return max(1, round(share * self.most_gpu_layers))

    def _near(self, setting: Setting) -> list[int]:
        now, step = setting.gpu_layers, self.layers_for(1 / 24)
        if not now or not self.native:
            return [now]
        return [count for count in (now - step, now, now + step) if 0 < count <= self.most_gpu_layers]

    def _layer_counts(self, setting: Setting, every: bool) -> Sequence[int]:
        if not setting.gpu_layers:
            return [0]
        if every and self.native:
            return range(1, self.most_gpu_layers + 1)
        return [*self._near(setting), *(self.layers_for(count / 4) for count in range(1, 5))]
