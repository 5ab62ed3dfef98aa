import itertools
import threading

import pytest

from edge.board import clocks
from edge.board.power import find_meter
from edge.board.thermal import Thermometer
from tests.board.sysroots import CPU, policy, write, zone

ZONE = "sys/class/thermal/thermal_zone0"
MONITOR = "sys/class/hwmon/hwmon0"


def test_a_board_without_sensors(tmp_path):
    assert (Thermometer(tmp_path).read(), find_meter(tmp_path), clocks.policies(tmp_path)) == (None, None, [])


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        (zone(50, ("passive", 75), ("passive", 70), ("critical", 95)), 70),
        (zone(50, ("active", 50), ("critical", 110)), 80),
        (zone(50, ("passive", -274), ("critical", 85)), 75),
        (
            zone(50, ("passive", 70), ("passive", 99))
            | {f"{ZONE}/cdev0_trip_point": 0, f"{ZONE}/cdev0/type": "hot-surface-alert"}
            | {f"{ZONE}/cdev1_trip_point": 1, f"{ZONE}/cdev1/type": "cpufreq-cpu0"},
            99,
        ),
    ],
)
def test_where_throttling_starts(tmp_path, files, limit):
    assert Thermometer(write(tmp_path, files)).read() == ("cpu-thermal", 50, limit)


def test_the_chips_zone_that_is_nearest_its_limit(tmp_path):
    files = zone(70, ("passive", 95)) | zone(65, ("passive", 70), number=1, name="gpu-thermal")
    files |= zone(44, ("passive", 45), number=2, name="battery") | zone(-256, number=3, name="soc")
    thermometer = Thermometer(write(tmp_path, files))
    assert thermometer.read() == ("gpu-thermal", 65, 70)
    write(tmp_path, {"sys/class/thermal/thermal_zone1/temp": ""})
    assert thermometer.read().zone == "cpu-thermal"


def test_clocks(tmp_path):
    write(tmp_path, policy([0, 1], 1800, now=600) | policy([2], 2400, "performance", limit=2100, now=2100))
    assert clocks.policies(tmp_path)[1][:5] == ((2,), "performance", 2100, 2400, 2100)
    assert [each.mhz for each in clocks.policies(tmp_path)] == [600, 2100]


def test_clocks_of_a_kernel_without_policies(tmp_path):
    write(tmp_path, {f"{CPU}/cpu3/cpufreq/cpuinfo_max_freq": 1500000})
    assert clocks.policies(tmp_path)[0][:4] == ((3,), "", None, 1500)


def ina3221(*labels):
    files = {f"{MONITOR}/name": "ina3221", f"{MONITOR}/in4_input": 9, f"{MONITOR}/curr4_input": 9}
    for n, label in enumerate(labels, 1):
        files |= {f"{MONITOR}/in{n}_label": label, f"{MONITOR}/in{n}_input": 5000}
        files[f"{MONITOR}/curr{n}_input"] = 1000 * n
    return files


def supply(kind, status):
    values = {"type": kind, "status": status, "voltage_now": 4_000_000, "current_now": -500_000}
    return {f"sys/class/power_supply/main/{name}": value for name, value in values.items()}


@pytest.mark.parametrize(
    ("files", "name", "watts"),
    [
        (ina3221("VDD_IN", "VDD_SOC"), "VDD_IN", 5),
        (ina3221("VDD_GPU_SOC", "VDD_CPU_CV"), "VDD_GPU_SOC + VDD_CPU_CV", 15),
        ({f"{MONITOR}/name": "ina226", f"{MONITOR}/power1_input": 3_500_000}, "ina226", 3.5),
        (supply("Battery", "Discharging"), "main", 2),
    ],
)
def test_watts_add_up_to_joules(tmp_path, files, name, watts):
    now = [0]
    meter = find_meter(write(tmp_path, files), lambda: now[0])
    now[0] = 2
    assert (meter.name, meter.joules()) == (name, 2 * watts)


@pytest.mark.parametrize("files", [supply("USB", "Discharging"), supply("Battery", "Charging")])
def test_supplies_that_say_nothing_of_the_load(tmp_path, files):
    assert find_meter(write(tmp_path, files)) is None


def test_a_counter_wraps_and_misses_a_reading(tmp_path):
    package = "sys/class/powercap/intel-rapl:0"
    files = {f"{package}/energy_uj": 9_000_000, f"{package}/max_energy_range_uj": 10_000_000}
    meter = find_meter(write(tmp_path, files | {f"{package}:0/energy_uj": 1}))
    for count, total in ((9_500_000, 0.5), ("", 0.5), (2_000_000, 3)):
        write(tmp_path, {f"{package}/energy_uj": count})
        assert meter.joules() == total


def test_watts_are_sampled_only_inside_the_context(tmp_path):
    sampled, count = threading.Event(), itertools.count()

    def clock():
        if threading.current_thread().name == "edge-power":
            sampled.set()
        return next(count)

    with find_meter(write(tmp_path, ina3221("VDD_IN")), clock):
        assert sampled.wait(30)
    assert "edge-power" not in [thread.name for thread in threading.enumerate()]
