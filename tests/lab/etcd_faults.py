"""Broken links, a full database and new addresses, and what should follow."""

import json
import os
import re
from contextlib import contextmanager

from tests.lab.corruption import ETCDCTL
from tests.lab.harness import eventually
from tests.lab.membership import etcd_members
from tests.lab.workloads import manifest

QUOTA = "services.etcd.extra_args.quota-backend-bytes"


def leader_and_followers(lab):
    status = json.loads(lab.sh("cp1", f"{ETCDCTL} endpoint status --write-out=json"))[0]["Status"]
    members = etcd_members(lab, "cp1")
    (leader,) = (host for host, member in members.items() if member["ID"] == status["leader"])
    return leader, *sorted(members.keys() - {leader})


@contextmanager
def dropping(lab, host, source, match=""):
    """`host` drops the packets that come from `source`."""
    rule = f"INPUT --source {lab.addresses[source]} {match} --jump DROP"
    lab.sh(host, f"iptables --insert {rule}")
    try:
        yield
    finally:
        lab.sh(host, f"iptables --delete {rule}")


def assert_refused_across(lab, ends, *command):
    before = lab.all_containers()
    refusal = lab.lbforge(*command, status=3).stderr
    (named,) = set(re.findall(r"link \w+ (\w+) \w+ (\w+) is broken", refusal))
    assert set(named) == set(ends), refusal
    assert "services.etcd" not in refusal
    assert lab.all_containers() == before
    return refusal


def assert_nothing_restarts_across_followers(lab):
    _, first, second = leader_and_followers(lab)
    link = f"link between {first} and {second} is broken"

    def is_named():
        report = lab.lbforge("status", status=1).stdout
        assert link in " ".join(report.split()), report
        return True

    with dropping(lab, first, second, "--protocol tcp"):
        assert_refused_across(lab, (first, second), "restart", "--service=etcd")
        eventually(is_named)
    eventually(lab.healthy)


def fill_etcd(lab):
    for _ in range(60):
        ballast = manifest("v1", "ConfigMap", "ballast", data={"x": os.urandom(450_000).hex()})
        apply = ("kubectl", "apply", "--server-side", "--filename=-")
        written = lab.execute(None, *apply, input=json.dumps(ballast), status=None)
        if written.returncode:
            break
    assert "database space exceeded" in written.stderr


def assert_a_larger_quota_makes_room(lab):
    lab.kubectl("cordon", "cp1")  # No budget is left, and a full etcd lifts no cordon.
    fill_etcd(lab)
    failure = lab.lbforge("up", status=1).stderr
    assert "etcd is full" in failure
    assert "lbforge etcd defrag" in failure
    lab.set(QUOTA, 256 << 20)
    assert "alarm is lifted" in lab.lbforge("plan").stdout
    lab.lbforge("up", "--yes")
    lab.kubectl("uncordon", "cp1")
    lab.kubectl("create", "configmap", "after")
    lab.kubectl("delete", "configmap", "after", "ballast")


def renumber(lab, host, address):
    """On the host, which loses its old address, and in the cluster file."""
    old = lab.addresses[host]
    lab.sh(
        host,
        f"""length=$(ip -o address show to {old} | sed 's|.*inet [0-9.]*/\\([0-9]*\\).*|\\1|')
        route=$(ip route show default)
        ip address delete {old}/$length dev eth0
        ip address add {address}/$length dev eth0
        ip route replace $route""",
    )
    lab.addresses[host] = address
    with lab.edited() as document:
        next(n for n in document["nodes"] if n["hostname_override"] == host)["address"] = address


def assert_followed(lab, host):
    def node_address():
        return lab.nodes()[host]["status"]["addresses"][0]["address"]

    eventually(lambda: node_address() == lab.addresses[host])
    lab.assert_settled()
