"""keepalived's part in a run, beyond being a process in the plan."""

from collections.abc import Iterable

from lbforge.cluster.connection import Session
from lbforge.cluster.run import Run
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import containers, files
from lbforge.parallel import attempt_each, run_each
from lbforge.plan.container import live_directory
from lbforge.plan.diff import Action, Change, Difference, is_running
from lbforge.services import keepalived
from lbforge.waiting import DeadlineError, wait_until

HOLDER_SECONDS = 30


def holders(session: Session, address: str, names: Iterable[str]) -> list[str]:
    """The hosts that have the address now, whatever their keepalived believes."""

    def holds(name: str) -> bool:
        host = session.fleet.hosts[name]
        host.refresh_facts(session.paths)
        return host.facts.has_address(address)

    asked = [name for name in names if name in session.fleet.hosts]
    return [n for n, held in zip(asked, attempt_each(holds, asked), strict=True) if held is True]


def current_holder(run: Run) -> str | None:
    """That of the address in the plan. It is best restarted last: the address then moves once."""
    address = _address(run)
    found = holders(run.session, address, _servers(run)) if address else []
    return found[0] if found else None


def introduce_peers(run: Run) -> None:
    """Before a new host's keepalived starts: if it heard no adverts, it would take the address."""

    def introduce(name: str) -> bool:
        process, seen = run.plans[name].processes.get(keepalived.NAME), run.observed[name]
        container = seen.containers.get(keepalived.NAME)
        if not (process and container and is_running(container)):
            return False
        live = {
            f"{live_directory(process)}/{file_name}": (file.content.encode(), file.mode)
            for file_name, file in process.live_files.items()
        }
        if all(seen.files.get(path) == file for path, file in live.items()):
            return False
        run.check_lock()
        run.progress.host(name, f"reloading {process.name}")
        files.write(run.hosts[name], run.cluster.paths.files, live)
        # The launcher follows the file by itself, unless it is that of 0.2.0.
        containers.signal(run.hosts[name], container["Id"], process.reload_signal)
        peers = Difference("peers", None, ", ".join(_servers(run)))
        run.applied.append(Change(name, process, Action.RELOAD, (peers,), running=True))
        return True

    names = run.members
    done = run_each(introduce, names)
    run.look_again([name for name, reloaded in zip(names, done, strict=True) if reloaded])


def await_holder(run: Run) -> None:
    if not (address := _address(run)):
        return
    at_first = [
        n for n in _servers(run) if n in run.hosts and run.hosts[n].facts.has_address(address)
    ]
    if len(at_first) == 1 and not (run.applied or run.steps or run.objects):
        return

    def obstacle() -> str | None:
        found = holders(run.session, address, _servers(run))
        # A host that we cannot reach may be the holder.
        if len(found) == 1 or not (found or set(_servers(run)) <= run.hosts.keys()):
            return None
        return f"held by {', '.join(found) or 'no host'}"

    try:
        wait_until(
            obstacle, seconds=HOLDER_SECONDS, failure=f"{address} did not settle on one host"
        )
    except DeadlineError as error:
        raise LbforgeError(
            error.message,
            details=error.details,
            hint="let IP protocol 112 (VRRP) pass between the control-plane hosts, "
            f"and see `docker logs {keepalived.NAME}` on them",
        ) from None


def _address(run: Run) -> str | None:
    endpoint = run.cluster.endpoint
    return endpoint.address if endpoint and endpoint.provider == "vrrp" else None


def _servers(run: Run) -> list[str]:
    return [member.name for member in run.cluster.control_planes]
