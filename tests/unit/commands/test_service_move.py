import json

import pytest

from lbforge.errors import LbforgeError, RefusedError
from lbforge.kube.client import ApiError

KUBECONFIG = {
    "current-context": "it",
    "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    "clusters": [{"name": "it", "cluster": {"server": "https://management.invalid"}}],
    "users": [{"name": "it", "user": {"token": "a token"}}],
}


def endpoint(host):
    service = {"kubeconfig": "management.yml", "namespace": "clusters"}
    return {"provider": "service", "host": host, "service": service}


def test_the_service_keeps_its_address_if_the_rollout_would_be_refused(bare):
    world = bare()
    world.path.with_name("management.yml").write_text(json.dumps(KUBECONFIG))
    world.run(control_plane_endpoint=endpoint("192.0.2.200"))
    world.machines["cp2"].powered = False
    with pytest.raises(RefusedError, match="over the limit"):
        world.run(control_plane_endpoint=endpoint("192.0.2.201"))
    assert world.management_cluster.granted == ["192.0.2.200"]

    world.machines["cp2"].powered = True
    world.run(control_plane_endpoint=endpoint("192.0.2.201"))
    assert world.management_cluster.granted == ["192.0.2.200", "192.0.2.201"]


@pytest.mark.parametrize("status", [401, 403])
def test_credentials_that_the_management_cluster_turns_down_hold_up_no_repair(bare, status):
    def refuse(_):
        raise ApiError("turned down", status=status)

    world = bare()
    world.path.with_name("management.yml").write_text(json.dumps(KUBECONFIG))
    world.run(control_plane_endpoint=endpoint("192.0.2.200"))
    world.machines["w1"].stop("kubelet")
    world.management_cluster._answer = refuse
    with pytest.raises(LbforgeError, match="turned down") as raised:
        world.run()
    assert world.machines["w1"].serves("kubelet")
    assert "management.yml" in raised.value.hint


@pytest.fixture
def ailing(bare):
    world = bare()
    world.path.with_name("management.yml").write_text(json.dumps(KUBECONFIG))
    settings = endpoint("192.0.2.200")
    settings["service"]["timeout"] = 1
    world.run(control_plane_endpoint=settings)
    world.machines["w1"].stop("kubelet")
    return world


@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize("dry_runs_pass", [False, True])
def test_a_write_that_the_management_cluster_denies_holds_up_no_repair(
    ailing, status, dry_runs_pass
):
    management = ailing.management_cluster
    answer = management._answer

    def deny(request):
        if request.method == "GET" or (dry_runs_pass and "dryRun" in request.query):
            return answer(request)
        raise ApiError("not by our rules", status=status)

    management.objects = {p: o for p, o in management.objects.items() if "/services/" not in p}
    management._answer = deny
    with pytest.raises(LbforgeError, match="not by our rules"):
        ailing.run()
    assert ailing.machines["w1"].serves("kubelet")


def test_a_controller_that_gives_no_address_holds_up_no_repair(ailing):
    management = ailing.management_cluster
    answer = management._answer
    management._answer = lambda request: answer(request) | {"status": {}}
    management.items = lambda *_, **__: []
    with pytest.raises(LbforgeError, match=r"did not get 192\.0\.2\.200"):
        ailing.run()
    assert ailing.machines["w1"].serves("kubelet")
