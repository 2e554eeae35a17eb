"""Refusals that protect an existing cluster."""

from collections.abc import Mapping

from lbforge.cluster.connection import Session
from lbforge.cluster.members import departures, voters
from lbforge.cluster.observed import ObservedHost
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.paths import state_path
from lbforge.errors import RefusedError
from lbforge.pki.keyring import now
from lbforge.plan.expiry import renewal_advice
from lbforge.plan.membership import processes_with_files
from lbforge.services import etcd
from lbforge.state.model import State, StoredHost, fixed_settings


def clusters_on_hosts(observed: Mapping[str, ObservedHost]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, seen in observed.items():
        for cluster_id in seen.cluster_ids:
            found.setdefault(cluster_id, []).append(name)
    return found


def require_state_for_hosts(session: Session, observed: Mapping[str, ObservedHost]) -> None:
    """Without its state file, a cluster must not be mistaken for none and get a new CA."""
    if found := clusters_on_hosts(observed):
        raise RefusedError(
            f"the hosts hold a cluster, but {state_path(session.config.path)} is missing",
            details=[f"cluster {key} is on {', '.join(names)}" for key, names in found.items()],
            hint="get it back with `lbforge state recover`; to erase that cluster instead, run "
            f"`lbforge remove --cluster-id {next(iter(found))}`",
        )


def require_nothing_started(session: Session, observed: Mapping[str, ObservedHost]) -> None:
    if any(seen.containers for seen in observed.values()):
        raise RefusedError(
            f"{state_path(session.config.path)} is from before the cluster on these hosts started",
            hint="get the newest back with `lbforge state recover`",
        )


def require_unexpired(stored: State) -> None:
    """A repair would only start each process again with what it has."""
    if stored.stage != "planned" and (end := stored.keyring.first_expiry()) <= now():
        raise RefusedError(
            f"the cluster's certificates expired on {end:%Y-%m-%d at %H:%M} UTC",
            hint=renewal_advice(stored.keyring, now()),
        )


def require_same_foundations(config: ClusterConfig, stored: State) -> None:
    """Needs no host, so it comes first."""
    if stored.stage == "planned":
        return
    if stored.stage == "removing":
        raise RefusedError(
            "this cluster is partly removed",
            hint="finish with `lbforge remove`; first take any dead host out of the file",
        )
    if stored.has_external_etcd != config.services.etcd.is_external:
        has = "an external etcd" if stored.has_external_etcd else "its own etcd"
        raise RefusedError(
            f"the cluster has {has}, and cannot change between its own and an external one",
            hint=f"put services.etcd ({config.locate('services.etcd')}) and the roles back, "
            "or remove the cluster and create it again",
        )
    changed = [
        f"{key} ({config.locate(key)}) is {value}, but the cluster has {stored.fixed[key]}"
        for key, value in fixed_settings(config).items()
        if stored.fixed.get(key, value) != value
    ]
    if changed:
        raise RefusedError(
            "these settings cannot change on a live cluster:",
            details=changed,
            hint="put the old values back, or remove the cluster and create it again",
        )


def require_own_etcd(config: ClusterConfig) -> None:
    if config.services.etcd.is_external:
        raise RefusedError(
            f"this cluster's etcd is external ({config.locate('services.etcd.external_urls')}), "
            "and lbforge does not look after it",
            hint="use etcdctl and etcdutl, and keep the state file with each snapshot: "
            "it holds the key to the Secrets",
        )


def require_supported_membership(stored: State, desired: State) -> None:
    """For all but `up` on a cluster that has formed."""
    if stored.stage == "planned":
        return
    refused = [
        f"{name} is no longer in the file" for name in stored.hosts if name not in desired.hosts
    ]
    for name, host in desired.hosts.items():
        before = stored.hosts.get(name)
        old_roles = set(before.roles if before else ())
        if Role.ETCD in old_roles ^ set(host.roles):
            refused.append(f"{name} would {'leave' if Role.ETCD in old_roles else 'join'} etcd")
        if Role.CONTROLPLANE in old_roles - set(host.roles):
            refused.append(f"{name} would lose the controlplane role")
    if refused:
        raise RefusedError(
            "the file changes the cluster's members:",
            details=refused,
            hint="only `lbforge up` does that"
            if stored.stage == "formed"
            else "put these nodes back until the cluster has formed, or run `lbforge remove`",
        )


def require_same_addresses(stored: State, desired: State) -> None:
    """An address belongs to one name."""
    if stored.stage == "planned":
        return
    owners = {_machine(h): name for name, h in stored.hosts.items()}
    owners |= {host.ip: name for name, host in stored.hosts.items()}
    refused = []
    for name, host in desired.hosts.items():
        # Cleaning the host under its old name would erase it under its new one.
        for other in {owners.get(host.ip, name), owners.get(_machine(host), name)} - {name}:
            if other not in desired.hosts:
                refused.append(f"{name} has the address of {other}, which is in the cluster still")
    if refused:
        raise RefusedError(
            "a host cannot take another name in one step:",
            details=refused,
            hint="take it out of the file and run `lbforge up`; then add it again",
        )


def require_movable_members(
    stored: State, desired: State, hosts: Mapping[str, ObservedHost], *, is_up: bool
) -> None:
    """`up` follows a member to a new address, if it finds that same member there."""
    members = {n: h.ip for n, h in stored.hosts.items() if Role.ETCD in h.roles}
    moved = {n: h.ip for n, h in desired.hosts.items() if members.get(n, h.ip) != h.ip}
    if stored.stage == "planned" or not moved:
        return
    strange = [name for name in moved if name not in hosts or not _has_own_member(hosts[name])]
    if not is_up:
        hint = (
            "only `lbforge up` follows it there"
            if stored.stage == "formed"
            else "put the old address back until the cluster has formed, or run `lbforge remove`"
        )
    elif strange:
        hint = (
            f"the member of {', '.join(strange)} was not found there; if that is another machine, "
            "take the host out of the file and run `lbforge up`, then add it again"
        )
    elif len(moved) > 1 and 2 * len(moved) >= len(members):
        hint = (
            "too few would stay to form a quorum; move one in each run, "
            "or restore a snapshot with `lbforge etcd snapshot-restore`"
        )
    else:
        return
    raise RefusedError(
        "etcd cannot follow these changes of address:",
        details=[
            f"the etcd member {n} would move from {members[n]} to {ip}" for n, ip in moved.items()
        ],
        hint=hint,
    )


def _has_own_member(host: ObservedHost) -> bool:
    """Or the files of one whose container, unable to run at the new address, has been pruned."""
    if container := host.containers.get(etcd.NAME):
        return f"--name={etcd.member_name(host.name)}" in container["Config"]["Cmd"]
    return etcd.NAME in processes_with_files(host)


def require_same_roster(config: ClusterConfig, before: State | None, locked: State | None) -> None:
    """The consent and the lock's majority go by the state as it was before we had the lock."""
    first, then = (
        state and (departures(config, state), voters(state)) for state in (before, locked)
    )
    if first != then:
        raise RefusedError("another run has just changed the members", hint="run `up` again")


def _machine(host: StoredHost) -> str:
    return f"{host.address} port {host.login.port if host.login else 22}"


def require_planes(session: Session) -> None:
    """One that was left out would come back with the old history."""
    needed = [node.name for node in session.config.nodes if node.role != (Role.WORKER,)]
    if missing := [name for name in needed if name not in session.fleet.hosts]:
        raise RefusedError(
            "a restore needs every etcd and control-plane host that the file lists:",
            details=dict.fromkeys(str(session.fleet.unreachable[name]) for name in missing),
            hint="bring them back, or take those that are gone for good out of the file",
        )
