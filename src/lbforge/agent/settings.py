"""The agent's configuration file."""

import json
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Network
from pathlib import Path
from typing import Any

from lbforge.agent.addresses.settings import AddressSettings, address_settings
from lbforge.agent.ingress.settings import ClassSettings, class_settings
from lbforge.agent_api.version import require_version
from lbforge.errors import InputError

DEFAULT_CNI_CONF_DIR = Path("/etc/cni/net.d")


@dataclass(frozen=True)
class Ipv6Ranges:
    pods: IPv6Network
    services: IPv6Network


@dataclass(frozen=True)
class NetworkSettings:
    node_name: str
    node_ip: IPv4Address
    backend: str
    cluster_cidr: IPv4Network
    mtu: int | None
    vxlan_port: int
    cni_conf_dir: Path
    ipv6: Ipv6Ranges | None = None


@dataclass(frozen=True)
class BalancerSettings:
    backends_file: Path
    socket_directory: Path
    tls_directory: str
    pulse: bool


@dataclass(frozen=True)
class Settings:
    node_name: str
    api_server: tuple[str, int]
    ca_file: str
    cert_file: str
    key_file: str
    health_port: int
    network: NetworkSettings | None
    balancer: BalancerSettings | None
    addresses: AddressSettings | None
    ingress_classes: tuple[ClassSettings, ...]
    etcd_port: int | None  # On a host with an API server.
    cni_conf_dir: Path  # Where a conflist may be left from before the network was turned off.


def load_settings(path: Path) -> Settings:
    try:
        raw = json.loads(path.read_text())
        require_version(raw, path)
        host, _, port = raw["api_server"].rpartition(":")
        return Settings(
            node_name=raw["node_name"],
            api_server=(host.strip("[]"), int(port)),
            ca_file=raw["ca_file"],
            cert_file=raw["cert_file"],
            key_file=raw["key_file"],
            health_port=int(raw["health_port"]),
            network=None if raw["network"] is None else _network(raw),
            balancer=_balancer(raw["balancer"]) if raw.get("balancer") else None,
            addresses=address_settings(raw["addresses"]) if raw.get("addresses") else None,
            ingress_classes=tuple(map(class_settings, raw.get("ingress_classes", ()))),
            etcd_port=int(raw["etcd_port"]) if raw.get("etcd_port") else None,
            cni_conf_dir=Path(raw.get("cni_conf_dir", DEFAULT_CNI_CONF_DIR)),
        )
    except KeyError as error:
        raise InputError(f"{path}: the key {error} is missing") from error
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: {error}") from error


def _balancer(raw: dict[str, Any]) -> BalancerSettings:
    return BalancerSettings(
        backends_file=Path(raw["backends_file"]),
        socket_directory=Path(raw["socket_directory"]),
        tls_directory=raw["tls_directory"],
        pulse=bool(raw["pulse"]),
    )


def _network(raw: dict[str, Any]) -> NetworkSettings:
    network = raw["network"]
    if network["backend"] not in ("vxlan", "direct"):
        raise ValueError(f"network.backend is {network['backend']!r}, not 'vxlan' or 'direct'")
    try:
        node_ip = IPv4Address(raw["node_ip"])
    except ValueError as error:
        raise ValueError(f"the pod network needs an IPv4 node_ip: {error}") from error
    return NetworkSettings(
        node_name=raw["node_name"],
        node_ip=node_ip,
        backend=network["backend"],
        cluster_cidr=IPv4Network(network["cluster_cidr"]),
        mtu=None if network["mtu"] is None else int(network["mtu"]),
        vxlan_port=int(network["vxlan_port"]),
        cni_conf_dir=Path(network["cni_conf_dir"]),
        ipv6=_ipv6_ranges(network["ipv6"]) if network.get("ipv6") else None,
    )


def _ipv6_ranges(raw: dict[str, str]) -> Ipv6Ranges:
    return Ipv6Ranges(IPv6Network(raw["pods"]), IPv6Network(raw["services"]))
