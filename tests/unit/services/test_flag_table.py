"""The table of flags against what the components are really given."""

import json

import pytest

from lbforge.config.flags.table import ADD_ON_FLAGS, FLAGS, MOUNTS, rule_for
from lbforge.config.sections.services import PROGRAMS
from lbforge.plan.container import container_body
from lbforge.services.addons import metrics_server, traefik
from lbforge.services.cluster import Traits
from tests.unit.plan.clusters import flags, make_cluster, processes

ALONE = {"cp1": ["etcd", "controlplane"]}
POOL = {"pools": [{"name": "main", "addresses": ["192.0.2.128/28"]}]}
OLD_HOST = Traits(cgroup_version=1, iptables="legacy", conntrack_tunable=False)
WEBHOOK = {"webhook": {"config_file": "clusters: [{name: a}]"}}
API = {
    "pod_security_configuration": "restricted",
    "audit_log": {"configuration": {"format": "legacy"}},
    "extra_args": {"oidc-client-id": "a"},
}
# Between them, they take every branch that adds a flag.
SETTINGS = [
    {"services": {"etcd": {"version": "3.5.30"}}},
    {"kubernetes_version": "v1.37", "traits": OLD_HOST},
    {"services": {"kube-api": API}, "authentication": WEBHOOK, "prefix_path": "/data"},
]
# The flag that overrides each field of the kubelet's configuration, if it has one.
KUBELET_FLAGS = {
    "apiVersion": "",
    "kind": "",
    "authentication": "anonymous-auth authentication-token-webhook client-ca-file",
    "authorization": "authorization-mode",
    "tlsCertFile": "tls-cert-file",
    "tlsPrivateKeyFile": "tls-private-key-file",
    "containerRuntimeEndpoint": "container-runtime-endpoint",
    "cgroupDriver": "cgroup-driver",
    "clusterDNS": "cluster-dns",
    "clusterDomain": "cluster-domain",
    "resolvConf": "resolv-conf",
    "failSwapOn": "fail-swap-on",
    "failCgroupV1": "fail-cgroupv1",
    "volumePluginDir": "volume-plugin-dir",
    "containerLogMaxSize": "container-log-max-size",
    "containerLogMaxFiles": "container-log-max-files",
    "systemReserved": "system-reserved",
    "kubeReserved": "kube-reserved",
    "podPidsLimit": "pod-max-pids",
    "evictionHard": "eviction-hard",
    "evictionSoft": "eviction-soft",
    "evictionSoftGracePeriod": "eviction-soft-grace-period",
    "evictionMaxPodGracePeriod": "eviction-max-pod-grace-period",
}


def planned(name, hosts=None, **service):
    return processes(make_cluster(hosts, services={name: service}))[PROGRAMS[name]]


def values(process, flag):
    return [word.partition("=")[2] for word in process.command if word.startswith(f"--{flag}=")]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_flag_of_ours_has_a_row_that_accepts_our_value(name, settings):
    process = processes(make_cluster(ALONE, **settings))[PROGRAMS[name]]
    ours = flags(process)
    unlisted = ours.keys() - FLAGS[name].keys() - API["extra_args"].keys()
    assert not unlisted, "give it a row in config/flags/table.py"
    # The loader cannot know our value for these.
    for flag in ("authorization-config", "trusted-ca-file", "peer-trusted-ca-file"):
        ours.pop(flag, None)
    services = settings.get("services", {})
    services = services | {name: services.get(name, {}) | {"extra_args": ours}}
    repeated = processes(make_cluster(ALONE, **settings | {"services": services}))[process.name]
    assert sorted(repeated.command) == sorted(process.command)


def test_every_field_of_the_kubelets_file_has_a_row_that_accepts_our_value():
    kubelet = processes(make_cluster(**SETTINGS[1]))["kubelet"]
    file = json.loads(kubelet.files["config.json"].content)
    assert file.keys() == KUBELET_FLAGS.keys()
    assert set(" ".join(KUBELET_FLAGS.values()).split()) <= FLAGS["kubelet"].keys()
    same = {KUBELET_FLAGS[f]: v for f, v in file.items() if isinstance(v, str) and KUBELET_FLAGS[f]}
    same["cluster-dns"] = file["clusterDNS"][0]
    same["client-ca-file"] = file["authentication"]["x509"]["clientCAFile"]
    assert flags(planned("kubelet", extra_args=same)).items() >= same.items()


@pytest.mark.parametrize("name", ADD_ON_FLAGS)
def test_every_flag_of_an_add_on_has_a_row_that_accepts_our_value(name):
    def arguments(given):
        blocks = {
            "ingress": {"provider": "traefik", "default_ingress_class": False},
            "monitoring": {"provider": "metrics-server"},
        }
        blocks[name][ADD_ON_FLAGS[name]] = given
        cluster = make_cluster(load_balancer=POOL, **blocks)
        made = {
            "ingress": traefik.objects(cluster),
            "monitoring": metrics_server.objects(cluster.config),
        }
        (deployment,) = (each for each in made[name] if each["kind"] == "Deployment")
        words = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        return dict(word[2:].split("=", 1) for word in words)

    ours = arguments({})
    assert [flag for flag in ours if not rule_for(name, flag)] == []
    assert arguments(ours) == ours


@pytest.mark.parametrize("name", MOUNTS)
def test_each_mount_of_ours_is_guarded_or_gives_way(name):
    def binds(*theirs):
        cluster = make_cluster(traits=OLD_HOST, services={name: {"extra_binds": theirs}})
        body = container_body(cluster, cluster.members[0], processes(cluster)[PROGRAMS[name]])
        return body["HostConfig"]["Binds"]

    ours = [bind.split(":")[:2] for bind in binds()]
    assert set(MOUNTS[name]) <= {target for _, target in ours}
    theirs = [f"{source}:/{target}/" for source, target in ours if target not in MOUNTS[name]]
    found = binds(*theirs)
    assert len(found) == len(ours)
    assert set(theirs) <= set(found)


@pytest.mark.parametrize(
    ("service", "heartbeat", "election"),
    [
        ({"extra_args": {"heartbeat-interval": 500}}, "500", "5000"),
        ({"extra_args_array": {"--heartbeat_interval": [9000]}}, "9000", "50000"),
        ({"extra_env": ["ETCD_HEARTBEAT_INTERVAL=500"]}, None, "5000"),
        ({"extra_args": {"election-timeout": 300}}, "30", "300"),
        ({"extra_args": {"heartbeat-interval": 200}}, "200", None),
        ({"extra_args": {"election-timeout": 5000}}, None, "5000"),
    ],
)
def test_one_of_etcds_times_follows_the_other(service, heartbeat, election):
    found = flags(planned("etcd", **service))
    assert (found.get("heartbeat-interval"), found.get("election-timeout")) == (heartbeat, election)


def test_etcd_never_gets_both_a_flag_and_its_variable():
    given = ["ETCD_INITIAL_CLUSTER_TOKEN=t", "ETCD_NAME=", "ETCD_MAX_WALS=7"]
    etcd = planned("etcd", extra_env=given)
    assert (flags(etcd)["initial-cluster-token"], flags(etcd)["name"]) == ("t", "etcd-cp1")
    assert [entry for entry in etcd.environment if entry.startswith("ETCD_")] == given[2:]


OWN_KEY = "/etc/lbforge/service-account.key"


@pytest.mark.parametrize(
    ("given", "flag", "expected"),
    [
        ({"service-account-key-file": "/k"}, "service-account-key-file", ["/k", OWN_KEY]),
        ({"service-account-signing-key-file": "/k"}, "service-account-key-file", ["/k", OWN_KEY]),
        ({"service-account-signing-endpoint": "@s"}, "service-account-key-file", []),
        ({"service-account-signing-endpoint": "@s"}, "service-account-signing-key-file", []),
        (
            {"requestheader-allowed-names": "a"},
            "requestheader-allowed-names",
            ["a,front-proxy-client"],
        ),
        ({"requestheader-allowed-names": ""}, "requestheader-allowed-names", [""]),
        (
            {"enable-admission-plugins": "EventRateLimit"},
            "admission-control-config-file",
            ["/etc/lbforge/admission.json"],
        ),
    ],
)
def test_the_api_servers_other_flags_follow(given, flag, expected):
    assert values(planned("kube-api", extra_args=given), flag) == expected


def test_a_longer_shutdown_is_not_cut_short():
    assert planned("kube-api", extra_args={"shutdown-delay-duration": "1m10s"}).stop_seconds == 100


def test_a_limit_for_events_needs_no_switch():
    limits = {"configuration": {"limits": [{"type": "Server", "qps": 1, "burst": 2}]}}
    for given, is_on in ((limits, True), (limits | {"enabled": False}, False)):
        plugins = flags(planned("kube-api", event_rate_limit=given))["enable-admission-plugins"]
        assert ("EventRateLimit" in plugins) is is_on


def test_the_users_taints_add_to_those_of_the_roles():
    given = "a=b:NoSchedule,node-role.kubernetes.io/etcd:NoExecute"
    found = flags(planned("kubelet", extra_args={"register-with-taints": given}))
    assert found["register-with-taints"].split(",") == [
        "a=b:NoSchedule",
        "node-role.kubernetes.io/etcd=true:NoExecute",
        "node-role.kubernetes.io/controlplane=true:NoSchedule",
    ]


@pytest.mark.parametrize(
    ("name", "flag", "value", "ports"),
    [
        ("kubelet", "port", "11250", (11250, 10248)),
        ("kubeproxy", "metrics-bind-address", "0.0.0.0:11249", (10256, 11249)),
        ("kubeproxy", "metrics-bind-address", "::1", (10256, 10249)),
    ],
)
def test_the_ports_that_must_be_free_follow(name, flag, value, ports):
    assert planned(name, extra_args={flag: value}).ports == ports
