import json

import pytest

from lbforge.images import digests

LAYERS = ["sha256:aa", "sha256:bb"]
SETTINGS = {"Env": ["PATH=/bin"], "Cmd": ["bash"]}


def config(layers=LAYERS, **settings):
    return json.dumps({"rootfs": {"diff_ids": layers}, "config": SETTINGS | settings}).encode()


def test_a_state_can_rely_on_the_definition():
    recorded = "sha256:3fc62bfdf8919a649d059799c8244ed3bb7d04401b6e082b4d4d2646cefc7af6"
    assert digests.of_config(config()) == recorded


def test_what_only_some_dockers_show_does_not_count():
    shown = {"Hostname": "", "Image": "sha256:cc", "Labels": None, "User": "", "Volumes": None}
    inspected = {"Id": "sha256:dd", "RootFS": {"Layers": LAYERS}, "Config": SETTINGS | shown}
    assert digests.of_inspected(inspected) == digests.of_config(config())


@pytest.mark.parametrize(
    "other",
    [
        config(LAYERS[::-1]),
        config(Env=["PATH=/bin", "LD_PRELOAD=/x.so"]),
        config(Entrypoint=["/x"]),
        config(entrypoint=["/x"]),
        config(Healthcheck={"Test": ["CMD", "/x"]}),
        config(Volumes={"/etc": {}}),
        config(Labels={"io.lbforge.temporary": "true"}),
        config(User="1"),
    ],
)
def test_all_that_a_container_inherits_counts(other):
    assert digests.of_config(other) != digests.of_config(config())


@pytest.mark.parametrize("name", [b"config", b"Config", b"RootFS"])
def test_a_config_that_docker_would_merge_has_no_digest(name):
    with pytest.raises(ValueError, match="twice"):
        digests.of_config(b'{"%s": {"Entrypoint": ["/x"]}, %s' % (name, config()[1:]))
