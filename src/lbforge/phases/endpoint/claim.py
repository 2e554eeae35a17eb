"""What each provider of the control-plane endpoint does during a run."""

from collections.abc import Callable
from dataclasses import replace

from lbforge.cluster.desired_endpoint import planned_endpoint
from lbforge.cluster.run import Run
from lbforge.config.sections.endpoint import Provider
from lbforge.phases.endpoint.service import claim_service
from lbforge.phases.endpoint.vrrp_checks import claim_address
from lbforge.state.model import StoredEndpoint

# Each completes the endpoint with what can only be had at run time, such as its address.
_CLAIMS: dict[Provider, Callable[[Run, StoredEndpoint], StoredEndpoint]] = {
    "vrrp": claim_address,
    "service": claim_service,
}


def claim_endpoint(run: Run) -> None:
    """After the preflight and before any host changes. The result is saved with the state."""
    endpoint = run.state.endpoint
    if endpoint and (claim := _CLAIMS.get(endpoint.provider)):
        endpoint = claim(run, endpoint)
        run.state = replace(run.state, endpoint=endpoint)
        run.aim_at(replace(run.cluster, endpoint=planned_endpoint(endpoint)))
