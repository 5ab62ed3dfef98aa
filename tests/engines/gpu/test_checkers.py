"""Vulkan's validation layers and oclgrind. `make gpu` takes oclgrind through every kernel too."""

from tools.stress.gpu.checkers import reports

FAULTS = {
    "opencl": ({"SHIM_FIND": "if (ID == 0u && SIDE == 0u)", "SHIM_PUT": "if (ID < 2u)"}, "data race"),
    "vulkan": ({"SHIM_NO_BARRIER": "1"}, "SYNC-HAZARD"),
}


def test_they_report_nothing(api, tiny):
    assert reports(api, tiny, *["--every-kernel"] * (api == "vulkan")) == ""


def test_they_would_report_a_race(api, tiny, apart):
    environment, report = FAULTS[api]
    assert report in apart(reports, api, tiny, **environment)
