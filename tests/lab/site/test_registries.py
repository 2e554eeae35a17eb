"""A site with a private registry, a mirror and a proxy, whose cluster comes from a bundle."""

import base64
import json
import os
import shutil
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from lbforge.cache import cache_dir
from lbforge.config.releases import Versions
from lbforge.images import bundle
from lbforge.lab.software.debian import machine_tree
from lbforge.lab.system import architecture
from lbforge.progress import Progress
from tests.lab import registries
from tests.lab.harness import CTR, LBFORGE, eventually, is_ready, replaced
from tests.lab.registries import OUTSIDE, PASSWORD, PORT, PROXY_PASSWORD, USER
from tests.lab.snapshots import assert_as_remembered, remember, s3_server
from tests.lab.workloads import deployed, pod

UPSTREAM = "upstream.test"
"""Nothing resolves it, so its images can come only from its mirror."""
CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
ARCH = f"--arch={architecture()}"


def with_cache(directory):
    return os.environ | {"LBFORGE_CACHE": str(directory)}


def empty_cache(lab):
    return Path(tempfile.mkdtemp(prefix="cache", dir=lab.directory))


def beside_registry(lab, *arguments, **options):
    """On the lab's workstation, which reaches the registry and nothing beyond the lab."""
    options.setdefault("env", with_cache(lab.site.cache))
    command = [*LBFORGE, *arguments, f"--config={lab.config}", "--output=json"]
    return json.loads(lab.lab("exec", "--", *command, **options).stdout)


@contextmanager
def before_up(lab):
    address, listed = lab.info["workstation_address"], lab.json("images", "list")
    site = lab.site = SimpleNamespace(
        registry=f"{address}:{PORT}",
        cache=lab.directory / "cache",
        bundle=lab.directory / "images.tar",
        own={image["kind"]: image["reference"] for image in listed["images"]},
    )
    shutil.copytree(cache_dir() / "images", site.cache / "images", copy_function=os.symlink)
    with registries.private_registry(lab) as ca, registries.proxy(lab) as site.proxy_log:
        (lab.directory / "registry-ca.crt").write_text(ca)
        login = {"user": USER, "password": PASSWORD, "custom_ca": ca}
        with lab.edited() as document:
            document["private_registries"] = [
                {"url": f"{site.registry}/team", "is_default": True, **login},
                {"url": f"{OUTSIDE}:{PORT}", **login},
                {"url": UPSTREAM, "mirrors": [f"{site.registry}/team"]},
            ]
            document["proxy"] = {
                "url": f"{address}:{registries.PROXY_PORT}",
                "user": registries.PROXY_USER,
                "password": PROXY_PASSWORD,
                "no_proxy": [lab.info["registry"], site.registry],
            }
        site.pushed = beside_registry(lab, "images", "push", ARCH)
        lab.set("system_images", _publish_upstreams(lab, Versions(**listed["versions"])))
        site.saved = beside_registry(lab, "images", "save", str(site.bundle), ARCH)
        lab.up_options.append(f"--bundle={site.bundle}")
        lab.up_environment["LBFORGE_CACHE"] = str(empty_cache(lab))
        yield


def _publish_upstreams(lab, versions):
    site, carried = lab.site, lab.directory / "upstream.tar"
    named = {name: f"{UPSTREAM}/{name}:{versions.kubernetes}" for name in CONTROL_PLANE}
    pods = {f"payload/images/{name}.tar": f"{UPSTREAM}/{name}:1" for name in ("coredns", "pause")}
    tree = machine_tree(Progress())
    with mock.patch.dict(os.environ, with_cache(site.cache)):
        images = [
            *(registries.shell_less(tree, name, site.own["kubernetes"]) for name in named.values()),
            registries.shell_less(tree, f"{UPSTREAM}/etcd:stable", site.own["etcd"]),
            registries.busybox(tree, f"{UPSTREAM}/busybox:1"),
            *registries.pod_images_in(site.own["runtime"], pods),
        ]
    bundle.write(carried, versions, images)
    beside_registry(lab, "images", "push", f"--bundle={carried}")
    # With a digest, an image stays out of the bundle, and so Docker or containerd pulls it.
    return named | {
        "etcd": _by_digest(lab, "etcd", "stable"),
        "pod_infra_container": _by_digest(lab, "pause", "1"),
        "coredns": f"{UPSTREAM}/coredns:1",
        "kubernetes": f"{site.registry}/team/{site.own['kubernetes']}",
    }


def _by_digest(lab, name, tag):
    accept = "Accept: application/vnd.docker.distribution.manifest.list.v2+json"
    curl = ["curl", "-fsSI", "--noproxy", "*", "-H", accept, "-u", f"{USER}:{PASSWORD}"]
    curl += ["--cacert", lab.directory / "registry-ca.crt", "-o", "/dev/null"]
    curl += ["-w", "%header{docker-content-digest}"]
    url = f"https://{lab.site.registry}/v2/team/{name}/manifests/{tag}"
    return f"{lab.site.registry}/team/{name}:{tag}@{lab.lab('exec', '--', *curl, url).stdout}"


def system_images(lab):
    return yaml.safe_load(lab.config.read_text())["system_images"]


def test_processes_and_pods_run_in_the_images_that_the_file_names(lab):
    named = system_images(lab)
    for name in (*CONTROL_PLANE, "etcd", "kube-proxy"):
        image = lab.sh("cp1", f"docker inspect --format '{{{{.Config.Image}}}}' {name}")
        assert image == named.get(name, named["kubernetes"])
    for name in ("etcd", "kube-apiserver"):
        assert "not found" in lab.sh("cp1", f"docker exec {name} sh 2>&1 || true")
    for dns in lab.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")["items"]:
        assert dns["spec"]["containers"][0]["image"] == named["coredns"]
    served = (lab.directory / "registry.log").read_text()
    assert any("/team/pause/" in line and "containerd/" in line for line in served.splitlines())


def test_the_bundle_has_spared_the_hosts_the_registry(lab):
    saved = {image["reference"] for image in lab.site.saved["images"]}
    assert {lab.site.own["runtime"], system_images(lab)["kube-apiserver"]} <= saved
    by_hosts = [
        line
        for line in (lab.directory / "registry.log").read_text().splitlines()
        if line.startswith(tuple(lab.addresses.values()))
    ]
    assert any("/team/etcd/" in line for line in by_hosts)
    assert not [line for line in by_hosts if "/kube" in line or "/coredns/" in line]


def test_pods_pull_with_no_secret_of_their_own(lab):
    by_hand = "/etc/containerd/certs.d/by-hand.test"
    server = f'[host."https://{lab.info["registry"]}"]'
    lab.sh("w1", f"mkdir -p {by_hand}; echo '{server}' >{by_hand}/hosts.toml")
    images = {
        "private": f"{lab.site.registry}/team/busybox:1",
        "mirrored": f"{UPSTREAM}/busybox:1",
        "proxied": f"{OUTSIDE}:{PORT}/team/busybox:1",
        "by-hand": "by-hand.test/busybox:1",
    }
    pods = [
        pod(lab, f"pull-{name}", node="w1", container={"image": image, "imagePullPolicy": "Always"})
        for name, image in images.items()
    ]
    with deployed(lab, *pods):
        through_proxy = lab.site.proxy_log.read_text()
    lab.sh("w1", f"rm -r {by_hand}")
    assert f"CONNECT {OUTSIDE}:{PORT}" in through_proxy
    assert lab.site.registry not in through_proxy
    assert "hosts.toml" not in lab.sh("w1", "docker logs lbforge-containerd 2>&1")


def test_passwords_are_in_roots_files_alone(lab):
    encoded = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    shown = "docker inspect $(docker ps -aq); ps axww; docker logs lbforge-containerd 2>&1"
    seen = lab.sh("w1", shown) + lab.lbforge("plan", "--offline", "--output=json").stdout
    assert not [secret for secret in ("$ecret", encoded, PROXY_PASSWORD) if secret in seen]
    holders = f"grep -rlF -e {encoded} -e {PROXY_PASSWORD} /run/lbforge/files"
    assert set(lab.sh("w1", f"{holders} | xargs stat --format=%a:%U").split()) == {
        "600:root",
        "700:root",
    }


def test_a_host_pulls_lbforges_image_from_the_default_registry(lab):
    image, cache = lab.site.own["agent"], empty_cache(lab)
    lab.sh("cp1", f"docker rmi --force {image}")
    # The same command shows that the workstation's proxy has no say over what goes through SSH.
    with socket.create_server(("127.0.0.1", 0)) as trap:
        url = f"http://127.0.0.1:{trap.getsockname()[1]}"
        names = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        environment = with_cache(cache) | dict.fromkeys(names, url)
        environment |= {"no_proxy": "", "NO_PROXY": ""}
        done = lab.lbforge("etcd", "snapshot-save", "--name=shell-less", env=environment)
        assert lab.json("status", env=environment, status=None)["etcd"]["members"][0]["healthy"]
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()
    assert f"pulling {image} from {lab.site.registry}/team" in done.stderr
    assert not (cache / "images").exists()


def test_a_second_push_sends_nothing_and_a_wrong_password_is_named(lab):
    assert all(image["bytes_sent"] for image in lab.site.pushed["images"])
    again = beside_registry(lab, "images", "push", ARCH)
    assert {image["bytes_sent"] for image in again["images"]} == {0}
    wrong = with_cache(lab.site.cache) | {"LBFORGE_REGISTRY_PASSWORD": "wrong"}
    failed = beside_registry(lab, "images", "push", "--user=pusher", env=wrong, status=1)
    assert "refused the user pusher" in failed["error"]["message"]


def test_an_image_that_lacks_its_program_replaces_nothing(lab):
    before = lab.all_containers()
    with lab.config_restored():
        lab.set("system_images.kube-scheduler", f"{UPSTREAM}/busybox:1")
        assert "cannot run kube-scheduler in" in lab.lbforge("up", status=1).stderr
        lab.set("system_images.kube-scheduler", f"{UPSTREAM}/absent:1")
        assert f"cannot get {UPSTREAM}/absent:1" in lab.lbforge("up", status=1).stderr
    assert replaced(before, lab.all_containers()) == set()


@pytest.mark.long
def test_a_hosts_own_build_does_not_pass_for_a_bundled_pod_image(lab):
    name = system_images(lab)["coredns"]
    host = next(host for host in ("cp1", "w1") if lab.sh(host, f"docker images --quiet {name}"))
    bundled = lab.sh(host, f"docker images --quiet --no-trunc {name}")
    relabel = f"printf 'FROM {name}\\nLABEL own=yes' | DOCKER_BUILDKIT=0 docker build -qt {name} -"
    own = lab.sh(host, relabel)
    lab.sh(host, f"{CTR} images remove {name}")
    lab.lbforge("up", *lab.up_options, env=os.environ | lab.up_environment)
    assert name in lab.sh(host, f"{CTR} images list --quiet")
    configs = lab.sh(host, f"{CTR} content list --quiet").split()
    assert (bundled in configs, own in configs) == (True, False)


@pytest.mark.long
def test_a_restore_and_a_defragmentation_need_no_shell_in_etcds_image(lab):
    remember(lab, "saved")
    lab.lbforge("etcd", "snapshot-save", "--name=before-restore")
    seen = remember(lab, "later")
    restore = ("etcd", "snapshot-restore", "--yes", "--name=before-restore")
    lab.lbforge(*restore, f"--bundle={lab.site.bundle}", env=with_cache(empty_cache(lab)))
    assert_as_remembered(lab, "saved", beyond=seen)
    lab.lbforge("etcd", "defrag")
    lab.assert_settled()


@pytest.mark.spends_lab
@pytest.mark.long
def test_the_registry_alone_supplies_a_host_and_traefik(lab):
    carried, balancer = lab.directory / "traefik.tar", lab.site.own["balancer"]
    with lab.reverted():
        lab.set(
            "load_balancer.pools", [{"name": "a", "addresses": lab.info["free_addresses"][-1:]}]
        )
        lab.set("ingress.provider", "traefik")
        with lab.config_restored():
            lab.set("system_images", {})
            lab.lbforge("images", "save", str(carried), ARCH)
        beside_registry(lab, "images", "push", f"--bundle={carried}")
        lab.sh("cp1", "docker images -q lbforge/traefik | xargs -r docker rmi")
        users = f"docker ps --all --quiet --filter ancestor={balancer}"
        lab.sh("w1", f"docker rm --force $({users}); docker rmi {balancer}")
        said = lab.lbforge("up", env=with_cache(empty_cache(lab))).stderr
        assert f"w1: pulling {balancer}" in " ".join(said.split())
        assert "pulling lbforge/traefik" in said
        assert "building" not in said
        pods = lab.get("pods", "--namespace=kube-system")["items"]
        assert any(p["metadata"]["name"].startswith("traefik") and is_ready(p) for p in pods)


@pytest.mark.long
def test_recurring_snapshots_reach_s3_through_the_proxy(lab, tmp_path):
    with s3_server(lab, tmp_path) as s3, lab.reverted():
        lab.set("services.etcd.backup_config.s3backupconfig", s3)
        lab.set("services.etcd.backup_config.encrypt_to", "none")
        lab.lbforge("up")
        eventually(lambda: beside_registry(lab, "etcd", "snapshot-list", "--s3")["snapshots"], 60)
        assert f"CONNECT {s3['endpoint']}" in lab.site.proxy_log.read_text()
