"""Getting kube-proxy to write its rules again after a flush.

By itself, it takes up to 30 s. It misses a flush that leaves its chains in place, and in nftables
mode any flush, so only a restart always helps.
"""

import http.client
import logging
import math
import os
import re
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from lbforge.agent.commands import CommandError, run_command
from lbforge.agent.health import Health
from lbforge.agent.network.firewall import SECOND_LOOK, WAIT_FOR_LOCK, has_jump

HEALTH_PORT = 10256
RESTART_SPACING = 15
# Those that its iptables and IPVS modes share.
_JUMPS = (
    ("nat", "PREROUTING", "KUBE-SERVICES"),
    ("nat", "OUTPUT", "KUBE-SERVICES"),
    ("nat", "POSTROUTING", "KUBE-POSTROUTING"),
    ("filter", "FORWARD", "KUBE-FORWARD"),
)
_NFT_FAMILIES = {"iptables": "ip", "ip6tables": "ip6"}

log = logging.getLogger(__name__)


class ServiceRules:
    def __init__(self, programs: Sequence[str], api_answers: Callable[[], bool]) -> None:
        self._programs = programs
        self._api_answers = api_answers
        self._were_there = False
        self._next_restart = 0.0

    def reconcile(self) -> Health:
        if not self._flushed():
            if not self._were_there:
                self._were_there, self._next_restart = True, 0.0
            return Health(True, "ok")
        if kube_proxy_has_synced():
            time.sleep(SECOND_LOOK)  # Until the firewall's reload has ended.
            if not (flushed := self._flushed()):
                return Health(True, "ok")
            for program in flushed:
                _remove_canaries(program)
            # A new kube-proxy writes all at once, but only the old one can do without the API.
            if self._api_answers() and time.monotonic() >= self._next_restart:
                # Rules that were never there may be in the other back end, until its rollout.
                spacing = RESTART_SPACING if self._were_there else math.inf
                self._next_restart = time.monotonic() + spacing
                _restart()
        if self._were_there:
            return Health(False, "the firewall rules of Services are gone")
        return Health(True, "ok")

    def _flushed(self) -> list[str]:
        return [
            program
            for program in self._programs
            if not (all(has_jump(program, *jump) for jump in _JUMPS) or _in_nftables(program))
        ]


def kube_proxy_has_synced() -> bool:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", HEALTH_PORT, 2)) as connection:
            connection.request("GET", "/livez")
            response = connection.getresponse()
            # It calls itself healthy before its first sync, with Go's zero time for the last.
            body = response.read().replace(b" ", b"")
            return response.status == 200 and b'"lastUpdated":"0001' not in body[:30]
    except (OSError, http.client.HTTPException):
        return False


def _in_nftables(program: str) -> bool:
    chain = (_NFT_FAMILIES[program], "kube-proxy", "nat-prerouting")
    try:
        return "jump" in run_command("nft", "list", "chain", *chain)
    except CommandError:
        return False


def _remove_canaries(program: str) -> None:
    """kube-proxy takes the absence of these empty chains for a flush."""
    for table in ("mangle", "nat", "filter"):
        with suppress(CommandError):
            run_command(program, *WAIT_FOR_LOCK, "-t", table, "-X", "KUBE-PROXY-CANARY")


def _restart() -> None:
    """Docker starts it again. Open connections do not pass through it."""
    listeners = run_command("ss", "-Hltnp", f"sport = :{HEALTH_PORT}")
    if found := re.search(r'\("kube-proxy",pid=(\d+),', listeners):
        log.info("restarting kube-proxy, whose firewall rules are gone")
        with suppress(ProcessLookupError):
            os.kill(int(found[1]), signal.SIGTERM)
