"""Made-up copies of a board's proc/ and sys/."""

A53, A55, A72, A73, A76, A78 = 0xD03, 0xD05, 0xD08, 0xD09, 0xD0B, 0xD41
CPU = "sys/devices/system/cpu"
TREE = "sys/firmware/devicetree/base"


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # writing over a file waits for the disk
        path.write_text(f"{content}\n")
    return root


def cpuinfo(parts, features="fp asimd asimddp", implementer=0x41):
    each = "processor\t: {}\nFeatures\t: {}\nCPU implementer\t: {:#04x}\nCPU part\t: {:#05x}\n"
    paragraphs = (each.format(cpu, features, implementer, part) for cpu, part in enumerate(parts))
    return {"proc/cpuinfo": "\n".join(paragraphs)}


def tree(*names):
    return {f"{TREE}/compatible": "\0".join(names) + "\0"}


def policy(cpus, mhz, governor="schedutil", now=None, limit=None):
    values = {
        "related_cpus": " ".join(map(str, cpus)),
        "scaling_governor": governor,
        "cpuinfo_max_freq": mhz * 1000,
        "scaling_max_freq": (limit or mhz) * 1000,
        "scaling_cur_freq": (now or mhz) * 1000,
    }
    return {f"{CPU}/cpufreq/policy{cpus[0]}/{name}": value for name, value in values.items()}


def zone(celsius, *trips, number=0, name="cpu-thermal"):
    values = {"type": name, "temp": round(celsius * 1000)}
    for index, (kind, at) in enumerate(trips):
        values |= {f"trip_point_{index}_type": kind, f"trip_point_{index}_temp": at * 1000}
    return {f"sys/class/thermal/thermal_zone{number}/{key}": value for key, value in values.items()}


RK3588 = cpuinfo([A55] * 4 + [A76] * 4) | tree("radxa,rock-5b", "rockchip,rk3588")
