"""Images from host to host, between Docker 26, Docker 20.10 and the containerd image store."""

from dataclasses import replace

import pytest

from lbforge.cluster.images.deliver import deliver
from lbforge.hosts.errors import HostError
from lbforge.images import peers, store
from lbforge.lab.system import architecture
from tests.lab.delivery import session_with, software_of, uplink_bytes
from tests.lab.harness import eventually, started_lab
from tests.unit.images.test_supply import Recorded

pytestmark = pytest.mark.long

HOSTS = CLASSIC, OLD_DOCKER, CONTAINERD = "cp1", "w1", "w2"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=1", "--workers=2", f"--debian-12={OLD_DOCKER}")
    with started_lab(tmp_path_factory.mktemp("peers"), *shape) as lab:
        lab.sh(
            CONTAINERD,
            """mkdir -p /etc/docker
            echo '{"features": {"containerd-snapshotter": true}}' >/etc/docker/daemon.json
            kill $(cat /run/docker.pid)""",
        )
        eventually(lambda: "io.containerd.snapshotter" in lab.sh(CONTAINERD, "docker info"), 60)
        lab.software = software_of(lab)
        lab.agent = store.find(lab.software.images["agent"], architecture())
        yield lab


def give(lab, hosts, *kinds):
    """Returns the warnings, and what left the workstation in copies of the agent's image."""
    progress, sent = Recorded(), uplink_bytes(lab)
    with session_with(lab, progress) as session:
        for kind in kinds:
            needed = dict.fromkeys(hosts, (lab.software.images[kind],))
            deliver(session, lab.software.versions, needed)
    return progress.warnings, round((uplink_bytes(lab) - sent) / lab.agent.size)


def forget(lab, *hosts):
    for host in hosts:
        lab.sh(host, "docker images --quiet 'lbforge/*' | xargs -r docker rmi --force")


def servers(lab):
    look = f"docker ps --all --quiet; ss -Hltn sport = {peers.PORT}"
    return "".join(lab.sh(host, look) for host in HOSTS)


@pytest.mark.parametrize("source", HOSTS)
def test_each_docker_supplies_the_others(lab, source):
    forget(lab, *HOSTS)
    assert give(lab, [source], "agent") == ([], 1)
    assert give(lab, HOSTS, "agent") == ([], 0)
    for host in HOSTS:
        lab.sh(host, f"docker run --rm --network none {lab.agent.reference} python3 -V")
    assert servers(lab) == ""


def test_content_that_the_workstation_does_not_expect_is_never_loaded(lab, tmp_path):
    give(lab, [CLASSIC], "agent")
    forget(lab, OLD_DOCKER, CONTAINERD)
    # The source's last layer is one byte longer than the one that this image has.
    last = lab.agent.layers[-1]
    shorter = tmp_path / last.name
    shorter.write_bytes((store.unpacked_size(last) - 1).to_bytes(4, "little"))
    image = replace(lab.agent, layers=(*lab.agent.layers[:-1], shorter))
    with session_with(lab, Recorded()) as session:
        hosts, name = session.fleet.hosts, image.reference
        with peers.serving(hosts[CLASSIC], lab.addresses[CLASSIC], name, [name]) as source:
            source.fill()
            shown = lab.sh(CLASSIC, "docker inspect $(docker ps --quiet); ps axww")
            assert source.token not in shown
            for host in (OLD_DOCKER, CONTAINERD):
                with pytest.raises(HostError, match="fails its checksum"):
                    peers.receive(hosts[host], source, [image])
                assert lab.sh(host, "docker images --all --quiet") == ""


def test_a_firewall_that_drops_costs_one_warning(lab):
    forget(lab, *HOSTS)
    rule = f"INPUT -p tcp --dport {peers.PORT} -j DROP"
    try:
        for host in HOSTS:
            lab.sh(host, f"iptables -I {rule}")
        (warning,), copies = give(lab, HOSTS, "agent", "balancer")
    finally:
        for host in HOSTS:
            lab.sh(host, f"iptables -D {rule}")
    assert f"cannot reach w1 on TCP port {peers.PORT} (no answer)" in warning
    assert copies == 6
    assert servers(lab) == ""


@pytest.mark.spends_lab
def test_the_server_ends_with_a_command_that_is_killed(lab):
    forget(lab, *HOSTS)
    lab.kill_at("receiving 1 image from", "up")
    running = f"docker ps --quiet; ss -Hltn sport = {peers.PORT}"
    eventually(lambda: not any(lab.sh(host, running) for host in HOSTS), 30)
    eventually(lambda: "-task-" not in str(lab.all_containers()), 30)
