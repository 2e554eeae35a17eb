"""The preflight's part for an external etcd."""

from collections.abc import Iterable

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.phases.external_etcd.endpoints import Answer, ask_endpoints
from lbforge.plan.diff import Container
from lbforge.plan.membership import etcd_servers
from lbforge.services import apiserver, etcd


def urls_of(servers: Iterable[Container | None]) -> set[str]:
    flags = (etcd_servers(server["Config"]["Cmd"] or ()) for server in servers if server)
    return {url for flag in flags for url in flag.split(",") if url}


def new_urls(want: Desired, seen: Observed) -> list[str]:
    """Those of the file that no API server has yet."""
    used = urls_of(host.containers.get(apiserver.NAME) for host in seen.hosts.values())
    return [url for url in etcd.external_urls(want.config) if url not in used]


def etcd_answers(want: Desired, observer: Observer) -> list[Answer]:
    """A fact: what each control-plane host hears from each URL."""
    return ask_endpoints(observer.session) if want.config.services.etcd.is_external else []


def failing_endpoints(want: Desired, seen: Observed) -> tuple[list[str], list[str]]:
    """Those that are a reason to refuse, and the others.

    A member that is down must not block a repair, but a URL that never worked is a mistake.
    """
    answers, refused, tolerated = seen[etcd_answers], list[str](), list[str]()
    served = {answer.host for answer in answers if not answer.ailment}
    for answer in (answer for answer in answers if answer.ailment):
        is_mistake = answer.url in new_urls(want, seen) or answer.host not in served
        (refused if is_mistake else tolerated).append(str(answer))
    return refused, tolerated
