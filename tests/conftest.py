import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.lab.harness", "tests.lab.observers", "tests.lab.workloads")
pytest.register_assert_rewrite("tests.vm.machine", "tests.vm.pods")

# Hypothesis times its examples, and so would fail a test on a busy machine.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")

LAB_SUITES = {Path(__file__).parent / name for name in ("lab", "vm", "chaos")}


def pytest_itemcollected(item):
    if LAB_SUITES.intersection(item.path.parents):
        item.add_marker("lab")


def pytest_runtest_setup(item):
    if item.get_closest_marker("lab") and os.geteuid() != 0:
        pytest.skip("lab tests need root, to make namespaces and cgroups")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("lab") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a lab test may not be skipped in CI: {report.longrepr}"
    return report
