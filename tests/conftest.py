import os

import pytest

pytest.register_assert_rewrite("tests.lab.harness", "tests.lab.observers", "tests.lab.workloads")
pytest.register_assert_rewrite("tests.vm.machine", "tests.vm.pods")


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
