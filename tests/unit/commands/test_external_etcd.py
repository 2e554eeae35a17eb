import json
import socket
import ssl
import threading
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from lbforge.cluster.lock import LOCK_NAME
from lbforge.commands.etcd.defrag import defragment
from lbforge.commands.etcd.restore import restore_snapshot
from lbforge.commands.etcd.save import list_snapshots, save_snapshot
from lbforge.commands.remove import remove_cluster
from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.errors import InputError, RefusedError
from lbforge.phases.external_etcd import endpoints
from lbforge.pki.certificates import Subject, issue, new_authority
from lbforge.pki.keyring import now
from lbforge.pki.tls import client_context, load_key_pair
from lbforge.state.store import state_text
from tests.unit.commands.fake_network import Channel, ExternalEtcd
from tests.unit.plan.clusters import flags, make_cluster, make_config, processes

pytestmark = pytest.mark.timeout(60)

CA, OTHER_CA = new_authority("etcd", now()), new_authority("other", now())
CLIENT = issue(CA, Subject("", "client"), b"", now())
A, B = "https://a.example.com:2379", "https://b.example.com:2379"
DOWN = "cannot be reached: dial tcp: connection refused"
CP, WORKER = ["controlplane"], ["worker"]


def services(pair=CLIENT, **changes):
    pems = {"ca_cert": CA.certificate, "cert": pair.certificate, "key": pair.key}
    return {"etcd": {"external_urls": [A], **pems, "path": "/prod"} | changes}


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"external_urls": ["http://a:2379"]}, r"external_urls\[0\]: expected https://"),
        ({"external_urls": ["https://u:hunter2@a"]}, "no login"),
        ({"external_urls": []}, "path: has no effect without external_urls"),
        ({"path": ""}, "path: is required"),
        ({"path": "/a b"}, "expected a key prefix"),
        ({"ca_cert": "/etc/ca.pem"}, "ca_cert: expected PEM"),
        ({"cert": CLIENT.certificate + CLIENT.key}, "holds a private key"),
        ({"key": CLIENT.key[:99]}, "key: expected the PEM text of a private key"),
        ({"key": CA.key}, "is not the key of"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_shows_no_secret(changes, complaint):
    with pytest.raises(InputError, match=complaint) as error:
        make_config({"cp1": CP}, services=services(**changes))
    assert "hunter2" not in str(error.value)
    assert CLIENT.key.splitlines()[1] not in str(error.value)


def test_it_excludes_the_role_and_the_flags_and_warns_of_idle_settings():
    with pytest.raises(InputError, match="cannot go with nodes that have the role etcd"):
        make_config(services=services())
    flag = {"kube-api": {"extra_args": {"etcd-prefix": "/x"}}}
    with pytest.raises(InputError, match=r"set services\.etcd\.path instead"):
        make_config({"cp1": CP}, services=services() | flag)
    old = issue(CA, Subject("", "client"), b"", now() - timedelta(9), timedelta(1))
    idle, expired = make_config(
        {"w": CP + WORKER}, services=services(old, version="3.6.1")
    ).warnings
    assert "version: has no effect" in idle
    assert "cert: expired on" in expired


def test_the_api_server_gets_it_and_the_agent_watches_its_port():
    urls = ["B.example.com:12379", "https://[2001:db8::1]:12379/"]
    own = processes(make_cluster({"cp1": CP}, services=services(external_urls=urls, path="a//b/")))
    server = own["kube-apiserver"]
    assert (
        flags(server)["etcd-servers"] == "https://[2001:db8::1]:12379,https://b.example.com:12379"
    )
    assert flags(server)["etcd-prefix"] == "/a/b"
    assert server.files["etcd-client.key"].secret
    assert server.files["etcd-ca.crt"].content == CA.certificate
    assert json.loads(own["lbforge-agent"].files["agent.json"].content)["etcd_port"] == 12379
    assert not own.keys() & {"etcd", "lbforge-backup"}


@pytest.fixture
def site(bare):
    """A World. Its `stores` has each URL's keys; a URL that is not there is down."""
    made = bare({"cp1": CP, "cp2": CP, "w1": WORKER})
    made.stores = dict.fromkeys((A, B), {"/production/secrets/x": "a neighbour's"})  # noqa: RUF024
    made.external_etcd = ExternalEtcd(CA, ("a.example.com", "b.example.com"), made.stores)
    made.settings["services"] = services()
    return made


def test_new_urls_and_credentials_roll_the_api_servers_alone(site):
    site.run()
    assert site.stores[A]["/prod/lbforge-cluster-id"] == site.state.cluster_id
    assert site.hosts_that("create", LOCK_NAME) in (["cp1", "cp2"], ["cp2", "cp1"])
    for changed in (
        services(external_urls=[A, B]),
        services(issue(CA, Subject("", "new"), b"", now()), external_urls=[A, B]),
    ):
        changes = site.run(services=changed).changes
        assert [change.process.name for change in changes] == ["kube-apiserver"] * 2
        assert any("no snapshot" in warning for warning in site.warnings)
    assert not site.run(services={"etcd": changed["etcd"] | {"external_urls": [B, A]}}).changes
    assert CLIENT.key.splitlines()[1] not in state_text(site.state)


@pytest.mark.parametrize("key", ["/prod/secrets/default/x", "/prod/lbforge-cluster-id"])
def test_a_new_cluster_is_refused_over_anothers_data(site, key):
    site.stores[A][key] = "theirs"
    with pytest.raises(RefusedError, match="could not read its Secrets"):
        site.run()
    assert (site.ids(), site.stores[A][key]) == (set(), "theirs")
    assert site.run(services=services(path="/other")).changes


def test_a_url_of_another_etcd_is_refused(site):
    site.stores[B] = {}
    with pytest.raises(RefusedError, match="not members of the same etcd"):
        site.run(services=services(external_urls=[A, B]))
    site.run(services=services())
    before = site.ids()
    with pytest.raises(RefusedError, match="holds none of this cluster's data"):
        site.run(services=services(external_urls=[B]))
    assert site.ids() == before


@pytest.mark.parametrize("urls", [[A, B], [B]])
def test_a_copy_is_refused_while_the_original_is_in_use(site, urls):
    site.run()
    before, site.stores[B] = site.ids(), dict(site.stores[A])
    with pytest.raises(RefusedError, match="not members of the same etcd"):
        site.run(services=services(external_urls=urls))
    assert site.ids() == before


@pytest.mark.parametrize("stopped", ["etcd", "API servers"])
def test_a_copy_takes_over_once_nothing_writes_to_the_original(site, stopped):
    site.run()
    site.stores[B] = dict(site.stores[A])
    servers = [site.machines[name].by_name for name in ("cp1", "cp2")]
    if stopped == "etcd":
        del site.stores[A]
    else:
        for own in servers:
            own["kube-apiserver"]["State"]["Status"] = "exited"
    site.run(services=services(external_urls=[B]))
    assert all(f"--etcd-servers={B}" in own["kube-apiserver"]["Config"]["Cmd"] for own in servers)


def test_a_dead_member_blocks_only_if_it_is_new_or_the_last(site):
    both, store = services(external_urls=[A, B]), site.stores.pop(B)
    with pytest.raises(RefusedError, match=f"cp2: etcd at {B} {DOWN}"):
        site.run(services=both)
    site.stores[B] = store
    site.run()
    del site.stores[B]
    site.run()
    assert f"cp1: etcd at {B} {DOWN}" in site.warnings
    del site.stores[A]
    with pytest.raises(RefusedError, match=f"etcd at {A} {DOWN}"):
        site.run()


def test_neither_the_path_nor_the_kind_of_etcd_can_change(site, running):
    site.run()
    with pytest.raises(RefusedError, match=r"path .* is /new, but the cluster has /prod"):
        site.run(services=services(path="/new"))
    site.edit({"cp1": [*CP, "etcd"]})
    with pytest.raises(RefusedError, match="has an external etcd"):
        site.run(services={}, yes=True)
    own = running({"cp1": [*CP, "etcd"]})
    own.edit({"cp1": CP})
    with pytest.raises(RefusedError, match="has its own etcd"):
        own.run(services=services(), yes=True)


@pytest.mark.parametrize(
    ("dead", "hosts"),
    [
        ([], {"cp3": CP}),
        ([], {"cp1": CP, "cp2": WORKER}),
        (["cp2"], {"cp1": CP, "cp3": CP}),
        (["cp1", "cp2"], {"cp3": CP}),
    ],
)
def test_control_plane_hosts_can_be_replaced_dead_or_alive(site, dead, hosts):
    site.run()
    for name in dead:
        site.machines[name].powered = False
        with pytest.raises(RefusedError, match=r"(?s)2 of the 2 controlplane.*out of the file"):
            site.run()
    site.edit(hosts | {"w1": WORKER})
    site.run(yes=True)
    assert {n: list(h.roles) for n, h in site.state.hosts.items()} == site.hosts
    assert not any(LOCK_NAME in machine.by_name for machine in site.machines.values())
    assert not site.run().changes


def test_what_is_the_etcd_owners_job_is_refused_and_remove_leaves_the_data(site):
    site.run()
    start = (site.config, site, site)
    for command in (
        lambda: save_snapshot(*start, "name", None, None),
        lambda: list_snapshots(*start, None),
        lambda: restore_snapshot(*start, None, None),
        lambda: defragment(*start),
        lambda: rotate(site.config, Request("cert rotate", site), site, "certificates", ["etcd"]),
    ):
        with pytest.raises(RefusedError, match="etcd is external"):
            command()
    assert rotate(site.config, Request("cert rotate", site), site, "certificates").changes
    data = dict(site.stores[A])
    remove_cluster(*start, cluster_id=None, break_lock=False)
    assert (site.ids(), site.stores[A]) == (set(), data)
    assert "stays in the external etcd, below /prod" in site.warnings[-1]


def answer_of(reply, *, server_ca=CA, name="a.example.com", client=CLIENT):
    """From a TLS server on loopback that wants a client certificate."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.wfile.write(reply)

    def serve():
        plain, address = server.get_request()
        # The copy stays open, so that the client reads an alert before it sees a reset.
        with plain.dup() as kept, suppress(OSError):
            with suppress(OSError), tls.wrap_socket(plain, server_side=True) as secure:
                Handler(secure, address, server)
            done.wait(10)
            kept.shutdown(socket.SHUT_RDWR)

    def start(command):
        channel = Channel()
        channel.connect(server.server_address)
        return channel

    tls, done = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), threading.Event()
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=CA.certificate)
    load_key_pair(tls, issue(server_ca, Subject("", "etcd", server_names=(name,)), b"", now()))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=serve, daemon=True).start()
        host = SimpleNamespace(name="cp1", ssh=SimpleNamespace(start=start))
        config = make_config({"cp1": CP}, services=services())
        try:
            return endpoints.ask(config, host, A, client_context(CA.certificate, client))
        finally:
            done.set()


def http(status, **document):
    body = json.dumps(document)
    return f"HTTP/1.1 {status} x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


WELL = http(200, health="true", etcdserver="3.6.1")


def test_an_endpoint_is_well_with_http_or_with_grpc_alone():
    assert answer_of(WELL) == endpoints.Answer("cp1", A, None, "3.6.1")
    assert answer_of(b"\0\0\0\4\0\0\0\0\0\n").ailment is None


@pytest.mark.parametrize(
    ("reply", "options", "cause"),
    [
        (http(503, health="false", reason="RAFT NO LEADER"), {}, "not healthy: RAFT NO LEADER"),
        (http(404), {}, "does not answer as etcd does"),
        (WELL, {"server_ca": OTHER_CA}, "services.etcd.ca_cert (cluster.yml:"),
        (WELL, {"name": "b.example.com"}, "a certificate for other names"),
        (WELL, {"client": issue(OTHER_CA, Subject("", "x"), b"", now())}, "refuses services.etcd."),
    ],
)
def test_an_endpoint_that_fails_says_why(reply, options, cause):
    assert cause in answer_of(reply, **options).ailment
