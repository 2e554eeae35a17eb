import copy
import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from lbforge.agent.settings.main import load_settings
from lbforge.agent_api.version import SETTINGS_VERSION
from lbforge.errors import InputError
from lbforge.services import backup
from tests.unit.agent.settings import planned_settings
from tests.unit.plan.clusters import make_cluster, processes

# With every block that is optional.
FULL = planned_settings(
    "cp1",
    control_plane_endpoint={"host": "192.0.2.200"},
    load_balancer={"pools": [{"name": "main", "addresses": ["192.0.2.32/28"]}]},
    ingress={"provider": "traefik"},
    services={
        "kube-controller": {"cluster_cidr": "10.42.0.0/16,fd00:42::/56"},
        "kube-api": {"service_cluster_ip_range": "10.43.0.0/16,fd00:43::/112"},
    },
)
WITH_ANY_KEYS = ("selector", "node_selector", "reserved")


def walk(value, path=()):
    yield path, value
    if isinstance(value, dict) and not set(path[-1:]) & set(WITH_ANY_KEYS):
        for key in value:
            yield from walk(value[key], (*path, key))
    elif isinstance(value, list) and value:
        yield from walk(value[0], (*path, 0))


def load(directory, settings):
    (directory / "agent.json").write_text(json.dumps(settings))
    return load_settings(directory / "agent.json")


def shape():
    """The snapshots are taken with the same image, so their schedule has the same version."""
    s3 = {"bucket_name": "b", "access_key": "a", "secret_key": "s"}
    etcd = {"backup_config": {"s3backupconfig": s3, "encrypt_to": "none"}}
    taker = processes(make_cluster(services={"etcd": etcd}))[backup.NAME]
    files = {"agent": FULL, "schedule": json.loads(taker.live_files[backup.SCHEDULE_FILE].content)}
    return sorted(f"{'.'.join(map(str, p))}: {type(v).__name__}" for p, v in walk(files) if p)


def test_the_shape_of_a_version_never_changes():
    recorded = Path(__file__).with_name(f"settings-{SETTINGS_VERSION}.txt").read_text()
    assert shape() == recorded.splitlines(), "raise SETTINGS_VERSION, and record the new shape"


def test_the_agent_reads_what_is_planned(tmp_path):
    assert load(tmp_path, FULL).addresses.planner.pools[0].name == "main"
    assert load(tmp_path, planned_settings(network={"plugin": "none"})).network is None


@pytest.mark.parametrize(
    "path",
    [p for p, v in walk(FULL) if isinstance(v, dict) and not set(p[-1:]) & set(WITH_ANY_KEYS)],
)
def test_an_unknown_or_a_missing_key_is_refused_at_any_depth(tmp_path, path):
    settings = copy.deepcopy(FULL)
    block = reduce(getitem, path, settings)
    block["novelty"] = True
    with pytest.raises(InputError, match="does not know the key 'novelty'"):
        load(tmp_path, settings)
    del block["novelty"]
    key, _ = block.popitem()
    with pytest.raises(InputError, match=f"'{key}' is missing"):
        load(tmp_path, settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": FULL["network"] | {"backend": "pigeon"}}, "'pigeon', not 'vxlan' or"),
        ({"node_ip": "fd00::1"}, "needs an IPv4 node_ip"),
        ({"version": SETTINGS_VERSION + 1}, f"this agent reads {SETTINGS_VERSION}"),
    ],
)
def test_bad_values_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, FULL | changes)
