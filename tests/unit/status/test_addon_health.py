from datetime import timedelta

import pytest

from lbforge.commands.status.addons import Addon, judge
from lbforge.pki.keyring import now


def made(seconds_ago, **state):
    created = (now() - timedelta(seconds=seconds_ago)).isoformat()
    containers = [{"name": "main", "state": state}] if state else []
    return {
        "metadata": {"name": "web-1", "creationTimestamp": created},
        "status": {"containerStatuses": containers},
    }


@pytest.mark.parametrize(
    ("available", "pods", "severity", "words"),
    [
        (0, [(5, {"waiting": {"reason": "ContainerCreating"}})], None, ""),
        (1, [(5, {"waiting": {"reason": "CrashLoopBackOff"}})], "problem", "CrashLoopBackOff"),
        (2, [(5, {"terminated": {"exitCode": 1}})], "problem", "main exited with 1"),
        (0, [(600, {})], "problem", "0 of 2"),
        (1, [(600, {})], "warning", "1 of 2"),
        (0, [], "problem", "0 of 2"),
    ],
)
def test_a_workload_that_lacks_pods(available, pods, severity, words):
    addon = Addon("deployment", "shop", "web", available, 2)
    found = list(judge(addon, made(3600), [made(age, **state) for age, state in pods], "app=web"))
    assert [finding.severity for finding in found] == [severity] * bool(severity)
    assert all(words in f.message and "kubectl -n shop" in f.hint for f in found)
