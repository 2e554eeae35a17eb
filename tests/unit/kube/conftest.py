import pytest

from lbforge.kube.client import KubeClient
from tests.unit.kube.tls_server import Reply, TlsServer, client_tls, write_identity


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    return write_identity(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def serve(identity):
    """Starts a server that answers by a function, or with the replies in turn and then {}."""
    servers = []

    def start(*replies, answer=None):
        remaining = iter(replies)
        servers.append(TlsServer(identity, answer or (lambda _: next(remaining, Reply()))))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def connect(identity):
    clients = []

    def start(*servers, **options):
        dialers = [getattr(server, "dial", server) for server in servers]
        clients.append(KubeClient(dialers, client_tls(identity), pause_while_busy=0, **options))
        return clients[-1]

    yield start
    for client in clients:
        client.close()
