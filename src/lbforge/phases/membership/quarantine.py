"""Taking corrupt members out of service. What is left is a member whose data is gone."""

import time
from contextlib import suppress
from dataclasses import replace

from lbforge.backup.names import stamp
from lbforge.cluster import deliver
from lbforge.cluster.observe import has_etcd_data
from lbforge.cluster.run import Run
from lbforge.engine.replace import swapping
from lbforge.errors import LbforgeError
from lbforge.etcd.client import lift_corruption_alarms, member_status
from lbforge.etcd.members import pass_lead
from lbforge.hosts.docker import containers
from lbforge.phases.membership.moves import Moves
from lbforge.phases.membership.quorum import reachable, read_quorum
from lbforge.phases.membership.records import mark_corrupt
from lbforge.plan.data_flags import wal_directory
from lbforge.plan.diff import Action, Change, is_running
from lbforge.plan.membership import Move, etcd_servers
from lbforge.services import apiserver, etcd
from lbforge.services.system_images import etcd_shell_image
from lbforge.waiting import wait_until

LIFT_SECONDS = 60
_SET_ASIDE = """
if [ -d "$2" ]; then mv "$2" "$2.$0"; fi
cd "$1"
if [ -d member ]; then mkdir "$0"; mv member "$0"; fi
sync -f .
"""


def quarantine(run: Run, moves: Moves) -> None:
    """Writes go on as soon as the corrupt have stopped, before any of them is replaced."""
    if not moves.etcd.mend:
        return
    odd = [step.host for step in moves.etcd.mend if step.action is Move.SET_ASIDE]
    quorum = read_quorum(run)
    sound = next(host for name, host in quorum.healthy.items() if name not in odd)
    kept = [name for name in odd if name in run.hosts]
    deliver.deliver(
        run.session, run.cluster.versions, {n: (etcd_shell_image(run.cluster),) for n in kept}
    )
    run.progress.phase("Mending etcd")
    mark_corrupt(run, odd)
    for name in odd:
        if (host := reachable(run).get(name)) is None:
            continue
        with suppress(LbforgeError):  # The others would elect one, only a second later.
            if member_status(run.access.etcd(host)).leader:
                pass_lead(run.access.etcd(host), quorum.peers[sound.name])
        _stop(run, moves, name)
        if name in kept and has_etcd_data(run.session, host):
            _set_aside(run, name)
    run.steps += moves.etcd.mend
    run.check_lock()
    wait_until(
        lambda: _lift(run, sound.name), seconds=LIFT_SECONDS, failure="etcd's alarm was not lifted"
    )
    run.look_again(kept)
    _refresh_readers(run, odd)


def _stop(run: Run, moves: Moves, name: str) -> None:
    """With an API server that reads from it alone, which the repairs will start again."""
    seen = run.observed.get(name) or moves.held.get(name)
    if seen is None:
        return
    server = seen.containers.get(apiserver.NAME)
    depends = server and etcd_servers(server["Config"]["Cmd"]) == _url(run, name)
    for process in (apiserver.NAME, etcd.NAME) if depends else (etcd.NAME,):
        if container := seen.containers.get(process):
            run.check_lock()
            run.progress.host(name, f"stopping {process}")
            containers.stop(reachable(run)[name], container)


def _set_aside(run: Run, name: str) -> None:
    host, member = run.hosts[name], run.observed[name].containers.get(etcd.NAME)
    if member is None:  # Its join erases the data.
        return
    aside = f"{etcd.CORRUPT_PREFIX}{stamp(time.time())}"
    run.check_lock()
    containers.run_task(
        host,
        "set etcd's data aside",
        etcd_shell_image(run.cluster),
        ["sh", "-ec", _SET_ASIDE, aside, etcd.DATA, wal_directory(member) or ""],
        Binds=member["HostConfig"]["Binds"],
    )
    host.facts = replace(host.facts, etcd_data=False)
    run.progress.note(f"{name}: the corrupt data is kept in {run.cluster.paths.etcd}/{aside}")


def _lift(run: Run, name: str) -> str | None:
    try:
        lift_corruption_alarms(run.access.etcd(reachable(run)[name]))
    except LbforgeError as error:
        return error.message
    return None


def _refresh_readers(run: Run, odd: list[str]) -> None:
    """One at a time. An API server keeps in its cache what it has once read."""
    for name in list(run.hosts):
        server = run.observed[name].containers.get(apiserver.NAME)
        process = run.plans[name].processes.get(apiserver.NAME)
        if server and process and is_running(server):
            sources = etcd_servers(server["Config"]["Cmd"]).split(",")
            if any(_url(run, each) in sources for each in odd):
                with swapping(run, run.hosts[name]) as swap:
                    swap.begin(Change(name, process, Action.START))
                    swap.prove(process)
                run.look_again([name])


def _url(run: Run, name: str) -> str:
    return etcd.client_url_at(run.state.hosts[name].ip)
