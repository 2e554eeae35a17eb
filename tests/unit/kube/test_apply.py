import datetime

import pytest

from lbforge.errors import InputError, LbforgeError
from lbforge.kube.apply import apply_all, outdated
from lbforge.kube.client import ApiError
from tests.unit.kube.tls_server import Reply, status


def manifest(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def resources(**namespaced):
    entries = [
        {"name": f"{kind.lower()}s{suffix}", "kind": kind, "namespaced": value}
        for kind, value in namespaced.items()
        for suffix in ("", "/status")
    ]
    return Reply({"resources": entries})


NAMESPACE = manifest("v1", "Namespace", "shop")
POD = manifest("v1", "Pod", "web", "shop")
WIDGET = manifest("example.com/v1", "Widget", "small")
CRD = manifest(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "widgets.example.com",
    spec={"group": "example.com", "names": {"kind": "Widget"}},
)
POD_PATH = "/api/v1/namespaces/shop/pods/web"
WIDGET_PATH = "/apis/example.com/v1/namespaces/kube-system/widgets/small"


@pytest.fixture
def api(serve):
    """Echoes writes and knows no objects, but for the replies queued in `api.script`."""

    def answer(request):
        if queued := server.script.get((request.method, request.path)):
            return queued.pop(0)
        return Reply(request.body) if request.method == "PATCH" else status(404, "NotFound")

    server = serve(answer=answer)
    server.script = {
        ("GET", "/api/v1"): [resources(Namespace=False, Pod=True, ConfigMap=True)],
        ("GET", "/apis/apiextensions.k8s.io/v1"): [resources(CustomResourceDefinition=False)],
    }
    return server


def writes(api):
    return [request for request in api.requests if request.method == "PATCH"]


def stored(version, **fields):
    return Reply({**POD, "metadata": {**POD["metadata"], "resourceVersion": version}, **fields})


def test_objects_are_applied_with_force_after_what_they_need(api, connect):
    apply_all(connect(api), [POD, manifest("v1", "ConfigMap", "a/b"), NAMESPACE])
    assert [write.path for write in writes(api)] == [
        "/api/v1/namespaces/shop",
        "/api/v1/namespaces/kube-system/configmaps/a%2Fb",
        POD_PATH,
    ]
    assert writes(api)[0].query == {"fieldManager": "lbforge", "force": "true"}
    assert writes(api)[0].content_type == "application/apply-patch+yaml"
    assert [request.path for request in api.requests].count("/api/v1") == 1


def test_the_later_of_two_manifests_wins(api, connect):
    apply_all(connect(api), [{**POD, "spec": 1}, {**POD, "spec": 2}])
    assert [write.body["spec"] for write in writes(api)] == [2]


def test_a_value_that_json_lacks_is_bad_input(api, connect):
    with pytest.raises(InputError, match=r"Pod shop/web.*date"):
        apply_all(connect(api), [NAMESPACE, {**POD, "spec": datetime.date(2020, 1, 1)}])
    assert not writes(api)


def test_a_new_kind_is_waited_for(api, connect):
    api.script["GET", "/apis/example.com/v1"] = [status(404), resources(), resources(Widget=True)]
    api.script["PATCH", WIDGET_PATH] = [Reply("404 page not found", 404)]
    apply_all(connect(api), [WIDGET, CRD])
    assert [write.body for write in writes(api)] == [CRD, WIDGET, WIDGET]


@pytest.mark.parametrize("objects", [[WIDGET], [WIDGET, CRD]])
def test_a_kind_that_is_never_served_is_named(api, connect, objects):
    with pytest.raises(LbforgeError, match="apply Widget small: the cluster does not serve Widget"):
        apply_all(connect(api), objects, crd_deadline=0.05)


def test_every_refused_object_is_named(api, connect):
    api.script["PATCH", POD_PATH] = [status(422, "Invalid", "no containers")]
    api.script["PATCH", POD_PATH + "2"] = [status(403, "Forbidden", "over quota")]
    with pytest.raises(LbforgeError, match=r"Pod shop/web: .*no containers.*\n.*web2: .*quota"):
        apply_all(connect(api), [POD, manifest("v1", "Pod", "web2", "shop")])


def test_a_namespace_that_is_not_text_stops_everything(api, connect):
    with pytest.raises(InputError, match=r"Pod 7/web needs a string as metadata.namespace"):
        apply_all(connect(api), [NAMESPACE, {**POD, "metadata": {"name": "web", "namespace": 7}}])
    assert not api.requests


def test_objects_whose_namespace_or_kind_is_missing_are_outdated(api, connect):
    objects = [POD, WIDGET, NAMESPACE, CRD]
    assert outdated(connect(api), objects) == objects
    assert not writes(api)


@pytest.mark.parametrize(
    ("live", "dry_run", "expected"),
    [
        ([stored("1", spec=1)], [stored("1", spec=1)], []),
        ([stored("1", spec=1)], [stored("1", spec=2)], [POD]),
        ([stored("1", status=1)], [stored("2", status=2)], []),
        ([stored("1", spec=1), stored("2", spec=2)], [stored("2", spec=2)] * 2, []),
    ],
    ids=["same", "changed", "status moved on", "a controller wrote in between"],
)
def test_outdated_compares_a_dry_run_with_the_live_object(api, connect, live, dry_run, expected):
    api.script |= {("GET", POD_PATH): list(live), ("PATCH", POD_PATH): list(dry_run)}
    assert outdated(connect(api), [POD]) == expected
    assert {write.query["dryRun"] for write in writes(api)} == {"All"}


def test_a_refused_dry_run_is_an_error_unless_a_new_schema_is_pending(api, connect):
    api.script["GET", "/apis/example.com/v1"] = [resources(Widget=True)] * 2
    api.script["GET", WIDGET_PATH] = [stored("1")] * 2
    api.script["PATCH", WIDGET_PATH] = [status(500, "", "field not declared in schema")] * 2
    assert outdated(connect(api), [WIDGET, CRD]) == [WIDGET, CRD]
    with pytest.raises(ApiError, match=r"cannot check Widget small: .*not declared"):
        outdated(connect(api), [WIDGET])
