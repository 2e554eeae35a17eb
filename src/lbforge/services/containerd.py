"""The containerd that runs the pods. It shares nothing with the one under Docker."""

import json

from lbforge.config.paths import CNI_CONFIG, CNI_PLUGINS, PROGRAMS, RUNTIME
from lbforge.services.cluster import Cluster, Member
from lbforge.services.on_host import files_directory, on_host, payload_of
from lbforge.services.process import File, Probe, Process

NAME = "lbforge-containerd"
SOCKET = f"{RUNTIME}/containerd/containerd.sock"
PAUSE_IMAGE = "localhost/lbforge/pause:1"
METRICS_PORT = 6447
# Not as Binds, with which Docker would put a directory in the place of a missing socket.
CLIENT_MOUNTS = tuple({"Type": "bind", "Source": p, "Target": p} for p in (PROGRAMS, SOCKET))


def process(cluster: Cluster, member: Member) -> Process:
    return on_host(
        Process(
            name=NAME,
            image=cluster.images["runtime"],
            version=cluster.versions.containerd,
            command=("containerd", f"--config={files_directory('containerd')}/config.toml"),
            probe=Probe(METRICS_PORT, "/v1/metrics"),
            ports=(METRICS_PORT,),
            setting="images",
            files={"config.toml": File(_configuration(cluster, member))},
            binds=(f"{CNI_PLUGINS}:{CNI_PLUGINS}",),
        )
    )


def images_command(cluster: Cluster) -> list[str]:
    """`ctr images` for the pods' images, in a container that has CLIENT_MOUNTS."""
    ctr = f"{PROGRAMS}/{payload_of(cluster.images['runtime'])}/bin/ctr"
    return [ctr, f"--address={SOCKET}", "--namespace=k8s.io", "images"]


def _configuration(cluster: Cluster, member: Member) -> str:
    # Version 2 is the one that both containerd 1.7 and 2.x read. JSON values are valid TOML.
    return f"""\
version = 2
root = {json.dumps(cluster.paths.containerd, ensure_ascii=False)}
state = "{RUNTIME}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "{SOCKET}"

[metrics]
address = "127.0.0.1:{METRICS_PORT}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = {json.dumps(not member.traits.may_raise_limits)}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CNI_PLUGINS}"
conf_dir = "{CNI_CONFIG}"

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
Root = "{RUNTIME}/runc"
ShimCgroup = "/lbforge-shims"
SystemdCgroup = {json.dumps(member.traits.cgroup_driver == "systemd")}
"""
