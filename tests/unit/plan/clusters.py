"""Clusters to plan for, and hosts as they would look once they run their plan."""

import json
from copy import deepcopy
from pathlib import Path

from lbforge.cluster.desired.endpoint import known_endpoint, planned_endpoint
from lbforge.config.loader import parse_config
from lbforge.images.catalog import image_set
from lbforge.plan.container import container_body, host_files, seed_files
from lbforge.plan.diff import Deployed
from lbforge.plan.hosts import plan_hosts
from lbforge.plan.versions import choose_versions
from lbforge.services.cluster import Cluster, Member, Traits
from lbforge.state.store import load_state

FORMAT_1 = Path(__file__).parents[1] / "state" / "format-1.json"
STATE = load_state(FORMAT_1)
CONTROL = ["etcd", "controlplane"]


def roles(control_planes=3, workers=2):
    return {f"cp{n}": CONTROL for n in range(1, control_planes + 1)} | {
        f"w{n}": ["worker"] for n in range(1, workers + 1)
    }


def config_text(hosts=None, **settings):
    """`hosts` maps each name to its roles, or to the node's other keys."""
    nodes = [
        {"address": f"192.0.2.{number}", "hostname_override": name, "user": "ops"}
        | (node if isinstance(node, dict) else {"role": list(node)})
        for number, (name, node) in enumerate((hosts or roles()).items(), 1)
    ]
    return json.dumps({"nodes": nodes, **settings}, indent=1)


def make_config(hosts=None, path=Path("cluster.yml"), **settings):
    return parse_config(config_text(hosts, **settings), path)


def make_cluster(hosts=None, traits=None, **settings):
    config = make_config(hosts, **settings)
    versions = choose_versions(config, None, refresh=False)
    members = tuple(Member(node, node.address, traits or Traits()) for node in config.nodes)
    images = image_set(versions, config.images, config.ingress.add_ons)
    endpoint = planned_endpoint(known_endpoint(config, None))
    return Cluster(config, STATE.cluster_id, STATE.keyring, versions, images, members, endpoint)


def with_every_component():
    """Its host cp1 runs them all."""
    return make_cluster(
        control_plane_endpoint={"provider": "vrrp", "host": "192.0.2.100"},
        load_balancer={"pools": [{"name": "main", "addresses": ["192.0.2.128/28"]}]},
    )


def processes(cluster, host="cp1"):
    return plan_hosts(cluster)[host].processes


def flags(process):
    pairs = (argument[2:].partition("=") for argument in process.command if argument[:2] == "--")
    return {name: value for name, _, value in pairs}


def inspected(name, body, status="running"):
    """What Docker answers to an inspect, with the additions that an image and a daemon make."""
    config = deepcopy(body)
    host_config = config.pop("HostConfig")
    config["Env"].append("FROM_THE_IMAGE=1")
    host_config["LogConfig"]["Config"]["compress"] = "true"
    host_config["Ulimits"].append({"Name": "memlock", "Soft": -1, "Hard": -1})
    return {
        "Id": f"id-of-{name}",
        "Name": f"/{name}",
        "Image": config["Image"],
        "Config": config,
        "HostConfig": host_config,
        "RestartCount": 0,
        "State": {"Status": status, "Paused": False, "StartedAt": "2026-01-01T00:00:00.5Z"},
    }


def as_deployed(cluster):
    observed = {}
    for name, plan in plan_hosts(cluster).items():
        containers, files = {}, {}
        for process in plan.processes.values():
            body = container_body(cluster, plan.member, process)
            containers[process.name] = inspected(process.name, body)
            planned = host_files(process) | seed_files(process)
            files |= {path: (f.content.encode(), f.mode) for path, f in planned.items()}
        observed[name] = Deployed(containers, files)
    return observed
