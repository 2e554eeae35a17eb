"""Reading `check`'s report, and faults for it to find."""

from contextlib import contextmanager

FROM_EVERY_NODE = {
    *("pod", "pod-network", "packet-size", "service", "node-port", "host-port"),
    *("dns", "api", "logs", "exec"),
}
LEFTOVERS = "jobs,pods,services,validatingwebhookconfigurations"


def failures(lab):
    """The detail of each failed check, by its name and host."""
    report = lab.json("check", status=1)
    assert report["passed"] is False
    return {(c["name"], c["host"]): c["detail"] for c in report["checks"] if not c["passed"]}


def passes(lab):
    """The names and hosts of the checks that passed, and of those that were skipped."""
    report = lab.json("check")
    assert report["passed"] is True
    return tuple(
        {(c["name"], c["host"]) for c in report["checks"] if c["skipped"] is skipped}
        for skipped in (False, True)
    )


def leftovers(lab):
    selection = ("--namespace=kube-system", "--selector=lbforge.io/check", "--output=name")
    tasks = [name for _, name in lab.all_containers() if "-task-" in name]
    return lab.kubectl("get", LEFTOVERS, *selection).split() + tasks


@contextmanager
def dropping(lab, host, match, target="DROP"):
    lab.sh(host, f"iptables --insert INPUT {match} --jump {target}")
    try:
        yield
    finally:
        lab.sh(host, f"iptables --delete INPUT {match} --jump {target}")


@contextmanager
def stopped(lab, host, container):
    lab.sh(host, f"docker stop {container}")
    try:
        yield
    finally:
        lab.sh(host, f"docker start {container}")
