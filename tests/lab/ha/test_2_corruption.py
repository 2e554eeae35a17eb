"""Sixteen bytes inside a value change on one member's disk."""

import json
import secrets

import pytest

from tests.lab.balancing.clients import within
from tests.lab.harness import eventually
from tests.lab.membership import etcd_members
from tests.lab.observers import api_client
from tests.lab.workloads import manifest

ETCDCTL = "docker exec etcd etcdctl"
DATABASE = "/var/lib/etcd/member/snap/db"
DAMAGE = "X" * 16


def revision(lab, host):
    answer = lab.sh(host, f"{ETCDCTL} get /none --write-out=json")
    return json.loads(answer)["header"]["revision"]


def compact(lab, host):
    eventually(lambda: lab.sh(host, f"{ETCDCTL} put /padding x; {ETCDCTL} del /padding"))
    lab.sh(host, f"{ETCDCTL} compaction --physical {revision(lab, host)}")


def damage(lab, host, other, *, unnoticed):
    """Returns the name of a ConfigMap, which is also its value on the other members."""
    name = secrets.token_hex(8)
    lab.apply(manifest("v1", "ConfigMap", name, data={"word": f"<{name}>"}))
    revision(lab, host)  # It answers once it has the value.
    lab.sh(host, f"docker stop etcd; LC_ALL=C sed -i 's/<{name}>/<{DAMAGE}>/g' {DATABASE}")
    if unnoticed:
        # At its start a member compares itself with the others, unless they have compacted since.
        compact(lab, other)
    lab.sh(host, "docker start etcd")
    return name


def served(lab, host, name):
    """From the API server's cache."""
    path = f"/api/v1/namespaces/default/configmaps/{name}?resourceVersion=0"
    found = within(lab, None, lambda: api_client(lab, lab.addresses[host], 6443)(path))
    return found["data"]["word"].strip("<>")


def named_by_status(lab):
    report = lab.json("status", status=1)
    return [member["host"] for member in report["etcd"]["members"] if member["corrupt"]]


def assert_replaced_by_up(lab, host, name):
    before = {n: member["ID"] for n, member in etcd_members(lab, "cp1").items()}
    output = lab.lbforge("up")
    after = {n: member["ID"] for n, member in etcd_members(lab, "cp1").items()}
    assert {n for n in before if before[n] != after[n]} == {host}, output
    lab.sh(host, f"grep -q {DAMAGE} /var/lib/etcd/corrupt-*/member/snap/db")
    assert served(lab, host, name) == name
    assert lab.sh("cp1", f"{ETCDCTL} alarm list") == ""
    lab.kubectl("delete", "configmap", name)
    lab.assert_settled()


def lead(lab, host):
    members = etcd_members(lab, "cp1")
    endpoints = ",".join(member["clientURLs"][0] for member in members.values())
    etcdctl = f"docker exec --env ETCDCTL_ENDPOINTS={endpoints} etcd etcdctl"
    eventually(lambda: lab.sh("cp1", f"{etcdctl} move-leader {members[host]['ID']:x}"))


def test_a_member_that_serves_a_changed_value_is_named_and_replaced(lab):
    name = damage(lab, "cp3", "cp1", unnoticed=True)
    assert eventually(lambda: named_by_status(lab)) == ["cp3"]
    lab.sh("cp3", f"{ETCDCTL} get /registry/configmaps/default/{name} | grep -aq {DAMAGE}")
    assert "etcd on cp3 is corrupt" in lab.lbforge("restart", status=3).stderr
    assert_replaced_by_up(lab, "cp3", name)


@pytest.mark.long
def test_a_member_that_will_not_start_with_a_changed_value_is_replaced(lab):
    name = damage(lab, "cp2", "cp1", unnoticed=False)
    assert eventually(lambda: named_by_status(lab)) == ["cp2"]
    assert_replaced_by_up(lab, "cp2", name)


@pytest.mark.long
def test_a_corrupt_leader_raises_the_alarm_and_is_itself_replaced(lab):
    name = damage(lab, "cp3", "cp1", unnoticed=True)
    lab.sh("cp3", "docker restart kube-apiserver")
    eventually(lambda: serves_damage(lab, "cp3", name))
    lead(lab, "cp3")
    compact(lab, "cp1")
    eventually(lambda: "CORRUPT" in lab.sh("cp1", f"{ETCDCTL} alarm list"), interval=2)
    assert named_by_status(lab) == ["cp3"]
    assert "lift-alarm" in lab.lbforge("plan").stdout
    assert_replaced_by_up(lab, "cp3", name)


def serves_damage(lab, host, name):
    try:
        return served(lab, host, name) == DAMAGE
    except OSError:
        return False
