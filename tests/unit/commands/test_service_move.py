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
