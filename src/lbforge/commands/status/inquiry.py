"""What the parts of `status` share while they look at a cluster."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from lbforge.cluster.connection import Session
from lbforge.cluster.desired.state import imagine_cluster
from lbforge.commands.status.findings import Finding
from lbforge.commands.status.survey import Survey
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import containers
from lbforge.hosts.docker.containers import Container
from lbforge.kube.nodes import nodes_by_name
from lbforge.plan.container import CLUSTER_LABEL
from lbforge.plan.hosts import HostPlan, plan_hosts
from lbforge.state.model import State


class Inquiry:
    def __init__(self, session: Session, state: State, survey: Survey) -> None:
        self.session, self.config, self.state, self.survey = session, session.config, state, survey
        self.hosts = session.fleet.hosts
        """Those that were reached."""
        self.clients = session.clients(state.keyring)
        self._listings: dict[str, Future[dict[str, Container]]] = {
            name: survey.ask(partial(containers.list_all, host))
            for name, host in self.hosts.items()
        }
        self.nodes = survey.ask(partial(nodes_by_name, self.clients.kube))
        self.plans = self.plans_for(state)
        self.findings: list[Finding] = []
        self.unknown: dict[str, str] = {}
        """Why, by subject."""

    def plans_for(self, state: State) -> Mapping[str, HostPlan]:
        """With the versions that the cluster was last told to run, whatever the file says."""
        asked, pinned = imagine_cluster(self.config, self.state), state.software
        images = {**asked.images, **pinned.images}
        return plan_hosts(replace(asked, versions=pinned.versions, images=images))

    def containers(self, host: str) -> Mapping[str, Container]:
        """Docker's summaries, by name. Raises if the host cannot be asked."""
        if host not in self.hosts:
            raise self.session.fleet.unreachable[host]
        return self.survey.answer(self._listings[host])

    def processes(self, host: str) -> Mapping[str, Container]:
        """Those of the containers that are this cluster's."""
        return {
            name: summary
            for name, summary in self.containers(host).items()
            if (summary.get("Labels") or {}).get(CLUSTER_LABEL) == self.state.cluster_id
        }

    def runs(self, host: str, process: str) -> bool:
        return self.processes(host).get(process, {}).get("State") == "running"

    def report(self, *findings: Finding) -> None:
        self.findings.extend(findings)
        if any(finding.severity == "problem" for finding in findings):
            self.survey.hurry()

    @contextmanager
    def finding_out(self, subject: str) -> Iterator[None]:
        """A failure leaves the subject unknown, and all else goes on."""
        try:
            yield
        except LbforgeError as error:
            self.unknown[subject] = error.message
