"""The `service` provider: a Service in a management cluster, in front of the API servers."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lbforge.cluster.desired.endpoint import KEY, with_endpoint
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.config.sections.endpoint import family_of
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Caution, Phase, Problem
from lbforge.engine.steps import ObjectChange, Task
from lbforge.errors import InputError, LbforgeError
from lbforge.kube.client import ApiError, ApiUnavailableError
from lbforge.phases.endpoint.management.manifests import granted
from lbforge.phases.endpoint.management.places import (
    configured_place,
    remembered_place,
    service_settings,
)
from lbforge.phases.endpoint.service_target import Target, last_service, open_target
from lbforge.state.model import StoredEndpoint, StoredService
from lbforge.waiting import DeadlineError

_TROUBLE = (ApiError, ApiUnavailableError, DeadlineError)
"""The management cluster says no, is down, or does not do its part."""
_AWAIT_ADDRESS = Task("wait until the Service has its address")


@dataclass(frozen=True)
class ServiceView:
    outdated: Sequence[str] = ()
    """The objects that have to be created, changed or deleted."""
    retired: Sequence[StoredService] = ()
    address: str | None = None
    """The one that it has, if that is as wanted and the state knows it."""
    insecure: bool = False
    outage: LbforgeError | None = None


def managed_service(want: Desired, observer: Observer) -> ServiceView:
    """A fact."""
    if not (settings := service_settings(want.config)):
        return ServiceView(retired=want.state.services)
    try:
        with open_target(observer.session, settings, want.state) as target:
            outdated = [target.site.describe(kind) for kind in target.keeper.pending()]
    except _TROUBLE as error:
        return ServiceView(outage=error)
    address, is_known = target.record.address, want.state.services[-1:] == (target.record,)
    if not (is_known and address and address == target.keeper.address):
        address = None
    has_it = address and address in granted(target.keeper.live, family_of(address))
    return ServiceView(outdated, target.retired, address if has_it else None, target.insecure)


class ManagedService(Phase[ObjectChange | Task]):
    """Before any host changes, so a host is listed before it serves and dropped before it goes."""

    title = "the Service in the management cluster"
    facts = (managed_service,)

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        view, endpoint = seen[managed_service], want.state.endpoint
        if view.insecure:
            yield Caution("the management kubeconfig has insecure-skip-tls-verify")
        if (outage := view.outage) and endpoint and _can_wait(want, seen, endpoint):
            # An outage there must not stand in the way of a repair here.
            yield Caution(f"{outage.message}; going on with {endpoint.address}")
        elif outage:
            yield LbforgeError(outage.message, details=outage.details, hint=outage.hint)

    def decide(self, want: Desired, seen: Observed) -> Iterator[ObjectChange | Task]:
        view, endpoint = seen[managed_service], want.state.endpoint
        if not (endpoint and service_settings(want.config)) or view.outage:
            return
        yield from map(_change_of, view.outdated)
        if endpoint.host is None and want.state.stage == "formed":
            text = "once the Service has an address, roll the API servers to certify it"
            yield Task(text, routine=False)
        elif not view.address or endpoint != _completed(want, view.address):
            yield _AWAIT_ADDRESS

    def act(self, steps: Sequence[ObjectChange | Task], effects: Effects) -> None:
        effects.progress.phase("Checking the Service in the management cluster")
        settings, endpoint = service_settings(effects.want.config), effects.want.state.endpoint
        assert settings is not None
        assert endpoint is not None
        can_wait = _can_wait(effects.want, effects.seen, endpoint)
        try:
            with open_target(effects.observer.session, settings, effects.want.state) as target:
                if can_wait and target.record.address == endpoint.address:
                    _apply(effects, target)
                    return  # RetireServices waits for the controller, after the repairs.
                address = _keep(effects, target)
        except _TROUBLE as error:
            if not _can_wait(effects.want, effects.seen, endpoint):
                raise
            effects.warn(f"{error.message}; going on with {endpoint.address}")
            return
        effects.aim(with_endpoint(effects.want, _completed(effects.want, address)))


class RetireServices(Phase[ObjectChange | Task]):
    """Last in a run: the kubeconfig has left the Services that the file no longer asks for."""

    title = "Services that are no longer needed"
    facts = (managed_service,)

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        if outage := seen[managed_service].outage:
            later = "run the same command again when the management cluster is back"
            yield LbforgeError(
                f"the hosts can be changed, but not the Service: {outage.message}",
                details=outage.details,
                hint=outage.hint if _is_denial(outage) else later,
            )

    def decide(self, want: Desired, seen: Observed) -> Iterator[ObjectChange | Task]:
        view = seen[managed_service]
        yield from map(_change_of, view.outdated)
        if service_settings(want.config) and not (view.address or view.outage):
            yield _AWAIT_ADDRESS
        yield from map(_release_of, view.retired)

    def act(self, steps: Sequence[ObjectChange | Task], effects: Effects) -> None:
        current: tuple[StoredService, ...] = ()
        uid = None
        if settings := service_settings(effects.want.config):
            with open_target(effects.observer.session, settings, effects.want.state) as target:
                _keep(effects, target)
            current, uid = effects.want.state.services[-1:], _uid(target)
        retired = [record for record in effects.want.state.services if record not in current]
        _remember(effects, [*_retire(effects, retired, uid), *current])


def release_services(effects: Effects) -> None:
    """For `remove`. Only a Service that the file still asks for can hold it up."""
    config, state, progress = effects.want.config, effects.seen.stored, effects.progress
    cluster_id, transport = effects.want.state.cluster_id, effects.observer.session.transport
    effects.before_write()
    records = state.services if state else ()
    if settings := service_settings(config):
        try:
            place = configured_place(config, settings, last_service(state) if state else None)
            with place.open(transport, cluster_id) as site:
                if site.release():
                    progress.note(f"released {place.record}")
        except LbforgeError as error:
            error.hint = f"if the management cluster is gone for good, take {KEY} out of the file"
            raise
        records = tuple(r for r in records if r.location != place.record.location)
    for record in records:
        try:
            with remembered_place(config, record).open(transport, cluster_id) as site:
                if site.release():
                    progress.note(f"released {record}")
        except LbforgeError as error:
            progress.warn(_left_behind(record, error))


def _is_denial(error: LbforgeError) -> bool:
    """As of credentials that have expired, rights that were withdrawn, or a policy."""
    return isinstance(error, ApiError) and error.status < 500


def _completed(want: Desired, address: str) -> StoredEndpoint:
    block, endpoint = want.config.control_plane_endpoint, want.state.endpoint
    assert block
    assert endpoint
    return replace(endpoint, host=block.host or address, address=address)


def _release_of(record: StoredService) -> ObjectChange:
    return _change_of(f"Service {record.namespace}/{record.name}", removal=True)


def _change_of(subject: str, removal: bool = False) -> ObjectChange:
    return ObjectChange(subject, removal, setting="control_plane_endpoint.service")


def _changed(effects: Effects, target: Target, kind: str) -> None:
    effects.record(ObjectChange(target.site.describe(kind)))


def _apply(effects: Effects, target: Target) -> None:
    # Remembered first, so that no crash leaves a Service that `remove` would not know of.
    _remember(effects, [*target.retired, target.record])
    effects.before_write()
    target.keeper.apply(partial(_changed, effects, target))


def _keep(effects: Effects, target: Target) -> str:
    keeper, retired = target.keeper, list(target.retired)
    _apply(effects, target)
    # A controller gives an address only once.
    rivals = [record for record in retired if record.address and record.address == keeper.address]
    kept = _retire(effects, rivals, _uid(target))
    address = keeper.await_address(partial(_changed, effects, target))
    if address != target.record.address:
        effects.progress.note(f"{target.site.describe()} has the address {address}")
    retired = [record for record in retired if record not in rivals or record in kept]
    _remember(effects, [*retired, replace(target.record, address=address)])
    return address


def _retire(
    effects: Effects, records: Collection[StoredService], spare: str | None
) -> list[StoredService]:
    """Returns those to try again. `spare` is the uid in use: two URLs may lead to one cluster."""
    kept = []
    for record in records:
        effects.before_write()
        try:
            place = remembered_place(effects.want.config, record)
            with place.open(
                effects.observer.session.transport, effects.want.state.cluster_id
            ) as site:
                if (live := site.find_ours()) and live["metadata"]["uid"] == spare:
                    continue
                if site.release():
                    effects.record(_release_of(record))
                    effects.progress.note(f"released {record}")
        except InputError as error:
            effects.progress.warn(_left_behind(record, error))
        except LbforgeError as error:
            effects.progress.warn(f"{record} is not released yet: {error.message}")
            kept.append(record)
    return kept


def _remember(effects: Effects, records: Collection[StoredService]) -> None:
    """Saves these alone: the rest of what the run wants may yet be refused."""
    if effects.seen.stored and effects.seen.stored.services != tuple(records):
        effects.amend(lambda state: replace(state, services=tuple(records)))


def _can_wait(want: Desired, seen: Observed, endpoint: StoredEndpoint) -> bool:
    """Whether the hosts can be changed with the Service left as it is."""
    last, stored = last_service(want.state), seen.stored
    return bool(
        last
        and last.address
        and last.address == endpoint.address
        and stored
        and stored.endpoint == endpoint
        and stored.hosts.keys() <= want.state.hosts.keys()
    )


def _uid(target: Target) -> str | None:
    return target.keeper.live["metadata"]["uid"] if target.keeper.live else None


def _left_behind(record: StoredService, error: LbforgeError) -> str:
    return f"{record} is left behind; delete it and its finalizer yourself: {error.message}"
