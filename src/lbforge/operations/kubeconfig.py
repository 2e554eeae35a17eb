"""The administrator's kubeconfig."""

from pathlib import Path

import yaml

from lbforge.balancer.haproxy import API_PORT
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.paths import kubeconfig_path
from lbforge.pki.certificates import Subject
from lbforge.services.credentials import kubeconfig
from lbforge.services.rbac import ADMIN_GROUP
from lbforge.state.model import State
from lbforge.state.store import write_private


def api_url(host: str, port: int) -> str:
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def admin_kubeconfig(config: ClusterConfig, state: State, usable: list[str]) -> dict[str, object]:
    """The main context is the endpoint, or a usable control-plane host. Each has its own too."""
    urls = {n.name: api_url(n.address, API_PORT) for n in config.with_role(Role.CONTROLPLANE)}
    main = urls[min(urls, key=lambda name: name not in usable)]
    if state.endpoint and state.endpoint.host:
        main = api_url(state.endpoint.host, state.endpoint.port)
    servers = {config.cluster_name: main}
    servers |= {f"{config.cluster_name}-{name}": url for name, url in urls.items()}
    pair = state.keyring.issue(Subject("workstation", "kube-admin", group=ADMIN_GROUP))
    return kubeconfig(servers, f"kube-admin-{config.cluster_name}", state.keyring.ca(), pair)


def as_yaml(document: dict[str, object]) -> str:
    return yaml.safe_dump(document, sort_keys=False)


def write_kubeconfig(config: ClusterConfig, state: State, usable: list[str]) -> Path:
    path = kubeconfig_path(config.path)
    write_private(path, as_yaml(admin_kubeconfig(config, state, usable)))
    return path
