"""The `service` provider's part in `up` and `remove`."""

from collections.abc import Collection
from dataclasses import replace

from lbforge.cluster.desired_endpoint import KEY
from lbforge.cluster.run import Run
from lbforge.cluster.strategy import Strategy
from lbforge.config.model import ClusterConfig
from lbforge.engine.rollout import check_rollout
from lbforge.errors import InputError, LbforgeError
from lbforge.kube.client import ApiUnavailableError
from lbforge.phases.endpoint.management.places import (
    configured_place,
    remembered_place,
    service_settings,
)
from lbforge.phases.endpoint.service_target import Target, last_service, open_target
from lbforge.phases.processes import due_waves
from lbforge.progress import Progress
from lbforge.state.model import State, StoredEndpoint, StoredService


def check_service_move(run: Run, strategy: Strategy) -> None:
    """The old address goes before the rollout that certifies the new one, so that must be due."""
    before, after = run.stored.endpoint if run.stored else None, run.state.endpoint
    if before and after and before.provider == after.provider == "service":
        moves = run.state.stage == "formed" and before.host != after.host
        if moves and (waves := due_waves(run, strategy)):
            check_rollout(run, waves, strategy)


def claim_service(run: Run, endpoint: StoredEndpoint) -> StoredEndpoint:
    """Before any host changes, so a host is listed before it serves and dropped before it goes."""
    block = run.config.control_plane_endpoint
    assert block
    assert block.service
    run.progress.phase("Checking the Service in the management cluster")
    try:
        with open_target(run.config, block.service, run.state) as target:
            if target.insecure:
                run.progress.warn("the management kubeconfig has insecure-skip-tls-verify")
            address = _keep(run, target)
    except ApiUnavailableError as error:
        if not _can_wait(run, endpoint):
            raise
        # An outage there must not stand in the way of a repair here.
        run.progress.warn(f"{error.message}; going on with {endpoint.address}")
        return endpoint
    return replace(endpoint, host=block.host or address, address=address)


def settle_services(run: Run) -> None:
    """Last in a run: the kubeconfig has left the Services that the file no longer asks for."""
    current: tuple[StoredService, ...] = ()
    uid = None
    if settings := service_settings(run.config):
        try:
            with open_target(run.config, settings, run.state) as target:
                _keep(run, target)
        except ApiUnavailableError as error:
            error.message = f"the hosts are done, but not the Service: {error.message}"
            error.hint = "run the same command again when the management cluster is back"
            raise
        current, uid = run.state.services[-1:], _uid(target)
    retired = [record for record in run.state.services if record not in current]
    _remember(run, [*_retire(run, retired, uid), *current])


def release_services(
    config: ClusterConfig, state: State | None, cluster_id: str | None, progress: Progress
) -> None:
    """For `remove`. Only a Service that the file still asks for can hold it up."""
    if cluster_id is None or (state and not state.services):
        return
    records = state.services if state else ()
    if settings := service_settings(config):
        try:
            place = configured_place(config, settings, last_service(state) if state else None)
            with place.open(cluster_id) as site:
                if site.release():
                    progress.note(f"released {place.record}")
        except LbforgeError as error:
            error.hint = f"if the management cluster is gone for good, take {KEY} out of the file"
            raise
        records = tuple(r for r in records if r.location != place.record.location)
    for record in records:
        try:
            with remembered_place(config, record).open(cluster_id) as site:
                if site.release():
                    progress.note(f"released {record}")
        except LbforgeError as error:
            progress.warn(_left_behind(record, error))


def _keep(run: Run, target: Target) -> str:
    def changed(kind: str) -> None:
        if (name := target.site.describe(kind)) not in run.objects:
            run.objects.append(name)

    keeper, retired = target.keeper, list(target.retired)
    run.check_lock()
    # Remembered first, so that no crash leaves a Service that `remove` would not know of.
    _remember(run, [*retired, target.record])
    keeper.apply(changed)
    # A controller gives an address only once.
    rivals = [record for record in retired if record.address and record.address == keeper.address]
    kept = _retire(run, rivals, _uid(target))
    address = keeper.await_address(changed)
    if address != target.record.address:
        run.progress.note(f"{target.site.describe()} has the address {address}")
    retired = [record for record in retired if record not in rivals or record in kept]
    _remember(run, [*retired, replace(target.record, address=address)])
    return address


def _retire(run: Run, records: Collection[StoredService], spare: str | None) -> list[StoredService]:
    """Returns those to try again. `spare` is the uid in use: two URLs may lead to one cluster."""
    kept = []
    for record in records:
        run.check_lock()
        try:
            with remembered_place(run.config, record).open(run.state.cluster_id) as site:
                if (live := site.find_ours()) and live["metadata"]["uid"] == spare:
                    continue
                if site.release():
                    run.objects.append(site.describe())
                    run.progress.note(f"released {record}")
        except InputError as error:
            run.progress.warn(_left_behind(record, error))
        except LbforgeError as error:
            run.progress.warn(f"{record} is not released yet: {error.message}")
            kept.append(record)
    return kept


def _remember(run: Run, records: Collection[StoredService]) -> None:
    """Saves these alone: the rest of what the run wants may yet be refused."""
    if run.stored and run.stored.services != tuple(records):
        run.save_only(lambda state: replace(state, services=tuple(records)))


def _can_wait(run: Run, endpoint: StoredEndpoint) -> bool:
    """Whether the hosts can be changed with the Service left as it is."""
    last, stored = last_service(run.state), run.stored
    return bool(
        last
        and last.address
        and last.address == endpoint.address
        and stored
        and stored.endpoint == endpoint
        and stored.hosts.keys() <= run.state.hosts.keys()
    )


def _uid(target: Target) -> str | None:
    return target.keeper.live["metadata"]["uid"] if target.keeper.live else None


def _left_behind(record: StoredService, error: LbforgeError) -> str:
    return f"{record} is left behind; delete it and its finalizer yourself: {error.message}"
