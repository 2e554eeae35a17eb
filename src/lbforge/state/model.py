"""The state file: format 1, or 2 with the user's own authorities, which format 1 cannot hold.

A field with a default may be added to the classes here. All else is a new format, a new field of
Keyring or Versions too: an older lbforge would drop it when it writes the file.
"""

import secrets
from operator import not_
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
)

from lbforge.config.certificates import duration_of
from lbforge.config.endpoint import Provider
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.releases import Versions
from lbforge.pki.certificates import check_pair
from lbforge.pki.encryption import Encryption
from lbforge.pki.keyring import AUTHORITIES, Keyring, new_keyring

FORMAT_VERSION = 2
ETCD_PATH = "services.etcd.path"


class _Stored(BaseModel):
    # Fields that a later lbforge added are kept, not dropped, when this one writes the file.
    model_config = ConfigDict(frozen=True, extra="allow")

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Login(_Stored):
    """How to reach a host once it has left the file. Never a secret."""

    user: str
    """Empty if the SSH config gives it."""
    port: int
    docker_socket: str
    agent: bool = False
    key_path: str | None = None
    """Only if it is not the file's top-level one."""
    cert_path: str | None = None
    states_port: bool = Field(default=False, exclude_if=not_)
    """A port of 22 was stated, and so outranks the SSH config's."""
    spelling: str | None = Field(default=None, exclude_if=not_)
    """The address as it was written, if that had capitals."""


class StoredHost(_Stored):
    address: str
    internal_address: str
    ip: str
    ip6: str | None = None
    """The Node's second address, on a dual-stack cluster."""
    roles: tuple[Role, ...]
    """Also those that it has yet to give up."""
    login: Login | None = None
    etcd_in_transit: bool = False
    """Its member is joining or leaving, so the lock does not count on this host."""


class Software(_Stored):
    """What the cluster was last asked to run."""

    versions: Versions
    source: str
    base: str
    images: dict[str, str]


class StoredEndpoint(_Stored):
    provider: Provider
    host: str | None = None
    """What clients connect to: the file's `host`, else the address that the provider gave."""
    port: int = 6443
    address: str | None = None
    router_id: int | None = None
    multicast: bool = False
    seniority: tuple[str, ...] = ()
    """The control-plane hosts in the order of their arrival, which gives their VRRP priorities."""


class StoredService(_Stored):
    """A Service that lbforge may have made in a management cluster."""

    kubeconfig: str
    context: str
    server: str
    namespace: str
    name: str
    address: str | None = None
    """The last that it was seen to get."""

    @property
    def location(self) -> tuple[str, str, str]:
        return self.server, self.namespace, self.name

    def __str__(self) -> str:
        return f"Service {self.namespace}/{self.name} at {self.server}"


class State(_Stored):
    format_version: Literal[1, 2] = 1
    cluster_id: str
    generation: int = 0
    """Counts the writes."""
    stage: Literal["planned", "started", "formed", "removing"] = "planned"
    """planned: no host holds anything yet. formed: every etcd member has held data."""
    fixed: dict[str, str]
    software: Software
    hosts: dict[str, StoredHost] = {}
    uncleaned: dict[str, StoredHost] = {}
    """The latest hosts that were removed while unreachable, oldest first. They may come back."""
    host_keys: dict[str, str] = {}
    endpoint: StoredEndpoint | None = None
    services: tuple[StoredService, ...] = ()
    """Those of the endpoint, oldest first. Each is kept until it has been released."""
    keyring: Keyring
    encryption: Encryption = Encryption()

    @property
    def has_external_etcd(self) -> bool:
        return ETCD_PATH in self.fixed

    @field_validator("keyring")
    @classmethod
    def _usable(cls, keyring: Keyring) -> Keyring:
        for name in AUTHORITIES:
            if name not in keyring.authorities:
                raise ValueError(f"the {name} authority is missing")
        keyed = keyring.supplied or keyring.authorities
        for pair in (*keyed.values(), *keyring.other_authorities.values()):
            check_pair(pair)
        keyring.authorities_expire()  # Those without a key must be readable too.
        return keyring

    @field_serializer("keyring", mode="wrap")
    def _in_its_format(self, keyring: Keyring, dump: SerializerFunctionWrapHandler) -> Any:
        later = () if keyring.custom else ("custom", "supplied")
        return {key: value for key, value in dump(keyring).items() if key not in later}


def fixed_settings(config: ClusterConfig) -> dict[str, str]:
    """The settings that a live cluster cannot change, by their key in the cluster file."""
    services = config.services
    return {
        "services.kube-controller.cluster_cidr": services.kube_controller.cluster_cidr,
        "services.kube-api.service_cluster_ip_range": services.kube_api.service_cluster_ip_range,
        "services.kubelet.cluster_domain": services.kubelet.cluster_domain,
        "prefix_path": config.prefix_path,
        **({ETCD_PATH: services.etcd.path} if services.etcd.path else {}),
    }


def new_state(config: ClusterConfig, software: Software) -> State:
    return State(
        cluster_id=secrets.token_hex(8),
        fixed=fixed_settings(config),
        software=software,
        keyring=new_keyring(
            duration_of(config.certificates.lifetime),
            duration_of(config.certificates.authority_lifetime),
        ),
    )
