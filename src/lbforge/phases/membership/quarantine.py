"""Taking corrupt members out of service. What is left is a member whose data is gone."""

import time
from collections.abc import Sequence
from dataclasses import replace

from lbforge.backup.names import stamp
from lbforge.cluster.observe import has_etcd_data
from lbforge.engine.effects import Effects
from lbforge.engine.leaders import pass_lead_on
from lbforge.engine.replace import swapping
from lbforge.errors import LbforgeError
from lbforge.etcd.client import lift_corruption_alarms
from lbforge.phases.membership.quorum import read_quorum
from lbforge.phases.membership.records import mark_corrupt
from lbforge.plan.container import container_body
from lbforge.plan.data_flags import wal_directory
from lbforge.plan.diff import Action, Change, is_running
from lbforge.plan.membership import MemberChange, Move, etcd_servers
from lbforge.services import apiserver, etcd
from lbforge.services.system_images import etcd_shell_image
from lbforge.waiting import wait_until

_SET_ASIDE = """
if [ -d "$2" ]; then mv "$2" "$2.$0"; fi
cd "$1"
if [ -d member ]; then mkdir "$0"; mv member "$0"; fi
sync -f .
"""


def quarantine(effects: Effects, steps: Sequence[MemberChange]) -> None:
    """Writes go on as soon as the corrupt have stopped, before any of them is replaced."""
    if not steps:
        return
    want, seen, observer = effects.want, effects.seen, effects.observer
    odd = [step.host for step in steps if step.action is Move.SET_ASIDE]
    quorum = read_quorum(want, observer)
    sound = next(name for name in quorum.healthy if name not in odd)
    kept = [name for name in odd if name in seen.hosts]
    effects.deliver({name: (etcd_shell_image(want.cluster),) for name in kept})
    effects.progress.phase("Mending etcd")
    mark_corrupt(effects, odd)
    for name in (name for name in odd if name in seen.hosts or name in seen.leaving):
        pass_lead_on(effects, name, quorum.peers[sound])
        _stop(effects, name)
        if name in kept and has_etcd_data(observer.session, observer.host(name)):
            _set_aside(effects, name)
    effects.record(*steps)
    failure = "etcd's alarm was not lifted"
    wait_until(
        lambda: _lift(effects, sound),
        seconds=effects.timeouts.cluster_ready,
        key="cluster_ready",
        failure=failure,
    )
    effects.look_again(kept)
    _refresh_readers(effects, odd)


def _stop(effects: Effects, name: str) -> None:
    """With an API server that reads from it alone, which the repairs will start again."""
    host = effects.on(name)
    seen = host.seen
    server = seen.containers.get(apiserver.NAME)
    depends = server and etcd_servers(server["Config"]["Cmd"]) == _url(effects, name)
    for process in (apiserver.NAME, etcd.NAME) if depends else (etcd.NAME,):
        if container := seen.containers.get(process):
            host.say(f"stopping {process}")
            host.stop(container)


def _set_aside(effects: Effects, name: str) -> None:
    host, member = effects.observer.host(name), effects.on(name).seen.containers.get(etcd.NAME)
    if member is None:  # It was pruned after an earlier run had stopped it.
        plan = effects.want.plans[name]
        if etcd.NAME not in plan.processes:
            return
        body = container_body(effects.want.cluster, plan.member, plan.processes[etcd.NAME])
        member = {"Config": body, "HostConfig": body["HostConfig"]}
    aside = f"{etcd.CORRUPT_PREFIX}{stamp(time.time())}"
    effects.on(name).run(
        "set etcd's data aside",
        etcd_shell_image(effects.want.cluster),
        ["sh", "-ec", _SET_ASIDE, aside, etcd.DATA, wal_directory(member) or ""],
        Binds=member["HostConfig"]["Binds"],
    )
    host.facts = replace(host.facts, etcd_data=False)
    effects.progress.note(
        f"{name}: the corrupt data is kept in {effects.want.cluster.paths.etcd}/{aside}"
    )


def _lift(effects: Effects, name: str) -> str | None:
    try:
        lift_corruption_alarms(effects.etcd(name))
    except LbforgeError as error:
        return error.message
    return None


def _refresh_readers(effects: Effects, odd: list[str]) -> None:
    """One at a time. An API server keeps in its cache what it has once read."""
    for name in list(effects.seen.hosts):
        server = effects.seen.hosts[name].containers.get(apiserver.NAME)
        process = effects.want.plans[name].processes.get(apiserver.NAME)
        if server and process and is_running(server):
            sources = etcd_servers(server["Config"]["Cmd"]).split(",")
            if any(_url(effects, each) in sources for each in odd):
                with swapping(effects, name) as swap:
                    swap.begin(Change(name, process, Action.START))
                    swap.prove(process)
                effects.look_again([name])


def _url(effects: Effects, name: str) -> str:
    return etcd.client_url_at(effects.want.state.hosts[name].ip)
