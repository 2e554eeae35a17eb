import pytest

from lbforge.config.parse.rke_keys import UNHONOURED

ALL_KEYS = """
nodes:
- {address: a.example.com, port: "22", internal_address: "", role: [controlplane, worker, etcd],
   hostname_override: "", user: u, docker_socket: /var/run/docker.sock, ssh_key: "",
   ssh_key_path: "", ssh_cert: "", ssh_cert_path: "", labels: {}, taints: []}
services:
  etcd: {image: "", extra_args: {}, extra_binds: [], win_extra_env: [], external_urls: [],
    ca_cert: "", uid: 0, gid: 0, snapshot: null, retention: "", backup_config: null}
  kube-api: {service_cluster_ip_range: 10.43.0.0/16, service_node_port_range: "",
    pod_security_policy: false, always_pull_images: false, secrets_encryption_config: null,
    audit_log: null, admission_configuration: null, event_rate_limit: null}
  kubelet: {cluster_domain: cluster.local, infra_container_image: "", fail_swap_on: false,
    cluster_dns_server: 10.43.0.10, generate_serving_certificate: false}
network: {plugin: "", options: {}, mtu: 0, node_selector: {}, update_strategy: null}
authentication: {strategy: x509, sans: [], webhook: null}
addons: ""
system_images: {etcd: "", alpine: ""}
authorization: {mode: rbac, options: {}}
ignore_docker_version: null
enable_cri_dockerd: null
kubernetes_version: ""
private_registries: []
ingress: {provider: "", extra_args: {}, http_port: 0, default_backend: null}
cluster_name: ""
cloud_provider: {name: ""}
prefix_path: ""
addon_job_timeout: 0
bastion_host: {address: "", port: "", user: "", ssh_key: "", ignore_proxy_env_vars: false}
monitoring: {provider: "", replicas: null}
restore: {restore: false, snapshot_name: ""}
rotate_encryption_key: false
dns: null
"""


def test_blank_keys_read_as_defaults(load):
    assert load(ALL_KEYS).model_dump() == load("").model_dump()


def test_ranchers_version_suffix_is_dropped(load):
    assert load("kubernetes_version: v1.32.5-rancher1-1").kubernetes_version == "v1.32.5"


@pytest.mark.parametrize(
    "key",
    [
        f"{parent}.{name}".lstrip(".")
        for parent, names in UNHONOURED.items()
        for name in names
        if not parent.startswith(("nodes", "private_registries"))
    ],
)
def test_a_setting_that_is_not_honoured_is_named(errors, key):
    text = "something"
    for part in reversed(key.split(".")):
        text = f"{{{part}: {text}}}"
    assert any(f": {key}: lbforge does not honour" in error for error in errors(text[1:-1]))


@pytest.mark.parametrize("plugin", ["canal", "Calico"])
def test_networks_that_enforce_policy_are_refused_with_both_choices(errors, plugin):
    (error,) = errors(f"network: {{plugin: {plugin}}}")
    assert all(word in error for word in ("NetworkPolicy", "`builtin`", "`none`"))


SWITCHED_OFF = """
    private_registries system_images authentication.strategy authentication.webhook dns.reversecidrs
    dns.stubdomains dns.node_selector dns.tolerations monitoring.provider monitoring.options
    monitoring.node_selector monitoring.replicas monitoring.tolerations
    monitoring.metrics_server_priority_class_name services.etcd.external_urls services.etcd.ca_cert
    services.etcd.cert services.etcd.key services.etcd.path
    services.kube-api.admission_configuration services.kube-api.event_rate_limit
    services.kube-api.pod_security_configuration services.kube-api.audit_log.configuration.path
    services.kube-api.audit_log.configuration.format
    services.kube-api.audit_log.configuration.policy
    services.kube-api.secrets_encryption_config.custom_config services.kubelet.infra_container_image
"""


@pytest.mark.parametrize("key", SWITCHED_OFF.split())
def test_a_switched_off_key_is_unset(load, key):
    text = "false"
    for part in reversed(key.split(".")):
        text = f"{{{part}: {text}}}"
    assert load(text[1:-1]).model_dump() == load("").model_dump()
