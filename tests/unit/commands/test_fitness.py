"""Kernels and Docker versions that the lab cannot give a host."""

import pytest
from docker.constants import DEFAULT_DOCKER_API_VERSION

from lbforge.errors import RefusedError
from lbforge.hosts.host import choose_api
from tests.unit.commands.test_dual_stack import DUAL

HOSTS = {"cp1": ["controlplane", "etcd"], "w1": ["worker"], "w2": ["worker"]}
STRICT = {"kubelet": {"fail_swap_on": True}}


@pytest.fixture
def world(bare):
    world = bare(HOSTS)
    for node in world.config.nodes:
        machine = world.machines[node.name]
        machine.facts = {"name_servers": ("192.0.2.53",), "mtus": {node.address: 1500}}
        machine.info = {"ServerVersion": "26.1.5", "CgroupVersion": "2", "MemoryLimit": True}
        machine.newest_api = "1.45"
    return world


def odd(world, *names, info=(), api="1.45", **facts):
    """Makes hosts differ from a usual one, in their facts and in what Docker says."""
    for machine in map(world.machines.get, names):
        machine.facts |= facts
        machine.info |= info
        machine.newest_api = api


def refusal(world, **settings):
    before = world.ids()
    with pytest.raises(RefusedError) as refused:
        world.run(**settings)
    assert world.ids() == before
    return "\n".join(refused.value.details)


def about_hosts(world):
    return [warning for warning in world.warnings if warning.startswith(tuple(HOSTS))]


def test_usual_hosts_get_no_warning(world):
    world.run(dns={"provider": "coredns"}, network={"mtu": 1450}, services=STRICT)
    assert about_hosts(world) == []


@pytest.mark.parametrize(
    ("oddity", "fatal", "harmless", "problem"),
    [
        (
            {"swap": ("/dev/sda2",)},
            {"services": STRICT},
            {
                "services": {
                    "kubelet": STRICT["kubelet"] | {"extra_args": {"fail-swap-on": "false"}}
                }
            },
            "w1: swap is on (/dev/sda2)",
        ),
        (
            {"missing_modules": frozenset({"vxlan"})},
            {},
            {"network": {"backend": "direct"}},
            "w1: the pod network needs kernel modules that it lacks: vxlan;",
        ),
        (
            {"missing_modules": frozenset({"br_netfilter"})},
            {"network": {"backend": "direct"}},
            {"network": {"plugin": "none"}},
            "lacks: br_netfilter;",
        ),
        (
            {"mtus": {"192.0.2.2": 1400}},
            {"network": {"mtu": 1351}},
            {"network": {"mtu": 1400, "backend": "direct"}},
            "leaves room for only 1350",
        ),
        (
            {"mtus": {"192.0.2.2": 1329}},
            {"services": DUAL},
            {"services": {}},
            "w1: IPv6 needs an MTU of 1280",
        ),
        (
            {"api": "1.40", "info": {"ServerVersion": "19.03.15"}},
            {},
            {"ignore_docker_version": True},
            "w1: Docker 19.03.15 is too old",
        ),
    ],
)
def test_a_host_is_refused_only_for_what_the_file_needs(world, oddity, fatal, harmless, problem):
    odd(world, "w1", **oddity)
    assert problem in refusal(world, **fatal)
    world.run(**harmless)


def test_a_kernel_without_the_memory_cgroup_is_refused(world):
    odd(world, "w2", info={"MemoryLimit": False})
    assert refusal(world).startswith("w2: the kernel has no memory cgroup")


def test_swap_under_a_running_kubelet_stops_only_its_replacement(world):
    world.run(services=STRICT)
    odd(world, "w1", swap=("/swap",))
    world.run()
    (warning,) = about_hosts(world)
    assert warning.startswith("w1: kubelet will not work after a restart: swap is on")
    changed = {"kubelet": STRICT["kubelet"] | {"extra_args": {"v": "2"}}}
    assert "w1: swap is on" in refusal(world, services=changed)


@pytest.mark.parametrize(
    ("oddity", "settings", "text"),
    [
        ({"swap": ("/swap",)}, {}, "swap is on"),
        ({"selinux_enforcing": True}, {}, "SELinux is enforcing"),
        ({"info": {"CgroupVersion": "1"}}, {"kubernetes_version": "v1.35.0"}, "cgroup v1"),
        ({"name_servers": ("127.0.1.1",)}, {"dns": {"provider": "coredns"}}, "/etc/resolv.conf"),
    ],
)
def test_a_quirk_is_told_once_for_all_hosts_and_restarts_nothing(world, oddity, settings, text):
    odd(world, "w1", "w2", **oddity)
    world.run(**settings)
    (warning,) = about_hosts(world)
    assert warning.startswith(f"w1, w2: {text}")
    assert (world.run().changes, about_hosts(world)) == ([], [])


def test_a_newer_docker_is_only_a_warning(world):
    odd(world, "w1", info={"ServerVersion": "30.0.1"})
    odd(world, "w2", info={"ServerVersion": "dev"})
    world.run()
    assert [warning[:22] for warning in about_hosts(world)] == ["w1: Docker 30 is newer"]
    world.run(ignore_docker_version=True)
    assert about_hosts(world) == []


def test_uneven_mtus_get_the_setting_that_evens_them(world):
    odd(world, "w1", mtus={"192.0.2.2": 1400})
    world.run()
    (warning,) = about_hosts(world)
    assert (warning[:3], warning[-23:]) == ("w1:", "set network.mtu to 1350")
    world.run(network={"mtu": 1350})
    assert about_hosts(world) == []


def test_a_change_of_iptables_back_end_asks_for_a_reboot(world):
    world.run()
    odd(world, "w1", iptables_version="iptables v1.8.9 (legacy)")
    changed = {(change.host, change.process.name) for change in world.run().changes}
    assert changed == {("w1", "kube-proxy"), ("w1", "lbforge-agent")}
    (warning,) = about_hosts(world)
    assert "legacy; reboot the host" in warning


@pytest.mark.parametrize(
    ("oldest", "newest", "chosen"),
    [
        ("1.12", "1.41", "1.41"),
        ("1.24", "1.99", DEFAULT_DOCKER_API_VERSION),
        ("1.98", "1.100", "1.98"),
    ],
)
def test_the_api_version_is_one_that_the_engine_serves(oldest, newest, chosen):
    assert choose_api(oldest, newest) == chosen
