"""The cluster file, typed and frozen. Keys and their meanings are RKE's where RKE has them."""

import re
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SecretStr,
    model_validator,
)

from lbforge.config.parse import fields as f
from lbforge.config.parse.fields import Section, one_of
from lbforge.config.parse.inline import BlankIsUnset, OffIsUnset
from lbforge.config.parse.problems import Source
from lbforge.config.sections import external_etcd
from lbforge.config.sections.admission import (
    AdmissionConfiguration,
    EventRateLimit,
    PodSecurityLevel,
)
from lbforge.config.sections.audit import AuditLog
from lbforge.config.sections.backup import BackupConfig
from lbforge.config.sections.certificates import Certificates
from lbforge.config.sections.dns import Dns
from lbforge.config.sections.encryption import SecretsEncryption
from lbforge.config.sections.endpoint import ControlPlaneEndpoint
from lbforge.config.sections.ingress import Ingress, IngressStatus
from lbforge.config.sections.load_balancer import LoadBalancer
from lbforge.config.sections.monitoring import Monitoring
from lbforge.config.sections.proxy import Proxy
from lbforge.config.sections.ranges import Ranges, ranges_of
from lbforge.config.sections.registries import Registry
from lbforge.config.sections.system_images import SystemImage, SystemImages
from lbforge.config.sections.versions import CompanionVersions
from lbforge.config.sections.webhook import Strategies, Webhook

DEFAULT_POD_RANGE = "10.42.0.0/16"
DEFAULT_SERVICE_RANGE = "10.43.0.0/16"


class Role(StrEnum):
    ETCD = "etcd"
    CONTROLPLANE = "controlplane"
    WORKER = "worker"


Roles = Annotated[
    tuple[Annotated[Role, one_of(*Role)], ...],
    BeforeValidator(f.words),
    AfterValidator(f.sorted_set),
]
_Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Taint(Section):
    key: f.LabelKey
    """The taint's key."""
    value: f.LabelValue = ""
    """The taint's value."""
    effect: Annotated[_Effect, one_of("NoSchedule", "PreferNoSchedule", "NoExecute")]
    """What it does to pods that do not tolerate it."""


class SshTarget(Section):
    address: f.Host
    """Host name, IP address, or a `Host` of the [SSH config](ssh.md)."""
    port: f.Port = 22
    """SSH port. Unless set, the SSH config may give another."""
    user: f.User | None = None
    """SSH login. On a node it needs Docker's socket, and no sudo. Default: the SSH config's."""
    ssh_key: SecretStr | None = None
    """A private key, inline. It wins over `ssh_key_path`."""
    ssh_key_path: f.LocalPath | None = None
    """Private key file. Default: the top-level one."""
    ssh_cert: f.ReferableText | None = None
    """An SSH user certificate, inline."""
    ssh_cert_path: f.LocalPath | None = None
    """SSH user certificate file. Default: the top-level one, if the key is the top-level key."""
    ssh_agent_auth: bool = False
    """Use the SSH agent. A top-level `true` wins."""
    host_key: f.HostKey | None = None
    """The host's public key, as `TYPE BASE64`. Default: known_hosts, else pinned on first use."""

    _spelling: str | None = PrivateAttr(None)

    @property
    def spelling(self) -> str:
        """`address` with the capitals that it was written with, which `Host` lines tell apart."""
        return self._spelling or self.address

    @property
    def states_port(self) -> bool:
        return "port" in self.model_fields_set

    @model_validator(mode="wrap")
    @classmethod
    def _keep_spelling(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        target = validate(data)
        written = str(data.get("address")).strip() if isinstance(data, dict) else ""
        if written != target.address and written.lower() == target.address:
            target._spelling = written
        return target


class Bastion(SshTarget):
    pass


class Node(SshTarget):
    role: Roles
    """Any mix of roles."""
    internal_address: f.Host = Field(default_factory=lambda node: node.get("address"))
    """The address that other nodes use. Default: `address`."""
    hostname_override: f.DnsName | None = None
    """The Kubernetes Node name, lower-cased. Default: `address`."""
    docker_socket: f.DockerSocket = "/var/run/docker.sock"
    """Docker's socket on the host."""
    labels: dict[f.LabelKey, f.LabelValue] = Field(default_factory=dict)
    """Node labels."""
    taints: tuple[Taint, ...] = ()
    """Node taints."""

    @property
    def name(self) -> str:
        return self.hostname_override or self.address


class Service(Section):
    extra_args: dict[f.FlagName, f.Argument] = Field(default_factory=dict)
    """Flags to add or override, as `name: value`."""
    extra_args_array: dict[f.FlagName, Annotated[tuple[f.Argument, ...], f.OneOrMore]] = Field(
        default_factory=dict
    )
    """Flags to repeat, as `name: [value, value]`."""
    extra_binds: Annotated[tuple[f.Bind, ...], f.OneOrMore] = ()
    """Mounts, as `/host/path:/container/path[:options]`."""
    extra_env: Annotated[tuple[f.EnvironmentEntry, ...], f.OneOrMore] = ()
    """Environment variables, as `NAME=value`."""


class Etcd(Service):
    version: f.EtcdVersion | None = None
    """etcd version. Default: the companion of the cluster's first Kubernetes version."""
    snapshot: bool = True
    """`false` means the same as `backup_config.enabled: false`."""
    backup_config: BackupConfig = BackupConfig()
    external_urls: external_etcd.Urls = ()
    """The client URLs of an [etcd that you run](external-etcd.md). It needs the next four keys."""
    ca_cert: external_etcd.Certificates | None = None
    """That etcd's certificate authority, as PEM text."""
    cert: external_etcd.Certificates | None = None
    """The API servers' client certificate for it, as PEM text."""
    key: external_etcd.PrivateKey | None = None
    """That certificate's key, as PEM text."""
    path: external_etcd.Prefix | None = None
    """The prefix of the cluster's keys in it. Fixed once the cluster exists."""

    @property
    def is_external(self) -> bool:
        return bool(self.external_urls)


class KubeApi(Service):
    service_cluster_ip_range: f.ServiceRange = DEFAULT_SERVICE_RANGE
    """Addresses for Services: `IPV4[,IPV6]`. Fixed once the cluster exists."""
    service_node_port_range: f.PortRange = "30000-32767"
    """Ports for NodePort Services."""
    pod_security_configuration: PodSecurityLevel = "privileged"
    """The [Pod Security level](api-server.md#admission) of namespaces that have no label for it."""
    always_pull_images: bool = False
    """Make every pod ask the registry for its images, lbforge's own pods too."""
    admission_configuration: Annotated[AdmissionConfiguration | None, BlankIsUnset] = None
    """An `AdmissionConfiguration`. Its plugins' settings win over those from other keys."""
    event_rate_limit: Annotated[EventRateLimit, OffIsUnset] = EventRateLimit()
    audit_log: AuditLog = AuditLog()
    secrets_encryption_config: SecretsEncryption = SecretsEncryption()

    @property
    def flags(self) -> set[str]:
        return {*self.extra_args, *self.extra_args_array}

    @property
    def restricts_pods(self) -> bool:
        return self.pod_security_configuration == "restricted"

    def mounts(self, path: str) -> bool:
        """Whether `extra_binds` puts a part of the host at this path in the container."""
        return any(PurePosixPath(path).is_relative_to(b.split(":")[1]) for b in self.extra_binds)


class KubeController(Service):
    cluster_cidr: f.PodRange = DEFAULT_POD_RANGE
    """Addresses for pods: `IPV4[,IPV6]`, a /24 and a /64 a node. Fixed once the cluster exists."""
    service_cluster_ip_range: f.ServiceRange = DEFAULT_SERVICE_RANGE
    """The same setting as under `kube-api`; either key sets both."""


class Kubelet(Service):
    cluster_domain: f.DnsName = "cluster.local"
    """The cluster's DNS domain. Fixed once the cluster exists."""
    cluster_dns_server: f.Ipv4Address = "10.43.0.10"
    """The DNS Service's address. Unless set, it is the 10th address of the Service range."""
    fail_swap_on: bool = False
    """Refuse to start on a host with swap."""
    infra_container_image: SystemImage | None = None
    """The same as `system_images.pod_infra_container`, over which it wins."""


class Services(Section):
    etcd: Etcd = Etcd()
    kube_api: KubeApi = Field(default=KubeApi(), alias="kube-api")
    kube_controller: KubeController = Field(default=KubeController(), alias="kube-controller")
    scheduler: Service = Service()
    kubelet: Kubelet = Kubelet()
    kubeproxy: Service = Service()


class Network(Section):
    plugin: Annotated[Literal["builtin", "none"], one_of("builtin", "none")] = "builtin"
    """The pod network. `builtin` enforces no NetworkPolicy; with `none`, bring your own."""
    backend: Annotated[Literal["vxlan", "direct"], one_of("vxlan", "direct")] = "vxlan"
    """`direct` uses plain routes and needs every node on one layer-2 network."""
    mtu: Annotated[Annotated[int, Field(ge=576, le=65535)] | None, f.ZeroIsUnset] = None
    """The pods' MTU. Default: worked out from the node's interface."""
    vxlan_port: f.Port = 8472
    """UDP port for VXLAN."""


class Authentication(Section):
    sans: Annotated[tuple[f.San, ...], BeforeValidator(f.words)] = ()
    """More names and addresses for the API server's certificate."""
    strategy: Strategies = ("x509",)
    """`x509`, which is required, and optionally `webhook`, with a vertical bar between them."""
    webhook: Annotated[Webhook, OffIsUnset] = Webhook()


class NodeDrainInput(Section):
    force: bool = False
    """Also evict pods that no controller will replace."""
    ignore_daemonsets: bool = True
    """Drain a node even though DaemonSet pods stay on it."""
    delete_local_data: bool = False
    """Also evict pods that have emptyDir volumes."""
    grace_period: Annotated[int, Field(ge=-1)] = -1
    """Seconds that a pod gets to stop; -1 is the pod's own setting."""
    timeout: Annotated[int, Field(ge=0)] = 120
    """Seconds that a drain may take; 0 is no limit."""


class UpgradeStrategy(Section):
    max_unavailable_worker: f.MaxUnavailable = "10%"
    """Workers that may be down at once: a number or a percentage, above zero."""
    max_unavailable_controlplane: f.MaxUnavailable = "1"
    """Control-plane hosts that may be down at once, in the same form."""
    drain: bool | None = None
    """Drain a node before changing it. Default: when its kubelet moves to a new minor."""
    node_drain_input: NodeDrainInput = NodeDrainInput()


_Origin = Literal["upstream", "conda-forge", "directory"]


class Images(Section):
    source: Annotated[_Origin, one_of("upstream", "conda-forge", "directory")] = "upstream"
    """Where the binaries in the images come from."""
    directory: f.LocalPath | None = None
    """The directory of binaries, for `source: directory`."""
    mirror: f.Url | None = None
    """A base URL that stands in for upstream's download hosts."""
    base: f.Image = "debian:trixie-slim"
    """The Debian image to build on."""
    apt_mirror: f.Url | None = None
    """The Debian mirror to build with."""
    versions: CompanionVersions = CompanionVersions()

    _bundled: frozenset[str] | None = PrivateAttr(None)

    @property
    def bundled(self) -> frozenset[str] | None:
        """The references in the command line's bundle, if it has one."""
        return self._bundled

    def supplied_with(self, references: frozenset[str]) -> Self:
        settings = self.model_copy()
        settings._bundled = references
        return settings


class ClusterConfig(Section):
    nodes: tuple[Node, ...]
    """The hosts. One or more need the role `controlplane`, and `etcd` unless that is external."""
    cluster_name: f.ClusterName = "local"
    """The cluster's name in the kubeconfig."""
    kubernetes_version: f.KubernetesVersion | None = None
    """Such as `v1.34.3`, or `v1.34` for its newest known patch. Default: [v1.34](versions.md)."""
    prefix_path: f.HostPath = "/"
    """A prefix for the cluster's directories on the hosts. Fixed once the cluster exists."""
    ignore_docker_version: bool = False
    """Skip the check of the hosts' [Docker versions](hosts.md#docker)."""
    ssh_key_path: f.LocalPath | None = None
    """Private key file for every host. Default: the SSH config's, the agent and `~/.ssh/id_*`."""
    ssh_cert_path: f.LocalPath | None = None
    """SSH user certificate for that key."""
    ssh_agent_auth: bool = False
    """Use the SSH agent for every host."""
    ssh_config: f.LocalPathOrNone | None = None
    """An [SSH config](ssh.md) to read instead of `~/.ssh/config`, or `none`."""
    bastion_host: Bastion | None = None
    """A jump host through which every node is reached."""
    control_plane_endpoint: ControlPlaneEndpoint | None = None
    """One API address that survives the loss of any host."""
    load_balancer: LoadBalancer = LoadBalancer()
    ingress: Ingress = Ingress()
    services: Services = Services()
    network: Network = Network()
    dns: Dns = Dns()
    monitoring: Monitoring = Monitoring()
    authentication: Authentication = Authentication()
    certificates: Certificates = Certificates()
    addons: str = ""
    """Kubernetes manifests, inline, applied on every `up`."""
    addons_include: Annotated[tuple[f.PathOrUrl, ...], f.OneOrMore] = ()
    """Files and http(s) URLs with more manifests."""
    upgrade_strategy: UpgradeStrategy = UpgradeStrategy()
    images: Images = Images()
    system_images: SystemImages = SystemImages()
    private_registries: tuple[Registry, ...] = ()
    """[Logins, CAs and mirrors](registries.md) for the images of hosts and pods."""
    proxy: Proxy | None = None
    """An [HTTP proxy](proxy.md) for pods' image pulls and recurring S3 backups."""

    _path: Path = PrivateAttr(Path("cluster.yml"))
    _source: Source = PrivateAttr(Source("cluster.yml"))
    _warnings: tuple[str, ...] = PrivateAttr(())

    @property
    def path(self) -> Path:
        return self._path

    @property
    def source(self) -> Source:
        return self._source

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._warnings

    @property
    def pod_ranges(self) -> Ranges:
        return ranges_of(self.services.kube_controller.cluster_cidr)

    @property
    def service_ranges(self) -> Ranges:
        return ranges_of(self.services.kube_api.service_cluster_ip_range)

    @property
    def dual_stack(self) -> bool:
        return self.pod_ranges.ipv6 is not None

    @property
    def pause_image(self) -> str | None:
        """None stands for lbforge's own."""
        return self.services.kubelet.infra_container_image or self.system_images.pod_infra_container

    @property
    def ingress_classes(self) -> tuple[IngressStatus, ...]:
        """All whose status lbforge writes."""
        return (*self.load_balancer.ingress_status, *self.ingress.implied_status)

    def with_role(self, role: Role) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if role in node.role)

    def locate(self, key: str) -> str:
        """Where a key such as `nodes[2].labels` or `services.kube-api` is: "cluster.yml:41"."""
        parts = re.findall(r"[^.\[\]]+", key)
        return self._source.locate(tuple(int(p) if p.isdecimal() else p for p in parts))

    def read_from(self, path: Path, source: Source, warnings: tuple[str, ...]) -> Self:
        config = self.model_copy()
        config._path, config._source, config._warnings = path, source, warnings
        return config
