"""Changing sixteen bytes inside a value on one member's disk, and what should follow."""

import json
import secrets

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
    if unnoticed:
        eventually(lambda: revision(lab, host))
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


def assert_set_aside_by_up(lab, host):
    before = {n: member["ID"] for n, member in etcd_members(lab, "cp1").items()}
    kept = "ls -d /var/lib/etcd/corrupt-*/member 2>/dev/null | wc -l"
    copies = int(lab.sh(host, kept))
    output = lab.lbforge("up")
    after = {n: member["ID"] for n, member in etcd_members(lab, "cp1").items()}
    assert {n for n in before if before[n] != after[n]} == {host}, output
    assert int(lab.sh(host, kept)) == copies + 1
    lab.assert_settled()
