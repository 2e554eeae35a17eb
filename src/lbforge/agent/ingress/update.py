"""Changing the status of many Ingresses, for the agent and for the command line."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from lbforge.agent.ingress.objects import FIELD_MANAGER, Addresses, Ingress, summarize_ingress
from lbforge.kube.client import ApiError, KubeClient
from lbforge.kube.connections import MAX_KEPT
from lbforge.kube.services import publish_addresses

ATTEMPTS = 4


def update_each(
    client: KubeClient,
    ingresses: Sequence[Ingress],
    addresses: Addresses,
    is_due: Callable[[Ingress], bool],
) -> Iterator[tuple[Ingress, ApiError | None]]:
    """Each Ingress that was written, as it was before, and each that was refused, with the reason.

    `is_due` is asked just before every attempt. If the API is away, the rest is given up.
    """

    def update(ingress: Ingress) -> tuple[Ingress, ApiError | None] | None:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                if attempt > 1:
                    ingress = summarize_ingress(client.get(ingress.path))
                if not is_due(ingress):
                    break
                publish_addresses(
                    client, ingress.path, ingress.version, addresses, fieldManager=FIELD_MANAGER
                )
            except ApiError as error:
                if error.status == 404:
                    break
                if error.status != 409 or attempt == ATTEMPTS:
                    return ingress, error
            else:
                return ingress, None
        return None

    # As many as the client keeps connections for.
    with ThreadPoolExecutor(MAX_KEPT) as pool:
        yield from filter(None, pool.map(update, ingresses))
