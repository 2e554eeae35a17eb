"""The preflight's part for an external etcd."""

from collections.abc import Iterable

from lbforge.cluster.run import Run
from lbforge.phases.external_etcd.endpoints import ask_endpoints
from lbforge.plan.diff import Container
from lbforge.plan.membership import etcd_servers
from lbforge.services import apiserver, etcd


def urls_of(servers: Iterable[Container | None]) -> set[str]:
    flags = (etcd_servers(server["Config"]["Cmd"] or ()) for server in servers if server)
    return {url for flag in flags for url in flag.split(",") if url}


def new_urls(run: Run) -> list[str]:
    """Those of the file that no API server has yet."""
    used = urls_of(seen.containers.get(apiserver.NAME) for seen in run.observed.values())
    return [url for url in etcd.external_urls(run.config) if url not in used]


def endpoint_problems(run: Run) -> list[str]:
    """A member that is down must not block a repair, but a URL that never worked is a mistake."""
    if not run.config.services.etcd.is_external:
        return []
    answers, new = ask_endpoints(run.session), new_urls(run)
    served = {answer.host for answer in answers if not answer.ailment}
    problems = []
    for answer in (answer for answer in answers if answer.ailment):
        if answer.url in new or answer.host not in served:
            problems.append(str(answer))
        else:
            run.progress.warn(str(answer))
    return problems
