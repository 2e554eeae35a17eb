from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest

from lbforge.errors import RefusedError
from lbforge.phases.endpoint import service


def endpoint(host):
    service = {"kubeconfig": "unused", "namespace": "clusters"}
    return {"provider": "service", "host": host, "service": service}


def test_the_service_keeps_its_address_if_the_rollout_would_be_refused(running, monkeypatch):
    asked = []
    target = MagicMock(retired=(), insecure=False)
    monkeypatch.setattr(service, "open_target", lambda *_: nullcontext(target))
    monkeypatch.setattr(
        service,
        "_keep",
        lambda effects, _: asked.append(effects.want.state.endpoint.address) or asked[-1],
    )
    world = running(control_plane_endpoint=endpoint("192.0.2.200"))
    world.machines["cp2"].powered = False
    with pytest.raises(RefusedError, match="over the limit"):
        world.run(control_plane_endpoint=endpoint("192.0.2.201"))
    assert asked == ["192.0.2.200"]

    world.machines["cp2"].powered = True
    world.run(control_plane_endpoint=endpoint("192.0.2.201"))
    assert asked == ["192.0.2.200", "192.0.2.201"]
