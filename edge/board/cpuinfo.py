"""What /proc/cpuinfo says."""

import re
from typing import NamedTuple


class CpuInfo(NamedTuple):
    cores: dict[int, str]  # each CPU's design: implementer and part on ARM, the model's name elsewhere
    features: frozenset[str]  # that every CPU has
    board: str
    hardware: str
    is_32_bit: bool


def parse(text: str) -> CpuInfo:
    cpus: dict[int, dict[str, str]] = {}
    last: dict[str, str] = {}
    fields: dict[str, str] = {}
    for line in text.splitlines():
        key, _, value = (part.strip() for part in line.partition(":"))
        if key == "processor" and value.isdecimal():
            fields = cpus[int(value)] = {}
        fields[key] = last[key] = value
    # Old kernels describe the design once, after the last CPU's number.
    described = {cpu: last | own for cpu, own in cpus.items()}
    lists = [set(each.get("Features", each.get("flags", "")).split()) for each in described.values()]
    features = frozenset(set.intersection(*lists) if lists else ())
    return CpuInfo(
        {cpu: _design(each) for cpu, each in described.items()},
        features,
        last.get("Model", ""),
        # A Raspberry Pi's kernel calls every one of its chips BCM2835.
        "" if "Model" in last else last.get("Hardware", ""),
        bool(re.match("[4-7]", last.get("CPU architecture", "")) or features & {"thumb", "vfp"}),
    )


def _design(fields: dict[str, str]) -> str:
    if "CPU part" in fields:
        return f"{fields.get('CPU implementer', '0x41')}/{fields['CPU part']}"
    return fields.get("model name", "")
