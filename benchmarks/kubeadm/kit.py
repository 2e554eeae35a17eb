"""What a host needs before kubeadm can run: lbforge's own programs and images, and kubeadm."""

import json
import shutil
import tarfile
from pathlib import Path

from lbforge.cache import cache_dir
from lbforge.config.model import Images
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.images import store
from lbforge.images.binaries import conda, upstream
from lbforge.images.binaries.programs import fetch_programs
from lbforge.images.catalog import image_set
from lbforge.images.files import find_sealed, publish_sealed, scratch
from lbforge.lab.software.mirror import is_used, lab_image_settings, lab_versions
from lbforge.lab.software.supplies import kubectl_directory
from lbforge.lab.system import architecture
from lbforge.progress import Progress
from lbforge.services.containerd import PAUSE_IMAGE
from tests.lab.harness import NEW, OLD, run

HOME = "/opt/kubeadm"
SOCKET = "/run/kubeadm/containerd.sock"
REPOSITORY = "registry.k8s.io"
SETTINGS = lab_image_settings()
PROGRAMS = Images(source="conda-forge" if is_used() else "upstream")
# For both releases of Kubernetes: etcd, containerd and CoreDNS are not upgraded.
VERSIONS = lab_versions(OLD)
IMAGES = image_set(VERSIONS, SETTINGS)

_COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
_CONTAINERD = f"""\
version = 2
root = "{HOME}/containerd"
state = "/run/kubeadm/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{SOCKET}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
# This CoreDNS has no file capability for port 53.
enable_unprivileged_ports = true
cni.bin_dir = "{HOME}/payload/cni"
"""


def write_kit(kit: Path) -> None:
    """The directory that becomes HOME on each host."""
    (kit / "bin").mkdir(parents=True)
    (kit / "containerd.toml").write_text(_CONTAINERD)
    _install(Path(__file__).with_name("systemctl.sh"), kit / "bin/systemctl")
    _install(kubectl_directory(OLD, Progress()) / "kubectl", kit / "bin/kubectl")
    for version in (OLD, NEW):
        programs = fetch_programs("kubernetes", version, architecture(), PROGRAMS, Progress())
        _install(programs["payload/bin/kubelet"], kit / f"bin/kubelet-{version}")
        _install(_kubeadm(version), kit / f"bin/kubeadm-{version}")
    for program in ("kubeadm", "kubelet"):
        (kit / "bin" / program).symlink_to(f"{program}-{OLD}")
    run(["tar", "-xf", _cached(IMAGES["runtime"]).layers[-1], "-C", kit, "payload"])


def write_pod_images(kit: Path, into: Path) -> None:
    """Archives for `ctr images import`, with the names that kubeadm expects."""
    into.mkdir()
    names = {IMAGES["etcd"]: [f"etcd:{VERSIONS.etcd}-0"]}
    pauses = []
    for version in (OLD, NEW):
        reference = image_set(lab_versions(version), SETTINGS)["kubernetes"]
        names[reference] = [f"{component}:{version}" for component in _COMPONENTS]
        listing = [kit / f"bin/kubeadm-{version}", "config", "images", "list"]
        wanted = run([*listing, f"--kubernetes-version={version}"]).stdout.split()
        pauses += [name.removeprefix(f"{REPOSITORY}/") for name in wanted if "/pause:" in name]
    _write(
        into / "kubernetes.tar", _renamed(store.load_archive(map(_cached, names)), *names.values())
    )

    small = kit / "payload/images"
    shutil.copy(small / "pause.tar", into)
    coredns = [f"coredns/coredns:v{VERSIONS.coredns}"]
    _write(into / "coredns.tar", _renamed(_read(small / "coredns.tar"), coredns))
    # Before an upgrade, a Job runs `pause -v` and must see it end. This pause spells that -V.
    checker = _read(small / "pause.tar")
    checker["config.json"] = checker["config.json"].replace(b'"-P"', b'"-V"')
    _write(into / "health-check.tar", _renamed(checker, pauses))


def write_balancer_image(archive: Path) -> None:
    _write(archive, store.load_archive([_cached(IMAGES["balancer"])]))


def _kubeadm(version: str) -> Path:
    number, arch = version.removeprefix("v"), architecture()
    kept = cache_dir() / "lab" / "kubeadm" / number
    if found := find_sealed(kept, "kubeadm"):
        return found
    with scratch() as work:
        if PROGRAMS.source == "conda-forge":
            conda.fetch("kubernetes", number, arch, ["kubeadm"], work)
        else:
            upstream.fetch("kubernetes", number, arch, ["kubeadm"], work, None)
        return publish_sealed(work / "kubeadm", kept, "kubeadm")


def _install(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    target.chmod(0o755)


def _cached(reference: str) -> store.CachedImage:
    image = store.find(reference, architecture())
    assert image, f"`lab up` has not built {reference}"
    return image


def _renamed(members: dict, *names_of_each: list[str]) -> dict:
    manifest = [
        image | {"RepoTags": [f"{REPOSITORY}/{name}" for name in names]}
        for image, names in zip(json.loads(members["manifest.json"]), names_of_each, strict=True)
    ]
    return members | {"manifest.json": json.dumps(manifest).encode()}


def _read(archive: Path) -> dict[str, bytes]:
    with tarfile.open(archive) as members:
        return {member.name: members.extractfile(member).read() for member in members}


def _write(archive: Path, members: dict) -> None:
    with archive.open("wb") as file:
        file.writelines(tar_stream(members))
