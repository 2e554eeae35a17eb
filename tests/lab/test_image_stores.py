"""Docker 28 with the containerd image store on cp1 and w1, beside the classic store on cp2."""

import shutil

import pytest

from lbforge.cluster.images.deliver import deliver, engines_of
from lbforge.images import pulls, store
from lbforge.lab.system import architecture
from tests.lab import registries
from tests.lab.delivery import digest_on, plant, recorded, session_with, software_of
from tests.lab.harness import LBFORGE, started_lab
from tests.unit.images.test_supply import Recorded

pytestmark = pytest.mark.long

HOSTS = "cp1", "cp2", "w1"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=2", "--workers=1", "--docker-28=cp1", "--docker-28=w1")
    with started_lab(tmp_path_factory.mktemp("stores"), *shape) as lab:
        with lab.edited() as document:
            document["nodes"][1]["role"] = ["controlplane"]
        lab.images = software_of(lab).images
        yield lab


@pytest.fixture(scope="module")
def registry(lab):
    """The entry for a default registry that has the cache's images."""
    with registries.private_registry(lab) as ca:
        entry = {
            "url": f"{lab.info['workstation_address']}:{registries.PORT}",
            "is_default": True,
            "user": registries.USER,
            "password": registries.PASSWORD,
            "custom_ca": ca,
        }
        with lab.config_restored():
            lab.set("private_registries", [entry])
            push = ("images", "push", f"--arch={architecture()}", f"--config={lab.config}")
            lab.lab("exec", "--", *LBFORGE, *push)
        yield entry


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """From when it is called."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")

    def empty():
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        monkeypatch.setenv("LBFORGE_CACHE", str(tmp_path / "cache"))

    return empty


@pytest.fixture
def unsavable(lab, registry):
    """Has cp1 pull an image while a container keeps its layers unpacked."""

    def pull(image):
        with lab.config_restored():
            lab.set("private_registries", [registry])
            with session_with(lab, Recorded()) as session:
                source, cp1 = session.config.private_registries[0], session.fleet.hosts["cp1"]
                pulls.pull_as(cp1, engines_of(session)["cp1"], source, image)

    def make(kind):
        image = lab.images[kind]
        forget(lab)
        pull(image)
        lab.sh("cp1", f"docker create --name keeper {image} true")
        for _ in ("its names", "its content"):
            lab.sh("cp1", "docker images --all --quiet | sort -u | xargs -r docker rmi --force")
        pull(image)
        assert int(lab.sh("cp1", f"docker save {image} | wc -c")) < 1e6
        return image

    yield make
    forget(lab)


def forget(lab):
    for host in HOSTS:
        lab.sh(host, "docker ps --all --quiet | xargs -r docker rm --force")
        lab.sh(host, "docker image prune --all --force; rm -rf /etc/lbforge")


def give(lab, hosts, *kinds):
    progress, software = Recorded(), software_of(lab)
    needed = {host: [software.images[kind] for kind in kinds] for host in hosts}
    with session_with(lab, progress) as session:
        deliver(session, software.versions, needed)
    return progress


def assert_all_run_the_cached(lab, image):
    cached = store.find(image, architecture(), verify=True)
    for host in HOSTS:
        assert digest_on(lab, host, image) == cached.digest
        assert "HAProxy" in lab.sh(host, f"docker run --rm --network none {image} haproxy -v")


def test_a_copy_that_cannot_be_saved_is_replaced_and_not_passed_on(lab, unsavable):
    agent = unsavable("agent")
    assert give(lab, HOSTS, "agent").warnings == []
    assert_all_run_the_cached(lab, agent)


@pytest.mark.parametrize("has_registry", [False, True])
def test_a_servers_copy_cannot_be_saved_and_the_cache_is_empty(
    lab, unsavable, empty_cache, registry, has_registry
):
    agent = unsavable("agent")
    lab.sh("cp1", "mkdir -p /etc/lbforge; echo 0123456789abcdef >/etc/lbforge/cluster-id")
    empty_cache()
    with lab.config_restored():
        lab.set("private_registries", [registry] * has_registry)
        give(lab, HOSTS, "agent")
    assert_all_run_the_cached(lab, agent)
    assert lab.sh("cp2", f"docker run --rm --network none {agent} printenv PYTHONUNBUFFERED") == "1"


def test_a_server_builds_on_a_base_that_cannot_be_saved(lab, unsavable, empty_cache):
    # The base has the packages, so the build needs no network.
    lab.sh("cp1", f"docker tag {unsavable('balancer')} base.test/debian:1")
    plant(lab, "w1", "base.test/debian:1")
    empty_cache()
    with lab.config_restored():
        lab.set("images.base", "base.test/debian:1")
        built = software_of(lab).images["balancer"]
        plant(lab, "w1", built)
        notes = give(lab, HOSTS, "balancer").notes
    assert f"building {built} for {architecture()} on cp1" in notes
    assert any("is incomplete" in note for note in notes)
    assert_all_run_the_cached(lab, built)


@pytest.mark.spends_lab
def test_a_cluster_takes_no_image_by_its_name(lab, empty_cache):
    with lab.config_restored():
        with lab.edited() as document:
            spare = document["nodes"].pop(1)
        lab.lbforge("up")
        before = recorded(lab)
        assert before == {i: store.find(i, architecture()).digest for i in lab.images.values()}

        with lab.edited() as document:
            pool = {"name": "a", "addresses": lab.info["free_addresses"][-1:]}
            document |= {"load_balancer": {"pools": [pool]}, "ingress": {"provider": "traefik"}}
        traefik = software_of(lab).images["traefik"]
        plant(lab, "w1", traefik)
        lab.lbforge("up")  # It waits for Traefik's pod.
        before |= {traefik: digest_on(lab, "w1", traefik)}
        assert recorded(lab) == before

        for kind in ("kubernetes", "agent"):
            for host in ("w1", "cp2"):
                plant(lab, host, lab.images[kind])
        with lab.edited() as document:
            document["nodes"].append(spare)
        empty_cache()
        said = lab.lbforge("up").stderr
        assert f"caching {lab.images['kubernetes']} from cp1" in said
        runs = lab.sh("cp2", "docker inspect --format '{{.Image}}' kube-apiserver")
        assert digest_on(lab, "cp2", runs) == before[lab.images["kubernetes"]]
        assert recorded(lab) == before
        lab.assert_settled()

        state = lab.state.read_text()
        assert "Delivering" not in lab.lbforge("up").stderr
        assert lab.state.read_text() == state
        lab.lbforge("remove", "--force")
