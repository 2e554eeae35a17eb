import pytest

from lbforge.errors import RefusedError
from lbforge.phases.endpoint import claim as providers


def endpoint(host):
    service = {"kubeconfig": "unused", "namespace": "clusters"}
    return {"provider": "service", "host": host, "service": service}


def test_the_service_keeps_its_address_if_the_rollout_would_be_refused(running, monkeypatch):
    asked = []
    monkeypatch.setitem(providers._CLAIMS, "service", lambda _, e: asked.append(e.address) or e)
    monkeypatch.setattr("lbforge.commands.up.settle_services", lambda _: None)
    world = running(control_plane_endpoint=endpoint("192.0.2.200"))
    world.machines["cp2"].powered = False
    with pytest.raises(RefusedError, match="over the limit"):
        world.run(control_plane_endpoint=endpoint("192.0.2.201"))
    assert asked == ["192.0.2.200"]

    world.machines["cp2"].powered = True
    world.run(control_plane_endpoint=endpoint("192.0.2.201"))
    assert asked == ["192.0.2.200", "192.0.2.201"]
