"""Where a cluster's Service is: as the file says, or as the state remembers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lbforge.cluster.connection import Transport
from lbforge.cluster.management.kubeconfig import Context, read_context
from lbforge.config.model import ClusterConfig
from lbforge.config.sections.service_endpoint import ServiceEndpoint
from lbforge.errors import InputError
from lbforge.kube.client import ApiError, ApiUnavailableError
from lbforge.phases.endpoint.management.manifests import service_name
from lbforge.phases.endpoint.management.site import Site
from lbforge.state.model import StoredService


@dataclass(frozen=True)
class Place:
    record: StoredService
    context: Context

    @contextmanager
    def open(self, transport: Transport, cluster_id: str) -> Iterator[Site]:
        with closing(transport.management(self.context)) as client:
            try:
                yield Site(client, self.record.namespace, self.record.name, cluster_id)
            except (ApiError, ApiUnavailableError) as error:
                error.message = f"management cluster {self.record.server}: {error.message}"
                error.hint = error.hint or f"it was reached through {self.context}"
                raise


def configured_place(
    config: ClusterConfig, settings: ServiceEndpoint, last: StoredService | None
) -> Place:
    """Neither `kubectl config use-context` nor a new cluster_name moves an existing Service."""
    context = read_context(
        settings.kubeconfig, settings.context, last_used=last.context if last else None
    )
    directory, path = _directory(config), settings.kubeconfig
    record = StoredService(
        # Relative where it can be, as the state travels with the cluster file.
        kubeconfig=str(path.relative_to(directory) if path.is_relative_to(directory) else path),
        context=context.name,
        server=context.cluster.server,
        namespace=settings.namespace,
        name=last.name if last and last.address else service_name(config.cluster_name),
    )
    return Place(record, context)


def remembered_place(config: ClusterConfig, record: StoredService) -> Place:
    """Raises InputError if no kubeconfig leads there any more."""
    if settings := service_settings(config):
        place = configured_place(config, settings, record)
        if place.record.server == record.server:
            return Place(record, place.context)
    context = read_context(_directory(config) / record.kubeconfig, record.context)
    if context.cluster.server != record.server:
        raise InputError(f"{context} no longer leads to {record.server}")
    return Place(record, context)


def service_settings(config: ClusterConfig) -> ServiceEndpoint | None:
    return config.control_plane_endpoint.service if config.control_plane_endpoint else None


def _directory(config: ClusterConfig) -> Path:
    return config.path.absolute().parent
