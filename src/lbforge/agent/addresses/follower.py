"""Every node's pass: turns the layout into configuration for `lbforge-vips`."""

import time
from collections.abc import Callable, Collection, Mapping

from lbforge.agent.addresses.assignment import Abilities, assignment_of, link_to
from lbforge.agent.addresses.ipvs import Ipvs
from lbforge.agent.addresses.launcher import IPVS, PROXY, RULES, VRRP, Launcher
from lbforge.agent.addresses.links import has_interface, read_links
from lbforge.agent.events import Events
from lbforge.agent.health import Health
from lbforge.agent.metrics import Metrics
from lbforge.agent.network.kube_proxy import kube_proxy_has_synced
from lbforge.agent.settings.addresses import AddressSettings
from lbforge.balancer.announcing import adverts_of, render_vrrp
from lbforge.balancer.forwarding import render_ipvs, render_proxy, render_rules
from lbforge.balancer.layout import Layout

# In advert intervals. A reload restarts a standby's wait, so faster ones would prevent a takeover.
VRRP_RELOAD_SPACING = 4.5


class Follower:
    def __init__(
        self,
        settings: AddressSettings,
        node: str,
        launcher: Launcher,
        events: Events,
        metrics: Metrics,
        come_back_in: Callable[[float], None],
    ) -> None:
        self._settings = settings
        self._node = node
        self._launcher = launcher
        self._events = events
        self._metrics = metrics
        self._come_back_in = come_back_in
        self._ipvs = Ipvs()
        self._next_vrrp_reload = 0.0
        self._was_running = True
        for part in (RULES, IPVS, PROXY, VRRP):
            metrics.count("vip_reloads_total", 0, part=part)

    def reconcile(self, layout: Layout, node_addresses: Collection[str]) -> Health:
        node, chosen = self._node, self._settings.interface
        if not any(node in group.nodes for group in layout.groups):
            self._next_vrrp_reload = 0  # The addresses must not outlast what serves them.
            self._offer(dict.fromkeys((VRRP, PROXY, IPVS, RULES)))
            return Health(True, "ok")
        if chosen and not has_interface(chosen):
            return Health(False, f"there is no interface {chosen}; see load_balancer.interface")
        # After a reboot, the addresses must not come back before the rules that serve them.
        if self._launcher.offered(VRRP) is None and not kube_proxy_has_synced():
            return Health(False, "waiting for kube-proxy before announcing addresses")

        links, own_link = read_links(layout.node_ips[node])
        assignment = assignment_of(layout, node, Abilities(links, self._ipvs.is_available))
        interfaces = {a: chosen or link_to(a, links) or own_link for a in assignment.addresses}
        adverts = adverts_of(layout, node, node_addresses)
        self._offer(
            {
                IPVS: render_ipvs(assignment.routes),
                PROXY: render_proxy(assignment.routes),
                RULES: render_rules(assignment.closed, assignment.routes, adverts),
                VRRP: render_vrrp(layout, node, interfaces, self._settings.advert_interval),
            }
        )
        self._events.report(assignment.notices)
        if self._launcher.is_running():
            self._ipvs.mend(assignment.routes)
        return Health(True, "ok")

    def watch_launcher(self) -> Health:
        """Needs no API. Its own health check is what reports a container that is down."""
        running = self._launcher.is_running()
        if self._was_running and not running:
            self._launcher.drop_addresses()
        self._was_running = running
        return Health(True, "ok")

    def _offer(self, parts: Mapping[str, str | None]) -> None:
        for part, text in parts.items():
            if text == self._launcher.offered(part):
                continue
            if part == VRRP:
                if (too_early := self._next_vrrp_reload - time.monotonic()) > 0:
                    self._come_back_in(too_early)
                    continue
                spacing = VRRP_RELOAD_SPACING * self._settings.advert_interval
                self._next_vrrp_reload = time.monotonic() + spacing
            self._launcher.offer(part, text)
            self._metrics.count("vip_reloads_total", part=part)
