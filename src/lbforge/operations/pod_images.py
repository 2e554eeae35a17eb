"""The images of optional add-ons, which pass through Docker into the pods' containerd."""

from collections.abc import Collection
from functools import partial

from lbforge.config import image_names
from lbforge.errors import LbforgeError
from lbforge.hosts import containers
from lbforge.images import engine, peers, store
from lbforge.images.catalog import recipes
from lbforge.images.supply import Engine, at_hand
from lbforge.images.tarstream import tar_stream
from lbforge.operations.deliver import engines_of, pull_ours, send
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.plan.diff import is_running
from lbforge.services import containerd
from lbforge.services.pods import image_name
from lbforge.services.system_images import pod_images

IMPORT_SECONDS = 600

# In each, $0 is an image's name and "$@" is `ctr images`.
_IS_THERE = '"$@" list "name==\\"$0\\"" | grep -q io.cri-containerd.pinned'
# Without the OCI index, which only some Dockers save, manifest.json alone names the image.
# Pinned, or the kubelet would collect it when the disk fills, and no registry has it.
_IMPORT = """rm -f /mnt/oci-layout /mnt/index.json
sed -i 's|"RepoTags":[^]]*]|"RepoTags":["'"$0"'"]|' /mnt/manifest.json
tar -C /mnt -c $(ls /mnt) | "$@" import -
"$@" label "$0" io.cri-containerd.pinned=pinned"""
# Removes the other tags of its repository, and the ids under which the kubelet also knows them.
_PRUNE = """"$@" list >/tmp/all
for digest in $(awk -v keep="$0" -v kind="${0%:*}:" \\
        'index($1, kind) == 1 && $1 != keep {print $3}' /tmp/all); do
    "$@" remove $(awk -v digest="$digest" '$3 == digest {print $1}' /tmp/all)
done"""


def supply_pod_image(run: Run, kind: str, names: Collection[str]) -> None:
    """Gives the image to those of these hosts that can be reached and lack it."""
    reference, listed = run.cluster.images[kind], _listed_images(run)
    name = image_name(reference)
    # A Node reports a new image only after a while.
    unsure = [host for host in run.hosts if host in names and name not in listed.get(host, ())]
    _supply(run, reference, name, unsure)


def supply_bundled_pod_images(run: Run) -> None:
    """Those that the file names and the bundle has, so that no pod has to pull them."""
    names = {str(image_names.image_name(image)) for image in pod_images(run.config)}
    hosts = [h for h in run.hosts if is_running(run.observed[h].containers.get(containerd.NAME))]
    for name in sorted(names & (run.config.images.bundled or set())):
        _supply(run, name, name, hosts)


def _supply(run: Run, reference: str, name: str, unsure: list[str]) -> None:
    found = run_each(lambda host: _has(run, host, name), unsure)
    lacking = [host for host, has_it in zip(unsure, found, strict=True) if not has_it]
    if not lacking:
        return
    before = engines_of(run.session)
    # What a host's Docker had under a bundled image's name may be another build.
    bundled = reference in (run.config.images.bundled or ())
    doubtful = {host for host in lacking if bundled and engine.has_image(before[host], reference)}
    _put_in_docker(run, reference, lacking, before)
    # For each architecture one host keeps it in Docker, to supply nodes that are added later.
    holders = [host for host in before if reference in before[host].images]
    keepers = {before[host].arch: host for host in (*lacking, *holders)}
    # Our own image on any other host was left by an interrupted run.
    ours = {reference} if reference.startswith("lbforge/") else set()

    def import_on(host: str) -> None:
        run.check_lock()
        run.progress.host(host, f"importing {reference}")
        containers.run_task(
            run.hosts[host],
            f"import {reference}",
            *_ctr_script(run, host, _IMPORT, name),
            IMPORT_SECONDS,
            prepare=partial(_unpack, run, before[host], reference, from_bundle=host in doubtful),
            Mounts=containerd.CLIENT_MOUNTS,
        )
        if host not in keepers.values():
            for tag in engine.tags_of(before[host], reference) - (before[host].images - ours):
                engine.remove(before[host], tag)

    run_each(import_on, lacking)


def _unpack(run: Run, docker: Engine, reference: str, task: str, *, from_bundle: bool) -> None:
    if from_bundle and (image := store.find(reference, docker.arch)):
        engine.copy_into(docker, task, "/mnt", tar_stream(store.load_archive([image])))
    else:
        peers.save_into(run.hosts[docker.name], reference, task, "/mnt")


def _put_in_docker(run: Run, reference: str, hosts: list[str], engines: dict[str, Engine]) -> None:
    versions, settings = run.cluster.versions, run.config.images

    def lacking() -> dict[str, list[str]]:
        return {host: [reference] for host in hosts if reference not in engines[host].images}

    engines = pull_ours(run.session, engines, lacking())
    may_be_made = reference in recipes(versions, settings) or settings.bundled is not None
    lost = [host for host in lacking() if not at_hand(reference, engines[host].arch, engines)]
    if lost and not may_be_made:
        raise LbforgeError(
            f"{', '.join(lost)} cannot get {reference}, which another lbforge built",
            hint="`lbforge upgrade` moves the cluster to this lbforge's own",
        )
    send(run.session, versions, engines, lacking())


def prune_pod_images(run: Run, kind: str, *, everywhere: bool = False) -> None:
    """Removes the kind's images but the one in use, from the Nodes that list such an image."""
    repository = image_name(f"lbforge/{kind}:")
    keep = image_name(run.cluster.images[kind]) if kind in run.cluster.images else repository
    listed = _listed_images(run)

    def prune(host: str) -> None:
        if everywhere or any(n.startswith(repository) for n in listed.get(host, set()) - {keep}):
            run.check_lock()
            containers.run_task(
                run.hosts[host],
                f"remove old {kind} images",
                *_ctr_script(run, host, _PRUNE, keep),
                Mounts=containerd.CLIENT_MOUNTS,
            )

    run_each(prune, list(run.hosts))


def _listed_images(run: Run) -> dict[str, set[str]]:
    nodes = run.access.kube.items("/api/v1/nodes")
    return {
        node["metadata"]["name"]: {
            name
            for image in node.get("status", {}).get("images") or ()
            for name in image.get("names") or ()
        }
        for node in nodes
    }


def _has(run: Run, host: str, name: str) -> bool:
    target, (image, command) = run.hosts[host], _ctr_script(run, host, _IS_THERE, name)
    with (
        containers.running_task(target, image, command, Mounts=containerd.CLIENT_MOUNTS) as task,
        target.docker.doing("look for a pod's image"),
    ):
        return bool(target.docker.wait(task, timeout=60)["StatusCode"] == 0)


def _ctr_script(run: Run, host: str, script: str, name: str) -> tuple[str, list[str]]:
    """In the image that the host runs now, which before an upgrade is not the planned one."""
    image = run.observed[host].containers[containerd.NAME]["Config"]["Image"]
    return image, ["sh", "-ec", script, name, *containerd.images_command(image)]
