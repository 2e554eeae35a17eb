import json

import pytest

from lbforge.errors import RefusedError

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
