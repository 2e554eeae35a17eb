"""The Service and its backends against a real API server, with no hosts."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from lbforge.cluster.management.connection import connect
from lbforge.cluster.management.kubeconfig import read_context
from lbforge.config.sections.service_endpoint import ServiceEndpoint
from lbforge.errors import RefusedError
from lbforge.kube.apply import apply_all
from lbforge.kube.client import ApiError, ApiUnavailableError
from lbforge.phases.endpoint.management import manifests
from lbforge.phases.endpoint.management.keeper import Keeper
from lbforge.phases.endpoint.management.manifests import FINALIZER, Wanted
from lbforge.phases.endpoint.management.site import Site
from lbforge.waiting import DeadlineError
from tests.lab.harness import eventually
from tests.lab.management import (
    TENANT_TOKEN,
    Controller,
    address_of,
    service_path,
    started_management,
)

POOL = ["198.18.0.240", "198.18.0.241", "fd00:18::240"]
BACKENDS = {"cp1": "198.18.0.11", "cp2": "198.18.0.12"}
NAME = "prod-control-plane"
NUMBERS = count()


@pytest.fixture(scope="module")
def management(tmp_path_factory):
    with started_management(tmp_path_factory.mktemp("management")) as started:
        yield started


class Tenant:
    def __init__(self, management, namespace, client):
        self.management, self.namespace = management, namespace
        self.site = Site(client, namespace, NAME, "id-1")
        self.changed = set()

    def wanted(self, *, address=None, port=6443, family="ipv4", backends=BACKENDS, **settings):
        settings = ServiceEndpoint(kubeconfig="unused", namespace=self.namespace, **settings)
        return Wanted(self.site.cluster_id, "prod", NAME, settings, port, family, address, backends)

    def keep(self, **options):
        self.changed = set()
        keeper = Keeper(self.site, self.wanted(**options))
        keeper.apply(self.changed.add)
        return keeper.await_address(self.changed.add)

    def pending(self, **options):
        before = self.everything()
        kinds = Keeper(self.site, self.wanted(**options)).pending()
        assert self.everything() == before
        return kinds

    def as_admin(self):
        self.site = replace(self.site, client=self.management.api)

    def service(self):
        (service,) = self.management.services(self.namespace)
        return service

    def uid(self):
        return self.service()["metadata"]["uid"]

    def everything(self):
        return self.management.everything(self.namespace)

    def make(self, kind, name, **fields):
        metadata = {"name": name, "namespace": self.namespace}
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        apply_all(self.management.api, [manifest], field_manager="someone")


@pytest.fixture
def tenant(management):
    namespace = f"tenant-{next(NUMBERS)}"
    management.add_tenant(namespace)
    with (
        closing(connect(read_context(management.tenant_kubeconfig, None))) as client,
        Controller(management, [namespace], POOL),
    ):
        yield Tenant(management, namespace, client)


def test_an_address_is_adopted_and_pinned_and_then_nothing_is_written(tenant, management):
    options = {"port": 443, "address_annotation": "example.com/ip", "annotations": {"a": "$(b)"}}
    assert tenant.pending(**options) == ["Service", "EndpointSlice"]
    assert tenant.keep(**options) == POOL[0]
    metadata, spec = tenant.service()["metadata"], tenant.service()["spec"]
    assert (spec["type"], spec["loadBalancerIP"]) == ("LoadBalancer", POOL[0])
    assert "selector" not in spec
    assert [(port["port"], port["targetPort"]) for port in spec["ports"]] == [(443, 6443)]
    assert metadata["finalizers"] == [FINALIZER]
    assert metadata["annotations"] == {
        "a": "$(b)",
        "example.com/ip": POOL[0],
        "lbforge.io/cluster-id": "id-1",
        "lbforge.io/cluster-name": "prod",
    }
    assert management.backends(tenant.namespace) == list(BACKENDS.values())
    before = tenant.everything()
    assert tenant.pending(**options) == []
    assert tenant.keep(**options) == POOL[0]
    assert (tenant.changed, tenant.everything()) == (set(), before)


def test_changes_are_made_in_place_and_leave_what_others_added(tenant):
    tenant.keep(address=POOL[1], annotations={"old": "1"})
    uid = tenant.uid()
    theirs = {"metadata": {"annotations": {"theirs": "1"}}}
    tenant.management.api.patch(service_path(tenant.service()), theirs)
    assert tenant.keep(address=POOL[0], port=8443, annotations={"new": "1"}) == POOL[0]
    service = tenant.service()
    assert service["metadata"]["annotations"].keys() & {"old", "new", "theirs"} == {"new", "theirs"}
    assert [port["port"] for port in service["spec"]["ports"]] == [8443]
    assert (tenant.uid(), address_of(service)) == (uid, POOL[0])


def test_backends_are_added_corrected_and_dropped_in_both_objects(tenant, management):
    tenant.keep(endpoints=True)
    for backends in (
        BACKENDS | {"cp3": "198.18.0.9"},
        BACKENDS | {"cp2": "198.18.0.22"},
        {"cp1": BACKENDS["cp1"]},
    ):
        assert tenant.pending(endpoints=True, backends=backends) == ["EndpointSlice", "Endpoints"]
        tenant.keep(endpoints=True, backends=backends)
        assert tenant.pending(endpoints=True, backends=backends) == []
        ((subset,),) = (e["subsets"] for e in management.endpoints(tenant.namespace))
        assert {address["ip"] for address in subset["addresses"]} == set(backends.values())
        assert management.backends(tenant.namespace) == sorted(backends.values())

    # Once the mirror of these shows, the controller has had its chance at ours.
    tenant.make("Service", "other", spec={"ports": [{"port": 1}]})
    tenant.make("Endpoints", "other", subsets=[subset])
    eventually(lambda: len(management.slices(tenant.namespace)) > 1)
    names = [s["metadata"]["name"] for s in management.slices(tenant.namespace)]
    assert [name for name in names if not name.startswith("other")] == [NAME]

    tenant.keep()
    assert [e["metadata"]["name"] for e in management.endpoints(tenant.namespace)] == ["other"]


def test_a_new_family_takes_a_new_service(tenant, management):
    tenant.keep()
    ipv6 = {"family": "ipv6", "backends": {"cp1": "fd00:18::11"}, "endpoints": True}
    assert tenant.keep(**ipv6) == POOL[2]
    assert tenant.service()["spec"]["ipFamilies"] == ["IPv6"]
    assert [s["addressType"] for s in management.slices(tenant.namespace)] == ["IPv6"]
    assert tenant.pending(**ipv6) == []


def test_a_deleted_service_is_held_and_made_again_with_its_address(tenant, management):
    tenant.keep(address=POOL[1])
    uid = tenant.uid()
    management.api.delete(service_path(tenant.service()))
    assert tenant.uid() == uid
    assert tenant.keep() == POOL[1]
    assert tenant.uid() != uid
    assert "deletionTimestamp" not in tenant.service()["metadata"]
    assert management.backends(tenant.namespace) == list(BACKENDS.values())


def test_a_held_service_stays_if_it_could_not_be_made_again(tenant, management):
    tenant.keep()
    management.api.delete(f"/api/v1/namespaces/{tenant.namespace}")
    management.api.delete(service_path(tenant.service()))
    before = tenant.everything()
    with pytest.raises(ApiError, match="being terminated"):
        eventually(lambda: not tenant.pending())
    with pytest.raises(ApiError, match="being terminated"):
        tenant.keep()
    assert tenant.everything() == before


def test_release_takes_only_its_own_finalizer(tenant, management):
    tenant.keep(endpoints=True)
    path = service_path(tenant.service())
    management.api.patch(path, {"metadata": {"finalizers": ["example.com/theirs"]}}, "strategic")
    assert tenant.site.release()
    assert [o["metadata"]["finalizers"] for o in tenant.everything()] == [["example.com/theirs"]]
    with pytest.raises(DeadlineError, match=r"example\.com/theirs"):
        tenant.keep(timeout=1)
    management.api.patch(path, {"metadata": {"finalizers": None}})
    assert tenant.everything() == []
    assert not tenant.site.release()


def test_another_clusters_service_is_neither_adopted_nor_released(tenant):
    tenant.keep(endpoints=True)
    before = tenant.everything()
    tenant.site = replace(tenant.site, cluster_id="id-2")
    with pytest.raises(RefusedError, match=r"belongs to cluster prod \(id id-1\)"):
        tenant.keep()
    assert not tenant.site.release()
    assert tenant.everything() == before


@pytest.mark.parametrize(
    ("kind", "fields"), [("Service", {"spec": {"ports": [{"port": 1}]}}), ("Endpoints", {})]
)
def test_an_object_made_by_hand_is_left_alone(tenant, kind, fields):
    tenant.make(kind, NAME, **fields)
    before = tenant.everything()
    with pytest.raises(RefusedError, match=f"{kind} .* was not made by lbforge"):
        tenant.keep(endpoints=True)
    tenant.site.release()
    assert tenant.everything() == before


def test_a_service_that_appears_between_the_look_and_the_write_is_left_alone(tenant, monkeypatch):
    tenant.make("Service", NAME, spec={"ports": [{"port": 1}]})
    before = tenant.everything()
    monkeypatch.setattr(Site, "find", lambda *_: None)
    with pytest.raises(ApiError) as refusal:
        tenant.site.write(manifests.service(tenant.wanted(), None))
    assert (refusal.value.status, tenant.everything()) == (409, before)


def test_an_address_that_is_not_given_fails_with_the_controllers_words(tenant, management):
    tenant.keep()
    involved = {"namespace": tenant.namespace, "uid": tenant.uid()}
    event = {"type": "Warning", "reason": "AllocationFailed", "message": "not in any pool"}
    tenant.make("Event", "failed", involvedObject=involved, **event)
    with pytest.raises(DeadlineError, match=r"did not get 198\.18\.0\.99") as failure:
        tenant.keep(address="198.18.0.99", timeout=1)
    assert failure.value.details == (
        f"the controller gave it {POOL[0]}",
        "AllocationFailed: not in any pool",
    )


def test_metallbs_annotation_replaces_the_field(tenant):
    tenant.keep()
    assert tenant.keep(address_annotation="metallb.io/loadBalancerIPs") == POOL[0]
    assert "loadBalancerIP" not in tenant.service()["spec"]


def test_the_owner_must_exist_and_its_deletion_is_held_off(tenant, management):
    tenant.as_admin()
    owner = {"api_version": "v1", "kind": "ConfigMap", "name": "prod"}
    with pytest.raises(RefusedError, match="does not serve Machine in v1"):
        tenant.keep(owner=owner | {"kind": "Machine"})
    with pytest.raises(RefusedError, match="ConfigMap prod, is not in namespace"):
        tenant.keep(owner=owner)
    assert tenant.everything() == []
    tenant.make("ConfigMap", "prod")
    tenant.keep(owner=owner)
    management.api.delete(f"/api/v1/namespaces/{tenant.namespace}/configmaps/prod")
    eventually(lambda: "deletionTimestamp" in tenant.service()["metadata"])
    assert management.backends(tenant.namespace) == list(BACKENDS.values())


def test_avi_needs_its_setting_first_and_a_new_service_for_a_new_address(tenant, management):
    tenant.as_admin()
    avi = {"preset": "avi", "avi_infra_setting": "gold"}
    with pytest.raises(RefusedError, match="no AviInfraSetting gold"):
        tenant.keep(**avi)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "aviinfrasettings.ako.vmware.com"},
        "spec": {
            "group": "ako.vmware.com",
            "scope": "Cluster",
            "names": {"kind": "AviInfraSetting", "plural": "aviinfrasettings"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }
    setting = {
        "apiVersion": "ako.vmware.com/v1beta1",
        "kind": "AviInfraSetting",
        "metadata": {"name": "gold"},
    }
    rejected = {"status": {"status": "Rejected", "error": "no such network"}}
    apply_all(management.api, [definition, setting | rejected])
    with pytest.raises(RefusedError, match="no such network"):
        tenant.keep(**avi)
    assert tenant.everything() == []

    apply_all(management.api, [setting])
    assert tenant.keep(**avi) == POOL[0]
    assert tenant.service()["metadata"]["annotations"].items() >= {
        ("ako.vmware.com/load-balancer-ip", POOL[0]),
        ("aviinfrasetting.ako.vmware.com/name", "gold"),
        ("skipnodeport.ako.vmware.com/enabled", "true"),
    }
    uid = tenant.uid()
    tenant.keep(**avi, port=443)
    assert (tenant.uid(), len(management.endpoints(tenant.namespace))) == (uid, 1)
    assert tenant.keep(**avi, address=POOL[1]) == POOL[1]
    assert tenant.uid() != uid


def test_endpoints_need_no_right_unless_they_are_asked_for(tenant, management):
    management.add_tenant(tenant.namespace, ["services", "endpointslices"])
    with pytest.raises(ApiError, match='cannot get resource "endpoints"'):
        eventually(lambda: not tenant.pending(endpoints=True))
    tenant.keep()
    assert tenant.site.release()
    assert tenant.everything() == []


def test_a_missing_namespace_is_refused(management):
    absent = Tenant(management, "absent", management.api)
    with pytest.raises(RefusedError, match="no namespace absent"):
        absent.keep()


def whoami(path):
    with closing(connect(read_context(path, None))) as client:
        review = client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


def test_the_api_server_accepts_each_kind_of_credential(management):
    def plugin(**status):
        printed = json.dumps({"kind": "ExecCredential", "status": status})
        arguments = ["-c", "import sys; print(sys.argv[1])", printed]
        version = "client.authentication.k8s.io/v1"
        return {"exec": {"apiVersion": version, "command": sys.executable, "args": arguments}}

    certificate, key = management.admin.certificate, management.admin.key
    for name, text in {"crt": certificate, "key": key, "token": f"{TENANT_TOKEN}\n"}.items():
        (management.directory / name).write_text(text)
    for user, name in (
        ({"client-certificate": "crt", "client-key": "key"}, "admin"),
        ({"tokenFile": "token"}, "tenant"),
        (plugin(token=TENANT_TOKEN), "tenant"),
        (plugin(clientCertificateData=certificate, clientKeyData=key), "admin"),
    ):
        assert whoami(management.kubeconfig("user.yml", user)) == name


def test_the_server_is_verified_by_address_or_by_tls_server_name(management):
    def through(host, **cluster):
        user, server = {"token": TENANT_TOKEN}, f"https://{host}:16443"
        return whoami(management.kubeconfig("user.yml", user, server=server, **cluster))

    assert through("[::1]") == "tenant"
    assert through("127.0.0.2", **{"tls-server-name": "management.example"}) == "tenant"
    with pytest.raises(ApiUnavailableError, match="IP address mismatch"):
        through("127.0.0.2")
