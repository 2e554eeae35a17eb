"""Taking processes off a host that stays."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.config.model import Role
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.wal import erase_wal
from lbforge.engine.host_effects import HostEffects
from lbforge.engine.phase import Phase
from lbforge.engine.steps import ObjectChange
from lbforge.hosts.docker import containers
from lbforge.parallel import run_each
from lbforge.phases.snapshots.handover import hand_over
from lbforge.plan.container import previous_name
from lbforge.plan.diff import Deployed
from lbforge.plan.membership import unplanned
from lbforge.plan.waves import STAGES
from lbforge.services import backup, etcd, kubelet

# Says that what is left in the snapshots' directory is not ours to take. It lies among the
# keeper's files, so that it goes with them if the host gains and loses the role once more.
_HANDED_OVER = f"{backup.NAME}/handed-over"
_SNAPSHOTS = "snapshots"


def stop(host: HostEffects, processes: Collection[str]) -> None:
    """Gently, and each before those that it depends on."""
    order = [process for stage in STAGES for process in stage.processes]
    ranks = {process: rank for rank, process in enumerate(order)}
    for process in sorted(processes, key=lambda p: (ranks.get(p, len(order)), p), reverse=True):
        for container in _containers_of(host.seen, process):
            host.say(f"stopping {process}")
            host.stop(container)


def discard(
    effects: Effects, name: str, processes: Collection[str], image: str | None = None
) -> None:
    """With their files, and etcd with its data. `image` is any that has `sh`."""
    host, paths = effects.on(name), effects.want.cluster.paths
    seen = host.seen
    stop(host, processes)
    doomed, binds = [f"/mnt/files/{p}" for p in sorted(processes)], [f"{paths.files}:/mnt/files"]
    if etcd.NAME in processes:
        # First, because it is etcd's files that mark the data as ours.
        doomed.insert(0, "/mnt/etcd/member")
        binds.append(f"{paths.etcd}:/mnt/etcd")
    host.say(f"removing {', '.join(sorted(processes))}")
    image = image or seen.containers[kubelet.NAME]["Image"]
    if etcd.NAME in processes:
        for_good = etcd.NAME not in effects.want.plans[name].processes
        erase_wal(host, effects.want.state, image, with_corrupt=for_good)
    host.run("remove old files", image, ["rm", "-rf", "--", *doomed], Binds=binds)
    for process in processes:
        for container in _containers_of(seen, process):
            host.remove(container["Id"])
        if process in seen.keepers:
            host.remove(seen.keepers[process])


@dataclass(frozen=True)
class Removal(ObjectChange):
    host: str = field(kw_only=True)
    what: str = field(kw_only=True)


def removal(name: str, what: str) -> Removal:
    return Removal(f"{what} from {name}", removal=True, host=name, what=what)


class Discard(Phase[Removal]):
    title = "processes that are no longer in the plan"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Removal]:
        leaves_etcd = {d.host for d in want.departures if Role.ETCD in d.roles}
        for name, host in seen.hosts.items():
            # etcd goes only once it is known to be no member, as after a restore that left it out.
            known = want.state.hosts[name]
            may_be_member = name not in leaves_etcd and (
                Role.ETCD in known.roles or known.etcd_in_transit or host.runs(etcd.NAME)
            )
            processes = unplanned(want.plans[name], host) - (
                {etcd.NAME} if may_be_member else set()
            )
            yield from (removal(name, process) for process in sorted(processes))
            if host.facts.may_hold_snapshots and not (
                may_be_member or want.state.has_external_etcd or _HANDED_OVER in host.files
            ):
                yield removal(name, _SNAPSHOTS)

    def act(self, steps: Sequence[Removal], effects: Effects) -> None:
        def take_off(name: str) -> None:
            own = [step for step in steps if step.host == name and step.what != _SNAPSHOTS]
            discard(effects, name, [step.what for step in own])
            effects.record(*own)

        names = {step.host for step in steps if step.what != _SNAPSHOTS}
        run_each(take_off, names)
        effects.look_again(names)
        for step in (step for step in steps if step.what == _SNAPSHOTS):
            hand_over(effects, step.host)
            host = effects.observer.host(step.host)
            host.refresh_facts(effects.want.cluster.paths)
            if host.facts.may_hold_snapshots:
                effects.on(step.host).write({_HANDED_OVER: (b"", 0o600)})
            effects.record(step)


def _containers_of(observed: Deployed, process: str) -> list[containers.Container]:
    names = (process, previous_name(process))
    return [observed.containers[name] for name in names if name in observed.containers]
