"""Bringing the Service and its backends to what is wanted, and getting it an address."""

from collections.abc import Callable
from dataclasses import replace

from lbforge.kube.apply import outdated
from lbforge.kube.client import Object
from lbforge.kube.finalizers import why_not_gone
from lbforge.kube.services import status_entries
from lbforge.phases.endpoint.management import manifests, prerequisites
from lbforge.phases.endpoint.management.manifests import FAMILIES, Wanted, granted
from lbforge.phases.endpoint.management.site import Site
from lbforge.waiting import DeadlineError, wait_until

POLL_SECONDS = 0.5


class Keeper:
    """Making one only reads, and refuses what cannot work."""

    def __init__(self, site: Site, wanted: Wanted) -> None:
        self._site = site
        self._wanted = wanted
        settings = wanted.settings
        self.live = site.find()
        if self.live is None:
            prerequisites.require_namespace(site.client, site.namespace)
        for manifest in manifests.backends(wanted, self.live):
            site.find(manifest["kind"])
        if settings.avi_infra_setting:
            prerequisites.require_infra_setting(site.client, settings.avi_infra_setting)
        self._owner = prerequisites.find_owner(site.client, settings)
        self._adopt()

    @property
    def address(self) -> str | None:
        return self._wanted.address

    def pending(self) -> list[str]:
        """The kinds of object that `apply` would create, change or delete."""
        objects = [self._service(), *manifests.backends(self._wanted, self.live)]
        if self.live is None or self._needs_replacing(self.live):
            self._site.try_creating(objects[0])
        else:
            objects = outdated(self._site.client, objects)
        kinds = [manifest["kind"] for manifest in objects]
        if not self._wanted.settings.keeps_endpoints and self._site.find_ours("Endpoints"):
            kinds.append("Endpoints")
        return kinds

    def apply(self, changed: Callable[[str], None]) -> None:
        # First, as its dry run keeps a Service whose successor would be refused.
        kinds = self.pending()
        if self.live and self._needs_replacing(self.live):
            changed("Service")
            self._site.release()
            self._wait(f"the old {self._site.describe()} did not go away", self._why_not_gone)
        if "Service" in kinds:
            self.live = self._site.write(self._service())
            changed("Service")
        backends = {m["kind"]: m for m in manifests.backends(self._wanted, self.live)}
        for kind in (kind for kind in kinds if kind != "Service"):
            if kind in backends:
                self._site.write(backends[kind])
            else:
                self._site.delete(kind)
            changed(kind)

    def await_address(self, changed: Callable[[str], None]) -> str:
        """After `apply`. An address that the controller chose is pinned before it is returned."""
        what = self.address or f"an {FAMILIES[self._wanted.family]} address"
        try:
            self._wait(f"{self._site.describe()} did not get {what}", self._why_no_address)
        except DeadlineError as error:
            error.details += tuple(self._site.last_warnings(self.live) if self.live else ())
            error.hint = "check the management cluster's load-balancer controller, then run again"
            raise
        if self.address:
            return self.address
        self._adopt()
        self.apply(changed)
        return self.await_address(changed)

    def _adopt(self) -> None:
        if self.address is None and (addresses := granted(self.live, self._wanted.family)):
            self._wanted = replace(self._wanted, address=addresses[0])

    def _service(self) -> Object:
        return manifests.service(self._wanted, self._owner)

    def _needs_replacing(self, live: Object) -> bool:
        """A deletion cannot be undone, nor a Service's family changed."""
        family, settings = self._wanted.family, self._wanted.settings
        if "deletionTimestamp" in live["metadata"]:
            return True
        if live["spec"].get("ipFamilies", [])[:1] != [FAMILIES[family]]:
            return True
        # AKO's manual asks for a new Service whenever the request changes after an assignment.
        is_new_request = live["spec"].get("loadBalancerIP") != self.address
        return settings.preset == "avi" and is_new_request and bool(granted(live, family))

    def _why_not_gone(self) -> str | None:
        self.live = self._site.find()
        return why_not_gone("service", self.live)

    def _why_no_address(self) -> str | None:
        self.live = self._site.find()
        if self.live is None:
            return "it has been deleted"
        addresses = granted(self.live, self._wanted.family)
        if addresses and self.address in (None, *addresses):
            return None
        ingress = status_entries(self.live)
        given = [entry.get("ip") or f"the name {entry.get('hostname')}" for entry in ingress]
        return f"the controller gave it {', '.join(given) or 'nothing'}"

    def _wait(self, failure: str, obstacle: Callable[[], str | None]) -> None:
        seconds = self._wanted.settings.timeout
        wait_until(obstacle, seconds=seconds, failure=failure, interval=POLL_SECONDS)
