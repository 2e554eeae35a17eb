"""Every certificate that a cluster needs, each under the name of its files in RKE's style."""

import re
from dataclasses import dataclass, replace

from lbforge.errors import InputError
from lbforge.pki.certificates import KeyPair, Subject
from lbforge.pki.keyring import Authority, BlankKeyring, slot_of
from lbforge.plan.hosts import plan_hosts
from lbforge.services import credentials, etcd, kubelet
from lbforge.services.cluster import Cluster

AUTHORITY_NAMES: dict[Authority, str] = {
    "kubernetes": "kube-ca",
    "etcd": "kube-etcd-ca",
    "front-proxy": "kube-apiserver-requestheader-ca",
}
OPERATOR_NAME = "lbforge-admin"


@dataclass(frozen=True)
class Identity:
    name: str
    subject: Subject
    authority: Authority

    @property
    def slot(self) -> str:
        return slot_of(self.subject, self.authority)


def identities(cluster: Cluster) -> list[Identity]:
    """Found by planning with a keyring that only takes notes, so that no list can fall behind."""
    asked: dict[str, tuple[Subject, Authority]] = {}

    class Recorder(BlankKeyring):
        def issue(self, subject: Subject, authority: Authority = "kubernetes") -> KeyPair:
            asked[slot_of(subject, authority)] = (subject, authority)
            return super().issue(subject, authority)

    recorder = Recorder()
    plan_hosts(replace(cluster, keyring=recorder))
    admin = credentials.admin_subject(cluster.admissions)
    for subject in (credentials.OPERATOR, admin, credentials.HEALTH_CHECKER):
        recorder.issue(subject)
    if cluster.etcd_members:
        recorder.issue(credentials.ETCD_OPERATOR, "etcd")

    addresses = {member.name: member.node.internal_address for member in cluster.members}
    found: dict[str, Identity] = {}
    for subject, authority in asked.values():
        name = _name(subject, authority).format(addresses.get(subject.holder))
        name = re.sub(r"[^a-z0-9]+", "-", name.lower())
        if name in found:
            hosts = f"{found[name].subject.holder} and {subject.holder}"
            raise InputError(f"{hosts} would both have a certificate named {name}")
        found[name] = Identity(name, subject, authority)
    return [found[name] for name in sorted(found)]


def _name(subject: Subject, authority: Authority) -> str:
    """With {} for the host's address. Clients of the same name share a certificate."""
    name, host = subject.common_name, subject.holder
    if subject.server_names:
        servers = {etcd.member_name(host): "kube-etcd", kubelet.NAME: "kube-kubelet"}
        return servers.get(name, name) + "-{}"
    if authority == "front-proxy":
        return "kube-apiserver-proxy-client"
    if authority == "etcd":
        return f"{name}-etcd-client"
    clients = {
        credentials.OPERATOR.common_name: OPERATOR_NAME,
        credentials.node_user(host): "kube-node-{}",
        credentials.agent_user(host): "lbforge-agent-{}",
    }
    return clients.get(name, name.removeprefix("system:"))
