"""`provider: service` through the command line: one host, and a management cluster beside it.

The test itself is the load-balancer controller. Each class has a lab of its own.
"""

import json
from contextlib import contextmanager

import pytest
import yaml

from tests.lab.harness import LBFORGE, eventually, run
from tests.lab.management import (
    TENANT_TOKEN,
    Controller,
    address_of,
    forwarding,
    service_path,
    started_management,
)
from tests.lab.stock import stocked_lab

KEY = "control_plane_endpoint"
NAMESPACES = ("first", "second")
NAME = "api.prod.example"
FIRST, SECOND = "198.18.0.240", "198.18.0.241"


@pytest.fixture(scope="class")
def lab(tmp_path_factory):
    with stocked_lab(tmp_path_factory.mktemp("lab"), "--control-planes=1", "--workers=0") as lab:
        yield lab


@pytest.fixture(scope="class")
def management(lab, tmp_path_factory):
    with started_management(tmp_path_factory.mktemp("management"), lab.pid(None)) as management:
        for namespace in NAMESPACES:
            management.add_tenant(namespace)
        service = {"kubeconfig": str(management.tenant_kubeconfig), "namespace": "first"}
        lab.set("cluster_name", "prod")
        lab.set(KEY, {"provider": "service", "port": 8443, "service": service})
        yield management


@pytest.fixture
def controller(management):
    with Controller(management, NAMESPACES, [FIRST, SECOND]) as controller:
        yield controller


@pytest.fixture(scope="class")
def first_up(lab, management):
    with (
        Controller(management, NAMESPACES, [FIRST, SECOND]),
        forwarding(management, "first", FIRST, 8443),
    ):
        return lab.lbforge("up")


@contextmanager
def written(path, text):
    before = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(before)


def someone_elses_context(management):
    """It is the current one inside the block."""
    document = yaml.safe_load(management.tenant_kubeconfig.read_text())
    document["contexts"].append({"name": "other", "context": {"cluster": "missing"}})
    document["current-context"] = "other"
    return written(management.tenant_kubeconfig, yaml.safe_dump(document))


def objects(report):
    return [change["object"] for change in report["changes"] if "object" in change]


def server_of(lab):
    return yaml.safe_load(lab.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]


def a_move_needs_a_host_and_releases_the_old_service(lab, management):
    lab.set(f"{KEY}.service.namespace", "second")
    assert "would move Service first/prod-control-plane" in lab.lbforge("up", status=3).stderr
    assert management.everything("second") == []
    lab.set(f"{KEY}.host", FIRST)
    assert "removal of Service first/prod-control-plane" in objects(lab.json("plan"))
    lab.lbforge("up")
    assert management.everything("first") == []
    assert address_of(management.services("second")[0]) == FIRST


def up_with_name_at(lab, address):
    """The name is in an /etc/hosts that only this command sees."""
    hosts = lab.directory / "hosts"
    hosts.write_text(f"{address} {NAME}\n")
    private = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/hosts; exec "$@"', hosts]
    return json.loads(
        run([*private, *LBFORGE, "up", f"--config={lab.config}", "--output=json"]).stdout
    )


def a_name_goes_into_the_certificate_and_is_resolved_on_each_run(lab, management):
    lab.set(f"{KEY}.host", NAME)
    assert objects(up_with_name_at(lab, FIRST)) == []
    assert server_of(lab) == f"https://{NAME}:8443"
    changes = up_with_name_at(lab, SECOND)["changes"]
    assert changes == [{"object": "Service second/prod-control-plane", "action": "apply"}]
    assert address_of(management.services("second")[0]) == SECOND
    with forwarding(management, "second", SECOND, 8443):
        through = (f"--server=https://{SECOND}:8443", f"--tls-server-name={NAME}")
        assert lab.kubectl(*through, "get", "nodes", "--output=name") == "node/cp1"


def another_provider_releases_the_service(lab, management):
    with lab.config_restored():
        lab.set(KEY, {"provider": "external", "host": NAME, "port": 8443})
        released = objects(up_with_name_at(lab, SECOND))
    assert released == ["removal of Service second/prod-control-plane"]
    assert management.everything("second") == []
    lab.set(f"{KEY}.service.context", "management")
    up_with_name_at(lab, SECOND)
    assert address_of(management.services("second")[0]) == SECOND


def remove_releases_the_service_even_without_the_state_file(lab, management):
    cluster_id = json.loads(lab.state.read_text())["cluster_id"]
    lab.state.unlink()
    lab.lbforge("remove", "--force", f"--cluster-id={cluster_id}")
    assert management.everything("second") == []
    assert lab.containers("cp1") == {}


class TestBareHost:
    def test_plan_changes_nothing_there(self, lab, management):
        planned = objects(lab.json("plan", "--check", status=4))
        assert [name for name in planned if " first/" in name] == [
            f"{kind} first/prod-control-plane" for kind in ("Service", "EndpointSlice")
        ]
        assert management.everything("first") == []

    def test_without_an_address_no_host_changes_and_remove_releases_the_service(
        self, lab, management
    ):
        with lab.config_restored():
            lab.set(f"{KEY}.service.timeout", 1)
            assert "did not get an IPv4 address" in lab.lbforge("up", status=1).stderr
        assert lab.containers("cp1") == {}
        assert management.backends("first") == [lab.addresses["cp1"]]
        lab.lbforge("remove", "--force")
        assert management.everything("first") == []


class TestCluster:
    def test_up_adopts_an_address_and_kubectl_works_through_it(
        self, lab, management, controller, first_up
    ):
        with forwarding(management, "first", FIRST, 8443):
            assert server_of(lab) == f"https://{FIRST}:8443"
            assert list(lab.nodes()) == ["cp1"]
            eventually(lab.healthy)
        assert management.services("first")[0]["spec"]["loadBalancerIP"] == FIRST
        assert TENANT_TOKEN not in first_up.stdout + first_up.stderr + lab.state.read_text()
        before = management.everything("first")
        with someone_elses_context(management):
            assert not lab.json("up")["changed"]
        assert management.everything("first") == before

    def test_status_names_the_damage_and_up_restores_the_same_address(
        self, lab, management, controller, first_up
    ):
        path = service_path(management.services("first")[0])
        workstation = lab.info["workstation_address"]
        listing = "/apis/discovery.k8s.io/v1/namespaces/first/endpointslices/prod-control-plane"
        management.api.patch(listing, {"endpoints": [{"addresses": [workstation]}]})
        management.api.delete(path)
        with forwarding(management, "first", FIRST, 8443):
            report = lab.json("status", status=1)
        problems = "\n".join(report["problems"])
        assert report["endpoint"]["backends"] == [f"{workstation}:6443"]
        assert f"lists {workstation}, which is no control-plane host" in problems
        assert "is being deleted" in problems
        assert f"lacks cp1 ({lab.addresses['cp1']})" in problems

        management.api.patch(path, {"metadata": {"finalizers": None}})
        eventually(lambda: not management.everything("first"))
        controller.pool.reverse()
        assert len(lab.json("up")["changes"]) == 2
        assert address_of(management.services("first")[0]) == FIRST
        assert management.backends("first") == [lab.addresses["cp1"]]

    def test_an_outage_there_stops_remove_but_no_change_here(self, lab, management, first_up):
        path = management.tenant_kubeconfig
        with lab.reverted(), written(path, path.read_text().replace(":16443", ":16444")):
            with lab.edited() as document:
                document["nodes"][0]["labels"] = {"a": "b"}
            assert (
                "the hosts can be changed, but not the Service"
                in lab.lbforge("up", status=1).stderr
            )
            assert "gone for good" in lab.lbforge("remove", "--force", status=1).stderr
            node = json.loads(lab.kubectl("--context=prod-cp1", "get", "node/cp1", "--output=json"))
            assert node["metadata"]["labels"]["a"] == "b"

    def test_an_expired_token_stops_no_repair(self, lab, management, first_up):
        path = management.tenant_kubeconfig
        lab.sh("cp1", "docker stop kube-proxy")
        with written(path, path.read_text().replace(TENANT_TOKEN, "expired")):
            assert path.name in lab.lbforge("up", status=1).stderr
        assert lab.sh("cp1", "docker ps --quiet --filter name=kube-proxy")

    def test_a_new_url_for_the_same_management_cluster_is_no_move(self, lab, management, first_up):
        before, path = management.everything("first"), management.tenant_kubeconfig
        with written(path, path.read_text().replace("127.0.0.1", "[::1]")):
            assert not lab.json("up")["changed"]
        assert management.everything("first") == before
        (record,) = json.loads(lab.state.read_text())["services"]
        assert (record["server"], record["address"]) == ("https://[::1]:16443", FIRST)
        assert not lab.json("up")["changed"]

    @pytest.mark.spends_lab
    def test_the_service_is_moved_named_dropped_and_removed(
        self, lab, management, controller, first_up
    ):
        with someone_elses_context(management):
            a_move_needs_a_host_and_releases_the_old_service(lab, management)
            a_name_goes_into_the_certificate_and_is_resolved_on_each_run(lab, management)
            another_provider_releases_the_service(lab, management)
            remove_releases_the_service_even_without_the_state_file(lab, management)
