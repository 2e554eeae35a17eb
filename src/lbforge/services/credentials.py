"""Certificates and kubeconfigs as files."""

import base64
from collections.abc import Mapping

from lbforge.balancer.haproxy import LOCAL_PORT
from lbforge.pki.certificates import KeyPair, Subject
from lbforge.services.cluster import Cluster
from lbforge.services.process import File, json_file

LOOPBACK = ("localhost", "127.0.0.1")
ADMIN_GROUP = "lbforge:admins"

# The workstation's identities. lbforge's own is in system:masters, to make the first role bindings.
OPERATOR = Subject("workstation", "lbforge", group="system:masters")
ETCD_OPERATOR = Subject("workstation", "lbforge")
ADMIN = Subject("workstation", "kube-admin", group=ADMIN_GROUP)
HEALTH_CHECKER = Subject("workstation", "lbforge:health-check")


def pair_files(stem: str, pair: KeyPair) -> dict[str, File]:
    return {f"{stem}.crt": File(pair.certificate), f"{stem}.key": File(pair.key, secret=True)}


def kubeconfig(
    servers: Mapping[str, str], user: str, ca: str, pair: KeyPair, names: Mapping[str, str] = {}
) -> dict[str, object]:
    """One context for each named server; the first is the current one.

    `names` has the name to verify, for each URL whose host the certificate may lack.
    """

    def encoded(text: str) -> str:
        return base64.b64encode(text.encode()).decode()

    def cluster(url: str) -> dict[str, str]:
        name = {"tls-server-name": names[url]} if url in names else {}
        return {"server": url, "certificate-authority-data": encoded(ca), **name}

    identity = {
        "client-certificate-data": encoded(pair.certificate),
        "client-key-data": encoded(pair.key),
    }
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(servers)),
        "contexts": [{"name": n, "context": {"cluster": n, "user": user}} for n in servers],
        "clusters": [{"name": name, "cluster": cluster(url)} for name, url in servers.items()],
        "users": [{"name": user, "user": identity}],
    }


def local_kubeconfig(cluster: Cluster, subject: Subject) -> File:
    """For a component, which reaches the API servers through its own node's HAProxy."""
    servers = {"local": f"https://127.0.0.1:{LOCAL_PORT}"}
    pair = cluster.keyring.issue(subject)
    return json_file(kubeconfig(servers, "local", cluster.keyring.ca(), pair), secret=True)
