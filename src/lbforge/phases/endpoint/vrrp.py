"""keepalived's part in a run, beyond being a process in the plan."""

from collections.abc import Iterable, Iterator, Sequence

from lbforge.cluster.connection import Session
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase
from lbforge.engine.steps import Task
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import files
from lbforge.parallel import attempt_each, run_each
from lbforge.plan.container import live_directory
from lbforge.plan.diff import Action, Change, Difference
from lbforge.services import keepalived
from lbforge.services.process import Process
from lbforge.waiting import DeadlineError, wait_until


def holders(session: Session, address: str, names: Iterable[str]) -> list[str]:
    """The hosts that have the address now, whatever their keepalived believes."""

    def holds(name: str) -> bool:
        host = session.fleet.hosts[name]
        host.refresh_facts(session.paths)
        return host.facts.has_address(address)

    asked = [name for name in names if name in session.fleet.hosts]
    return [n for n, held in zip(asked, attempt_each(holds, asked), strict=True) if held is True]


def current_holder(want: Desired, observer: Observer) -> str | None:
    """That of the address in the plan. It is best restarted last: the address then moves once."""
    address = _address(want)
    found = holders(observer.session, address, _servers(want)) if address else []
    return found[0] if found else None


class VrrpPeers(Phase[Change]):
    """Before a new host's keepalived starts: if it heard no adverts, it would take the address."""

    title = "keepalived's peers"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Change]:
        peers = Difference("peers", None, ", ".join(_servers(want)))
        for host in (seen.hosts[name] for name in seen.members):
            process = want.plans[host.name].processes.get(keepalived.NAME)
            if (
                process
                and host.runs(process.name)
                and _live_files(process).items() - host.files.items()
            ):
                yield Change(host.name, process, Action.RELOAD, (peers,), running=True)

    def act(self, steps: Sequence[Change], effects: Effects) -> None:
        def reload(change: Change) -> None:
            host, process = effects.on(change.host), change.process
            host.say(f"reloading {process.name}")
            host.write(_live_files(process))
            # The launcher follows the file by itself, unless it is that of 0.2.0.
            host.reload(process)
            effects.record(change)

        run_each(reload, steps)
        effects.look_again([change.host for change in steps])


class AddressHolder(Phase[Task]):
    title = "the holder of the API's address"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if address := _address(want):
            yield Task(f"wait until one host holds {address}")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        address, servers, hosts = (
            str(_address(effects.want)),
            _servers(effects.want),
            effects.seen.hosts,
        )
        at_first = [n for n in servers if n in hosts and hosts[n].facts.has_address(address)]
        if len(at_first) == 1 and not effects.done:
            return

        def obstacle() -> str | None:
            found = holders(effects.observer.session, address, servers)
            # A host that we cannot reach may be the holder.
            if len(found) == 1 or not (found or set(servers) <= effects.seen.hosts.keys()):
                return None
            return f"held by {', '.join(found) or 'no host'}"

        try:
            wait_until(
                obstacle,
                seconds=effects.timeouts.vrrp_holder,
                failure=f"{address} did not settle on one host",
            )
        except DeadlineError as error:
            raise LbforgeError(
                error.message,
                details=error.details,
                hint="let IP protocol 112 (VRRP) pass between the control-plane hosts, "
                f"and see `docker logs {keepalived.NAME}` on them",
            ) from None


def _live_files(process: Process) -> files.Tree:
    return {
        f"{live_directory(process)}/{name}": (file.content.encode(), file.mode)
        for name, file in process.live_files.items()
    }


def _address(want: Desired) -> str | None:
    endpoint = want.cluster.endpoint
    return endpoint.address if endpoint and endpoint.provider == "vrrp" else None


def _servers(want: Desired) -> list[str]:
    return [member.name for member in want.cluster.control_planes]
