"""The elected agent's pass: writes the layout, and then what follows from it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from lbforge.agent.addresses.plan import Objects, Plan, is_ours, make_plan
from lbforge.agent.addresses.sources import Service, summarize_service
from lbforge.agent.events import Events, Notice
from lbforge.agent.health import Health
from lbforge.agent.metrics import Metrics
from lbforge.agent.settings.addresses import PlannerSettings
from lbforge.agent_api.reference import ObjectReference
from lbforge.balancer.layout import (
    LAYOUT_COLLECTION,
    LAYOUT_NAME,
    LAYOUT_PATH,
    Layout,
    decode_layout,
    encode_layout,
)
from lbforge.errors import LbforgeError
from lbforge.kube.client import ApiError, KubeClient, Object
from lbforge.kube.services import publish_addresses, service_path, withdraw_addresses

# So that a crowd of new Services does not hold up a change of endpoints.
STATUSES_PER_PASS = 50
RETRY_SECONDS = 20

log = logging.getLogger(__name__)


class Planner:
    """The layout is written first, and only over the version that was read. So no address is
    given twice, even by two agents that each believe that they lead.
    """

    def __init__(
        self,
        settings: PlannerSettings,
        client: KubeClient,
        events: Events,
        metrics: Metrics,
        leads: Callable[[], bool],
    ) -> None:
        self._settings = settings
        self._client = client
        self._events = events
        self._metrics = metrics
        self._leads = leads
        self._layout = Layout()
        self._data: object = None
        self._tried: dict[tuple[Service, tuple[str, ...]], tuple[float, Notice | None]] = {}
        for kind in ("layout", "status"):
            metrics.count("address_writes_total", 0, kind=kind)

    def reconcile(self, objects: Objects) -> Health:
        stored = self._client.find(LAYOUT_PATH)
        is_readable = self._recall(stored)
        before = self._layout
        plan = make_plan(self._settings, objects, before)
        still_served = {service.owner for service, _ in plan.statuses}
        for owner in set(before.owners.values()) - still_served:
            if owner.kind == "Service" and not self._let_go(owner, before):
                return Health(True, "ok")  # The cache is behind, and wakes us when it catches up.
        if plan.layout != before or not is_readable:
            try:
                self._store(plan.layout, stored)
            except ApiError as error:
                if error.status != 409:
                    raise
                return Health(False, "another agent wrote the layout first")
        self._events.report([*plan.notices, *self._publish(plan)])
        return Health(True, "ok")

    def _recall(self, stored: Object | None) -> bool:
        """If it is lost or damaged, what we last knew stands in, and then the Services' status."""
        if stored and (self._data is None or stored.get("binaryData") != self._data):
            try:
                self._layout, self._data = decode_layout(stored), stored["binaryData"]
            except LbforgeError as error:
                log.info("%s; writing it anew", error.message)
                return False
        return stored is not None

    def _let_go(self, owner: ObjectReference, before: Layout) -> bool:
        """Only the API's word frees an address."""
        live = self._client.find(service_path(owner.namespace, owner.name))
        if live is None or live["metadata"]["uid"] != owner.uid:
            return True
        if is_ours(summarize_service(live), self._settings):
            return False
        with suppress(ApiError):
            withdraw_addresses(self._client, live, before.owners)
        return True

    def _store(self, layout: Layout, stored: Object | None) -> None:
        data = encode_layout(layout)
        if stored:
            metadata = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            self._client.patch(LAYOUT_PATH, {"metadata": metadata, "binaryData": data})
        else:
            body = {"metadata": {"name": LAYOUT_NAME}, "binaryData": data}
            self._client.create(LAYOUT_COLLECTION, body)
        for address, owner in layout.owners.items() - self._layout.owners.items():
            log.info("%s goes to %s", address, owner)
        self._layout, self._data = layout, data
        self._metrics.count("address_writes_total", kind="layout")

    def _publish(self, plan: Plan) -> Iterator[Notice]:
        """Each write changes the cache, which brings on the pass that makes the next ones."""
        now = time.monotonic()
        due = [
            (service, wanted) for service, wanted in plan.statuses if service.published != wanted
        ]
        self._tried = {
            key: tried for key in due if (tried := self._tried.get(key)) and now < tried[0]
        }
        for key in [key for key in due if key not in self._tried][:STATUSES_PER_PASS]:
            if self._leads():
                self._tried[key] = (now + RETRY_SECONDS, self._write_status(*key))
        return (refusal for _, refusal in self._tried.values() if refusal)

    def _write_status(self, service: Service, addresses: tuple[str, ...]) -> Notice | None:
        try:
            publish_addresses(self._client, service_path(*service.key), service.version, addresses)
        except ApiError as error:
            if error.status not in (404, 409):
                return Notice(service.owner, "StatusRefused", error.message)
        else:
            self._metrics.count("address_writes_total", kind="status")
        return None
