"""The images of optional add-ons, which pass through Docker into the pods' containerd."""

from collections.abc import Collection
from functools import partial

from lbforge.cluster.deliver import engines_of, pull_ours, send, unproven
from lbforge.cluster.image_digests import save_digests
from lbforge.cluster.run import Run
from lbforge.config import image_names
from lbforge.engine.snapshot_inputs import publish_kit
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import containers
from lbforge.images import engine, peers, store
from lbforge.images.catalog import recipes
from lbforge.images.engine import Engine
from lbforge.images.sources import at_hand, gather
from lbforge.images.store import CachedImage
from lbforge.images.tarstream import tar_stream
from lbforge.parallel import attempt_each, run_each
from lbforge.plan.diff import is_running
from lbforge.services import containerd
from lbforge.services.addons.pods import image_name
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
    # Our own image on any host but its keeper was left by an interrupted run.
    ours = {reference} if reference.startswith("lbforge/") else set()
    # What a host's Docker has under someone else's name stays, though it may be another build.
    bypassed = [host for host in lacking if not ours and engine.has_image(before[host], reference)]
    through_docker = [host for host in lacking if host not in bypassed]
    engines = _put_in_docker(run, reference, through_docker, before)
    # For each architecture one host keeps it in Docker, to supply nodes that are added later.
    tagged = {host: [reference] for host in before if reference in before[host].images}
    holders = [host for host, doubts in unproven(run.session, before, tagged).items() if not doubts]
    keepers = {before[host].arch: host for host in (*through_docker, *holders)}

    def import_on(host: str, cached: CachedImage | None = None) -> None:
        run.check_lock()
        run.progress.host(host, f"importing {reference}")
        containers.run_task(
            run.hosts[host],
            f"import {reference}",
            *_ctr_script(run, host, _IMPORT, name),
            IMPORT_SECONDS,
            prepare=partial(_unpack, run, before[host], reference, cached),
            Mounts=containerd.CLIENT_MOUNTS,
        )
        if host not in keepers.values():
            for tag in engine.tags_of(before[host], reference) - (before[host].images - ours):
                engine.remove(before[host], tag)

    # Docker may save only a part of an image that it has pulled; the cache has all of it.
    outcomes = zip(through_docker, attempt_each(import_on, through_docker), strict=True)
    direct = bypassed + [host for host, failure in outcomes if failure]
    cached = {
        arch: _cached(run, reference, arch, engines) for arch in {before[h].arch for h in direct}
    }
    run_each(lambda host: import_on(host, cached[before[host].arch]), direct)

    if ours:
        save_digests(run)
        publish_kit(run)  # Snapshots carry the state, and this run has given them its last.


def _unpack(
    run: Run, docker: Engine, reference: str, cached: CachedImage | None, task: str
) -> None:
    if cached:
        engine.copy_into(docker, task, "/mnt", tar_stream(store.load_archive([cached])))
    else:
        peers.save_into(run.hosts[docker.name], reference, task, "/mnt")


def _cached(run: Run, reference: str, arch: str, engines: dict[str, Engine]) -> CachedImage:
    versions, settings, ledger = run.cluster.versions, run.config.images, run.session.ledger
    return gather([reference], arch, engines, versions, settings, run.progress, ledger)[reference]


def _put_in_docker(
    run: Run, reference: str, hosts: list[str], engines: dict[str, Engine]
) -> dict[str, Engine]:
    """Returns the engines, with what they have pulled."""
    session, versions, settings = run.session, run.cluster.versions, run.config.images
    lacking = unproven(session, engines, dict.fromkeys(hosts, (reference,)))
    engines, lacking = pull_ours(session, engines, lacking)
    if reference not in recipes(versions, settings) and settings.bundled is None:
        due = {host: engines[host].arch for host in lacking if lacking[host]}
        found = {a for a in {*due.values()} if at_hand(reference, a, engines, session.ledger)}
        if lost := [host for host, arch in due.items() if arch not in found]:
            raise LbforgeError(
                f"{', '.join(lost)} cannot get {reference}, which another lbforge built",
                hint="`lbforge upgrade` moves the cluster to this lbforge's own",
            )
    send(session, versions, engines, lacking)
    return engines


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
    running = run.observed[host].containers[containerd.NAME]
    ctr = containerd.images_command(running["Config"]["Image"])
    # By its id, as its name may have gone to another image since.
    return running["Image"], ["sh", "-ec", script, name, *ctr]
