"""Real builds and deliveries on the lab's builder."""

import io
import json
import secrets
import tarfile
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from lbforge.cli.main import app
from lbforge.config.model import Images
from lbforge.config.releases import versions_for
from lbforge.errors import LbforgeError
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.images import engine, store
from lbforge.images.binaries.programs import fetch_programs
from lbforge.images.build import build_images
from lbforge.images.catalog import image_set
from lbforge.images.supply import ensure_images
from lbforge.lab.software.builder import BASE_IMAGE, lab_builder
from lbforge.progress import Progress
from tests.unit.images.release_server import serving_releases

CONDA = Images(source="conda-forge", base=BASE_IMAGE)
VERSIONS = versions_for(None, "conda-forge")
IMAGES = image_set(VERSIONS, CONDA)
PLUGINS = ("bandwidth", "bridge", "host-local", "loopback", "portmap")
ETCD = ("etcd", "etcdctl", "etcdutl")


@pytest.fixture(scope="module")
def builder():
    """The builder, holding the five images."""
    with lab_builder() as builder:
        build_images(IMAGES.values(), builder.api, VERSIONS, CONDA, Progress())
        supply(builder, IMAGES.values())
        yield builder


@pytest.fixture
def own_cache(builder, tmp_path, monkeypatch):
    """An empty cache, and a builder that afterwards has no more images than before."""
    monkeypatch.setenv("LBFORGE_CACHE", str(tmp_path / "cache"))
    before, ids = host_of(builder).images, set(builder.api.images(quiet=True, all=True))
    yield
    for reference in host_of(builder).images - before:
        builder.api.remove_image(reference)
    for stage in set(builder.api.images(quiet=True)) - ids:
        builder.api.remove_image(stage)


@pytest.fixture(autouse=True)
def no_local_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


@pytest.fixture
def releases(tmp_path):
    with serving_releases(tmp_path / "releases") as releases:
        yield releases


@pytest.fixture
def empty_mirror(releases):
    """A build that runs apt against this fails."""
    return f"{releases.url}/debian"


@pytest.fixture(scope="module")
def coredns(builder):
    found = fetch_programs("coredns", VERSIONS.coredns, host_of(builder).arch, CONDA, Progress())
    return found["pods/coredns/coredns"]


@pytest.fixture(scope="module")
def prebaked(builder):
    """A base with the runtime's packages, whose programs also stand in for upstream's releases."""
    packages = "ca-certificates catatonit containerd containernetworking-plugins patchelf runc"
    dockerfile = (
        f"FROM {BASE_IMAGE}\n"
        f"RUN apt-get update && apt-get install --yes --no-install-recommends {packages}\n"
    )
    context = tar_stream({"Dockerfile": dockerfile.encode()})
    engine.build(host_of(builder), "lbforge-test/prebaked:1", context, {})
    return "lbforge-test/prebaked:1"


def host_of(builder):
    return engine.describe("h1", builder.api)


def supply(builder, references, settings=CONDA, versions=VERSIONS):
    host = host_of(builder)
    lacking = set(references) - host.images
    ensure_images({"h1": lacking}, {"h1": host}, versions, settings, Progress())


def run(builder, image, script, network_mode="none", **options):
    api = builder.api
    limits = api.create_host_config(network_mode=network_mode, **options)
    container = api.create_container(image, ["sh", "-ec", script], host_config=limits)
    try:
        api.start(container)
        status = api.wait(container, timeout=120)["StatusCode"]
        output = api.logs(container).decode()
    finally:
        api.remove_container(container, force=True)
    assert status == 0, output
    return output


def read(builder, image, directory, names):
    container = builder.api.create_container(image, ["true"])
    try:
        files = {}
        for name in names:
            chunks, _ = builder.api.get_archive(container, f"{directory}/{name}")
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                files[name] = archive.extractfile(name).read()
        return files
    finally:
        builder.api.remove_container(container)


@pytest.mark.parametrize(
    ("kind", "script", "expected"),
    [
        ("kubernetes", "kube-apiserver --version", VERSIONS.kubernetes),
        ("kubernetes", "/payload/bin/kubelet --version", VERSIONS.kubernetes),
        ("kubernetes", "which conntrack ipset nft modprobe; ls /etc/ssl/certs", "ca-certificates"),
        ("kubernetes", "/opt/iptables/legacy/iptables-save --version", "legacy"),
        ("etcd", "etcdutl version", "3.5."),
        ("runtime", "cat /usr/share/lbforge/versions", "bin/runc"),
        ("balancer", "which keepalived socat ip; haproxy -v", "HAProxy"),
        ("agent", "/opt/iptables/nft/ip6tables-restore --version", "nf_tables"),
        ("agent", "python3 -m lbforge.agent 2>&1 || true", "usage: "),
    ],
)
def test_images_hold_their_programs(builder, kind, script, expected):
    assert expected in run(builder, IMAGES[kind], f"nsenter --version; {script}")


def test_payload_runs_a_container_where_there_is_no_libc(builder):
    home = "/opt/lbforge/runtime-" + IMAGES["runtime"].partition(":")[2]
    script = f"""
        mkdir -p /bare && mount -t tmpfs none /bare && cd /bare
        mkdir -p .{home} opt/cni/bin proc dev sys run tmp
        cp -R /payload/. .{home} && cp /payload/cni/* opt/cni/bin
        for name in proc dev sys; do mount --rbind /$name $name; done
        CNI_COMMAND=VERSION chroot /bare /opt/cni/bin/portmap </dev/null

        chroot=$(which chroot)
        bare() {{ PATH={home}/bin $chroot /bare "$@"; }}
        bare containerd >/containerd.log 2>&1 &
        timeout 60 sh -c 'until [ -S run/containerd/containerd.sock ]; do sleep 0.1; done'
        for archive in pause coredns; do bare ctr images import {home}/images/$archive.tar; done
        bare ctr images list --quiet
        bare ctr run --rm --no-pivot --cgroup "" localhost/lbforge/pause:1 one /pause --version
    """
    output = run(builder, IMAGES["runtime"], script, privileged=True)
    assert "supportedVersions" in output
    assert f"localhost/lbforge/coredns:{VERSIONS.coredns}\n" in output
    assert "catatonit" in output


def test_coredns_serves_with_no_privileges(builder):
    archive = read(builder, IMAGES["runtime"], "/payload/images", ["coredns.tar"])["coredns.tar"]
    reference = f"localhost/lbforge/coredns:{VERSIONS.coredns}"
    api = builder.api
    engine.load(host_of(builder), [archive])
    limits = api.create_host_config(network_mode="none", cap_drop=["ALL"], read_only=True)
    server = api.create_container(reference, ["-dns.port", "1053"], host_config=limits)
    query = (
        "import socket; s = socket.create_connection(('127.0.0.1', 1053), 5); "
        "s.sendall(bytes.fromhex('0011 abcd 0100 0001 0000 0000 0000 00 0001 0001')); "
        "print('reply', s.recv(4, socket.MSG_WAITALL)[2:].hex())"
    )
    try:
        api.start(server)
        assert api.inspect_container(server)["Config"]["User"] == "65535:65535"
        script = f'for _ in $(seq 100); do python3 -c "{query}" && break; sleep 0.2; done'
        answer = run(builder, IMAGES["agent"], script, network_mode=f"container:{server['Id']}")
        assert "reply abcd" in answer
    finally:
        api.remove_container(server, force=True)
        api.remove_image(reference)


def test_builds_from_upstreams_layout_without_apt_on_a_prebaked_base(
    builder, coredns, prebaked, own_cache, releases, empty_mirror
):
    base, arch = prebaked, host_of(builder).arch
    found = run(builder, IMAGES["runtime"], "cut -d' ' -f1 /usr/share/lbforge/versions").split()
    versions = replace(VERSIONS, containerd=found[0], runc=found[3], cni="9.8.7")
    plugins = read(builder, base, "/usr/lib/cni", PLUGINS)
    # Upstream's linker fills in the version that Debian leaves out.
    stamped = {n: b.replace(b"version unknown", b"v9.8.7".ljust(15)) for n, b in plugins.items()}
    for product, programs in {
        "containerd": read(
            builder, base, "/usr/bin", ["containerd", "containerd-shim-runc-v2", "ctr"]
        ),
        "runc": read(builder, base, "/usr/sbin", ["runc"]),
        "cni": stamped,
        "coredns": {"coredns": coredns.read_bytes()},
    }.items():
        releases.publish(product, getattr(versions, product), programs, arch)
    settings = Images(base=base, mirror=releases.url, apt_mirror=empty_mirror)
    runtime = image_set(versions, settings)["runtime"]

    supply(builder, [runtime], settings, versions)

    assert runtime.startswith(f"lbforge/runtime:{versions.containerd}-")
    assert "9.8.7 " in run(builder, runtime, "cat /usr/share/lbforge/versions")
    assert store.find(runtime, arch, verify=True)


@pytest.mark.long
def test_a_program_of_another_version_fails_the_build(builder, own_cache, releases):
    programs = read(builder, IMAGES["etcd"], "/usr/local/bin", ETCD)
    releases.publish("etcd", "3.5.1", programs, host_of(builder).arch)
    versions, settings = (
        replace(VERSIONS, etcd="3.5.1"),
        Images(base=BASE_IMAGE, mirror=releases.url),
    )
    etcd = image_set(versions, settings)["etcd"]

    with pytest.raises(LbforgeError, match=r"reports version 3\.5\.\d\d, not 3\.5\.1\b"):
        supply(builder, [etcd], settings, versions)
    assert etcd not in host_of(builder).images


def test_builds_from_a_directory(builder, own_cache, tmp_path, empty_mirror):
    for name, program in read(builder, IMAGES["etcd"], "/usr/local/bin", ETCD).items():
        (tmp_path / name).write_bytes(program)
    version = run(builder, IMAGES["etcd"], "etcd --version").split()[2]
    versions = replace(VERSIONS, etcd=version)
    settings = Images(
        source="directory", directory=tmp_path, base=BASE_IMAGE, apt_mirror=empty_mirror
    )
    etcd = image_set(versions, settings)["etcd"]

    supply(builder, [etcd], settings, versions)

    assert version in run(builder, etcd, "etcdctl version")


@pytest.mark.long
def test_a_program_that_does_not_run_fails_the_build(builder, own_cache, tmp_path):
    for name in ETCD:
        (tmp_path / name).write_bytes(b"\x7fELF cut short")
    settings = Images(source="directory", directory=tmp_path, base=BASE_IMAGE)

    with pytest.raises(LbforgeError, match="'etcd --version' does not run"):
        supply(builder, [image_set(VERSIONS, settings)["etcd"]], settings)


def test_apt_uses_the_mirror(builder, own_cache, empty_mirror):
    builder.api.tag(BASE_IMAGE, "lbforge-test/base", "1")
    settings = Images(base="lbforge-test/base:1", apt_mirror=empty_mirror)

    with pytest.raises(LbforgeError, match=f"{empty_mirror} trixie Release"):
        supply(builder, [image_set(VERSIONS, settings)["balancer"]], settings)


def test_apt_uses_the_proxy(builder, own_cache, releases, empty_mirror, monkeypatch):
    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", releases.url)
    builder.api.tag(BASE_IMAGE, "lbforge-test/base", "1")
    settings = Images(base="lbforge-test/base:1", apt_mirror=empty_mirror)

    with pytest.raises(LbforgeError, match="404"):
        supply(builder, [image_set(VERSIONS, settings)["balancer"]], settings)
    assert f"{empty_mirror}/dists/trixie/InRelease" in releases.requests


def test_an_image_of_an_older_lbforge_is_copied_and_delivered_whole(builder, own_cache):
    old, mark = "lbforge/etcd:3.4.0-00000000", secrets.token_hex()
    context = {"Dockerfile": f"FROM {BASE_IMAGE}\nCOPY mark /\n".encode(), "mark": mark.encode()}
    engine.build(host_of(builder), old, tar_stream(context), {})
    holder = host_of(builder)
    ensure_images({"h1": [old]}, {"h1": holder}, VERSIONS, CONDA, Progress())
    builder.api.remove_image(old)

    supply(builder, [old])

    assert run(builder, old, "cat /mark") == mark


def test_a_load_error_inside_a_200_stream_is_raised(builder):
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": [f"sha256:{'0' * 64}"]}}
    manifest = [{"Config": "c.json", "RepoTags": ["lbforge/bad:1"], "Layers": ["layer.tar"]}]
    members = {
        "c.json": json.dumps(config).encode(),
        "layer.tar": b"".join(tar_stream({"file": b"text"})),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with pytest.raises(LbforgeError, match=r"h1: cannot load images: .*diffID"):
        engine.load(host_of(builder), tar_stream(members))


def test_images_build_uses_the_local_engine(builder, own_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", builder.url)
    config = tmp_path / "cluster.yml"
    config.write_text(
        "nodes: [{address: a.example.com, user: u, role: [etcd, controlplane, worker]}]\n"
        f"images: {{source: conda-forge, base: '{BASE_IMAGE}'}}\n"
    )

    result = CliRunner().invoke(app, ["images", "build", "--config", str(config), "-o", "json"])

    assert result.exit_code == 0, result.output
    images = json.loads(result.stdout)["images"]
    assert {image["kind"]: image["reference"] for image in images if image["cached"]} == IMAGES
