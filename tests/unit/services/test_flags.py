import json
import tomllib

import pytest

from lbforge.config.releases import traits_of
from lbforge.services.cluster import Traits
from lbforge.services.process import FILES, LIVE_FILES
from tests.unit.plan.clusters import flags, make_cluster, processes

CGROUP_V1 = Traits(cgroup_driver="cgroupfs", cgroup_version=1)


def document(process, name):
    return json.loads(process.files[name].content)


@pytest.mark.parametrize(
    ("version", "authentication", "fail_cgroup_v1"),
    [
        ("v1.32.3", "v1beta1", None),
        ("v1.33.4", "v1beta1", None),
        ("v1.34.3", "v1", None),
        ("v1.35.0", "v1", False),
        ("v1.36.0", "v1", False),
        ("v1.37.4", "v1", False),
    ],
)
def test_each_kubernetes_minor_gets_what_it_accepts(version, authentication, fail_cgroup_v1):
    found = processes(make_cluster(kubernetes_version=version, traits=CGROUP_V1))
    for program, removed in traits_of(version).removed_flags.items():
        assert not removed & flags(found[program]).keys()
        assert found[program].version == version
        assert f":{version}-" in found[program].image
    api = found["kube-apiserver"]
    assert document(api, "authentication.json")["apiVersion"].endswith(f"/{authentication}")
    # The server does not start with both.
    assert flags(api).keys() & {"anonymous-auth", "authentication-config"} == {
        "authentication-config"
    }
    assert document(found["kubelet"], "config.json").get("failCgroupV1") is fail_cgroup_v1
    assert flags(found["kube-proxy"])["proxy-mode"] == "iptables"
    assert ("containerd" in flags(found["kubelet"])) is (version != "v1.37.4")


@pytest.mark.parametrize(
    ("version", "experimental"), [("3.5.33", True), ("3.6.14", False), ("3.7.1", False)]
)
def test_each_etcd_minor_gets_its_own_spelling(version, experimental):
    found = flags(processes(make_cluster(services={"etcd": {"version": version}}))["etcd"])
    if experimental:
        assert found["experimental-initial-corrupt-check"] == "true"
        assert not found.keys() & {"feature-gates", "watch-progress-notify-interval"}
    else:
        assert found["feature-gates"] == "InitialCorruptCheck=true,CompactHashCheck=true"
        assert not [flag for flag in found if flag.startswith("experimental-")]


def test_extra_args_override_ours_and_stay_one_argument_each():
    text = "a b; $(reboot) 'c'"
    service = {
        "extra_args": {"profiling": "true", "x": text},
        "extra_args_array": {"y": ["1", "2"]},
    }
    command = processes(make_cluster(services={"kube-api": service}))["kube-apiserver"].command
    mine = [a for a in command if a.startswith(("--profiling=", "--x=", "--y="))]
    assert mine == ["--profiling=true", f"--x={text}", "--y=1", "--y=2"]


@pytest.mark.parametrize("flag", ["oidc-issuer-url", "anonymous-auth"])
def test_our_authentication_file_yields_to_flags_that_exclude_it(flag):
    cluster = make_cluster(services={"kube-api": {"extra_args": {flag: "false"}}})
    assert "authentication-config" not in flags(processes(cluster)["kube-apiserver"])


@pytest.mark.parametrize(("traits", "systemd"), [(Traits(), True), (CGROUP_V1, False)])
def test_kubelet_and_containerd_agree(traits, systemd):
    found = processes(make_cluster(traits=traits, prefix_path="/données"))
    kubelet = document(found["kubelet"], "config.json")
    containerd = tomllib.loads(found["lbforge-containerd"].files["config.toml"].content)
    runc = containerd["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]["runtimes"]["runc"]
    assert runc["options"]["SystemdCgroup"] is systemd
    assert (kubelet["cgroupDriver"] == "systemd") is systemd
    assert kubelet["containerRuntimeEndpoint"] == f"unix://{containerd['grpc']['address']}"
    assert containerd["root"].startswith("/données/")


@pytest.mark.parametrize("tunable", [True, False])
def test_conntrack_is_left_alone_only_where_it_cannot_be_set(tunable):
    proxy = processes(make_cluster(traits=Traits(conntrack_tunable=tunable)))["kube-proxy"]
    assert ("conntrack-max-per-core" in flags(proxy)) is not tunable


def test_every_file_that_a_flag_names_is_delivered():
    for process in processes(make_cluster()).values():
        paths = [argument.rpartition("=")[2] for argument in process.command]
        ours = [p for p in paths if p.startswith(("/etc/lbforge", "/run/lbforge/files/"))]
        assert ours, process.name
        named = {p.rpartition("/")[2] for p in ours if p not in (FILES, LIVE_FILES)}
        assert named <= {*process.files, *process.seed_files}


def test_no_two_processes_want_one_port():
    ports = [port for process in processes(make_cluster()).values() for port in process.ports]
    assert len(ports) == len(set(ports))


def test_haproxy_has_every_api_server_and_no_other_host():
    hosts = {"e": ["etcd"], "b": ["controlplane"], "a": ["controlplane"], "w": ["worker"]}
    backends = processes(make_cluster(hosts), "w")["lbforge-haproxy"].seed_files["backends.cfg"]
    servers = [line.split() for line in backends.content.splitlines() if " server " in line[:12]]
    assert servers == [["server", "a", "192.0.2.3:6443"], ["server", "b", "192.0.2.2:6443"]]
    assert "uri /readyz" in backends.content
