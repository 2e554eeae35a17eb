"""A process as Docker sees it: the body of a create request, and the files behind its mounts."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from lbforge.services.cluster import Cluster, Member
from lbforge.services.process import FILES, LIVE_FILES, File, Process

CLUSTER_LABEL = "io.lbforge.cluster"
HASH_LABEL = "io.lbforge.hash"
VERSION_LABEL = "io.lbforge.version"
FILES_LABEL = "io.lbforge.files"
ENVIRONMENT_LABEL = "io.lbforge.environment"
# Below every pod's, of which the lowest is -997. At -1000 a process that leaks would hang the host.
OOM_SCORE_ADJ = -999


def previous_name(name: str) -> str:
    """The name of a replaced container, for as long as it is kept to go back to."""
    return f"{name}-previous"


def files_directory(process: Process) -> str:
    """Named for its content, so that new files never overwrite those of the old container."""
    content = {name: (file.content, file.mode) for name, file in process.files.items()}
    return f"{process.name}/{_digest(content)[:12]}"


def live_directory(process: Process) -> str:
    return f"{process.name}/live"


def host_files(process: Process) -> dict[str, File]:
    """By path below the host's files directory."""
    directory = files_directory(process)
    return {f"{directory}/{name}": file for name, file in process.files.items()} | {
        f"{live_directory(process)}/{name}": file for name, file in process.live_files.items()
    }


def seed_files(process: Process) -> dict[str, File]:
    return {f"{live_directory(process)}/{name}": file for name, file in process.seed_files.items()}


def lasting_arguments(process: Process, command: Iterable[str]) -> list[str]:
    ignored = tuple(f"--{flag}=" for flag in process.startup_flags)
    return [argument for argument in command if not argument.startswith(ignored)]


def container_body(cluster: Cluster, member: Member, process: Process) -> dict[str, Any]:
    directory = files_directory(process)
    binds = [f"{cluster.paths.files}/{directory}:{FILES}:ro", *process.binds]
    if process.live_files or process.seed_files:
        binds.append(f"{cluster.paths.files}/{live_directory(process)}:{LIVE_FILES}:ro")
    environment = dict(entry.partition("=")[::2] for entry in process.environment)
    # Docker 29 would otherwise allow 1024.
    open_files = member.traits.open_files
    host_config: dict[str, Any] = {
        "NetworkMode": "host",
        "Binds": binds,
        "Privileged": process.privileged,
        # Not "always": that would also bring back a replaced container after a reboot.
        "RestartPolicy": {"Name": "unless-stopped", "MaximumRetryCount": 0},
        "LogConfig": {"Type": "json-file", "Config": {"max-size": "20m", "max-file": "3"}},
        "Ulimits": [{"Name": "nofile", "Soft": open_files, "Hard": open_files}],
        "SecurityOpt": ["label=disable"],
        # Docker's defaults, stated so that a limit set with `docker update` shows as drift.
        "Memory": 0,
        "NanoCpus": 0,
        "CpuQuota": 0,
        "CpusetCpus": "",
    }
    if member.traits.may_raise_limits:  # Elsewhere the container would not start.
        host_config["OomScoreAdj"] = OOM_SCORE_ADJ
    if process.capabilities is not None:
        # With the prefix, as newer engines report them.
        host_config["CapAdd"] = [f"CAP_{name}" for name in process.capabilities]
        host_config["CapDrop"] = ["ALL"]
    if process.in_host_namespaces:
        host_config |= {"PidMode": "host", "CgroupnsMode": "host"}
    body: dict[str, Any] = {
        "Image": process.image,
        "Entrypoint": list(process.command[:1]),
        "Cmd": list(process.command[1:]),
        "Env": [f"{name}={value}" for name, value in environment.items()],
        "StopSignal": process.stop_signal,
        "StopTimeout": process.stop_seconds,
        "HostConfig": host_config,
    }
    if process.user:
        body["User"] = process.user
    body["Labels"] = {
        CLUSTER_LABEL: cluster.cluster_id,
        HASH_LABEL: _digest(body | {"Cmd": lasting_arguments(process, body["Cmd"])}),
        VERSION_LABEL: process.version,
        FILES_LABEL: directory,
        ENVIRONMENT_LABEL: ",".join(environment),
    }
    return body


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
