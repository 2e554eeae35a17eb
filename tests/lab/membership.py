"""Editing a lab's `nodes`, and a writer whose acknowledged writes must all survive it."""

import itertools
import json
import secrets
from contextlib import contextmanager

import yaml

from lbforge.lab.layout import ENDPOINT_ADDRESS, USER
from tests.lab.harness import eventually
from tests.lab.observers import api_client, observing

CONTROL, WORKER, MEMBER = ["controlplane", "etcd"], ["worker"], ["etcd"]
EVERYTHING = CONTROL + WORKER
# What a host keeps of a cluster that it has left: nothing.
REMAINS = """
    docker ps --all --quiet; ip -o link show type vxlan
    ls -d /etc/lbforge /var/lib/etcd/member /var/lib/kubelet/* /opt/lbforge 2>/dev/null || :"""


def list_nodes(lab, **roles):
    nodes = [
        {"address": lab.addresses[name], "hostname_override": name, "user": USER, "role": [*held]}
        for name, held in roles.items()
    ]
    lab.set("nodes", nodes)


def etcd_members(lab, host):
    """By host, as etcd's own client lists them."""
    listed = json.loads(lab.sh(host, "docker exec etcd etcdctl member list --write-out=json"))
    names = {f"https://{address}:2380": name for name, address in lab.addresses.items()}
    return {names[member["peerURLs"][0]]: member for member in listed["members"]}


def assert_as_listed(lab):
    nodes = yaml.safe_load(lab.config.read_text())["nodes"]
    voters = [node["hostname_override"] for node in nodes if "etcd" in node["role"]]
    members = etcd_members(lab, voters[0])
    assert {name: m.get("isLearner") for name, m in members.items()} == dict.fromkeys(voters)
    assert set(lab.nodes()) == {node["hostname_override"] for node in nodes}
    lab.assert_settled()


@contextmanager
def writing(lab):
    """Through the API's address, from before the block until after it."""
    call, batch, numbers = (
        api_client(lab, ENDPOINT_ADDRESS, 6443),
        secrets.token_hex(4),
        itertools.count(),
    )

    def write():
        metadata = {"name": f"w{batch}-{next(numbers)}", "labels": {"batch": f"w{batch}"}}
        body = {"metadata": metadata, "data": {"name": metadata["name"]}}
        return call("/api/v1/namespaces/default/configmaps", "POST", body)["data"]["name"]

    with observing(lab, None, write, interval=0.2) as writer:
        eventually(lambda: writer.results)
        yield writer
        so_far = len(writer.results)
        eventually(lambda: len(writer.results) > so_far)
    stored = lab.get("configmaps", f"--selector=batch=w{batch}")["items"]
    assert set(writer.results) <= {item["data"]["name"] for item in stored}
    print(f"{len(writer.results)} writes read back; not acknowledged: {writer.failures}")
