"""A host that starts its listeners after the others have given up dialling."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from lbforge.cluster.connection import Effort
from lbforge.phases.preflight import ports as portcheck
from lbforge.progress import Progress

ADDRESSES = {"fast": "192.0.2.1", "slow": "192.0.2.2"}


@pytest.mark.parametrize(
    ("failures", "problems"),
    [
        (1, []),
        (2, ["fast: cannot reach slow on TCP port 10250 (refused); open it in the firewall"]),
    ],
)
def test_a_port_is_blocked_only_if_it_stays_so_once_all_listen(monkeypatch, failures, problems):
    outcomes = iter([True] * failures + [False])

    def running_task(host, image, command):
        dialled = json.loads(command[-1])["dial"]
        blocked = [target | {"reason": "refused"} for target in dialled if next(outcomes)]
        return nullcontext(json.dumps({"blocked": blocked}))

    def routes(want, seen, source, *_):
        return [("slow", 10250, "tcp")] if source.name == "fast" else []

    monkeypatch.setattr(portcheck.containers, "running_task", running_task)
    monkeypatch.setattr(portcheck.containers, "log_lines", lambda host, task, count: [task])
    monkeypatch.setattr(portcheck, "_routes", routes)
    members = [SimpleNamespace(name=name, ip=ip) for name, ip in ADDRESSES.items()]
    hosts = {
        m.name: SimpleNamespace(
            facts=SimpleNamespace(addresses={m.ip}), containers={}, info={"Architecture": "x86_64"}
        )
        for m in members
    }
    want = SimpleNamespace(
        check_ports=True, cluster=SimpleNamespace(members=members, images={"agent": "agent"})
    )
    observer = SimpleNamespace(
        seen=SimpleNamespace(hosts=hosts),
        host=hosts.get,
        provide=lambda *_: True,
        most_effort=Effort.BUILD,
        session=SimpleNamespace(progress=Progress()),
    )
    assert portcheck.blocked_ports(want, observer) == problems
