"""The cluster.yml that describes a lab to the other commands."""

import yaml

from lbforge.config.model import Images
from lbforge.lab.layout import ENDPOINT_ADDRESS, USER
from lbforge.lab.record import Lab

HEADER = "# Written by `lbforge lab up`. Edit it freely; `lbforge lab down` deletes it.\n"


def cluster_file(lab: Lab, kubernetes_version: str, images: Images) -> str:
    document = {
        "cluster_name": "lab",
        "kubernetes_version": kubernetes_version,
        "ssh_key_path": str(lab.ssh_key),
        "bastion_host": {
            "address": "127.0.0.1",
            "port": lab.bastion_port,
            "user": USER,
            "ssh_key_path": str(lab.ssh_key),
        },
        "control_plane_endpoint": {"provider": "vrrp", "host": ENDPOINT_ADDRESS},
        "images": {"source": images.source, **images.model_dump(exclude_defaults=True)},
        # The size of the conntrack table can be set only from the real machine's own namespace.
        "services": {"kubeproxy": {"extra_args": {"conntrack-max-per-core": "0"}}},
        "nodes": [
            {
                "address": host.address,
                "port": 22,  # or that of a `Host *` in the user's SSH config would apply
                "hostname_override": host.name,
                "user": USER,
                "role": list(host.roles),
            }
            for host in lab.hosts
        ],
    }
    return HEADER + yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
