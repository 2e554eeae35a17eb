"""A cluster's whole life, from the file that `init` writes."""

import yaml

from tests.lab.delivery import one_copy, uplink_bytes
from tests.lab.harness import LBFORGE, NEW, OLD, started_lab
from tests.lab.observers import api_client, http_client, observing
from tests.lab.workloads import deployed, disruption_budget, service, web_deployment


def fill_in(lab, images):
    """The hosts and the mirror, and of the rest only what the lab has no other of."""
    with lab.edited() as document:
        for node, host in zip(document["nodes"], lab.info["hosts"], strict=True):
            node |= {"address": host["address"], "user": lab.info["user"]}
        document["ssh_key_path"] = lab.info["ssh_key_path"]
        document["images"] = images
        document["kubernetes_version"] = OLD


def reported(lab, field):
    return {node["status"]["nodeInfo"][field] for node in lab.nodes().values()}


def test_from_init_to_remove_with_no_warning_and_no_failed_request(tmp_path):
    versions = (f"--kubernetes-version={version}" for version in (OLD, NEW))
    with started_lab(tmp_path, "--docker-28=cp2", "--docker-28=w2", *versions) as lab:

        def quietly(*arguments):
            """On the workstation, which needs no bastion."""
            done = lab.lab("exec", "--", *LBFORGE, *arguments, f"--config={lab.config}")
            assert "warning" not in done.stderr.lower(), done.stderr

        images = yaml.safe_load(lab.config.read_text())["images"]
        assert images.pop("source") == "upstream"
        lab.config.unlink()
        quietly("init")
        quietly("validate")
        fill_in(lab, images)
        assert {lab.sh(host, "docker images --quiet") for host in lab.addresses} == {""}
        quietly("up")
        assert 0.9 < uplink_bytes(lab) / one_copy(lab) < 1.3, "the hosts pass the images on"
        assert {v[:14] for v in reported(lab, "containerRuntimeVersion")} == {"containerd://2"}

        lab.set("kubernetes_version", NEW)
        workload = web_deployment(lab, "web", 2), service("web", 30081), disruption_budget("web", 1)
        with (
            deployed(lab, *workload),
            observing(lab, "w1", api_client(lab)) as api,
            observing(lab, None, http_client(lab.addresses["cp1"], 30081)) as web,
        ):
            quietly("upgrade")
        api.assert_no_failures()
        web.assert_no_failures()
        assert reported(lab, "kubeletVersion") == {NEW}

        quietly("remove", "--force")
        for host in lab.addresses:
            assert lab.containers(host) == {}
            assert "/opt/lbforge" not in lab.sh(host, "ps axww")
