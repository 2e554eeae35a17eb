"""Hosts that differ: Debian 12 beside Debian 13, and Docker's socket in another place."""

from tests.lab.harness import is_ready


def test_a_debian_12_host_with_docker_20_10_is_a_node(lab):
    assert lab.sh("w1", "docker version --format '{{.Server.APIVersion}}'") == "1.41"
    node = lab.nodes()["w1"]
    assert "bookworm" in node["status"]["nodeInfo"]["osImage"]
    assert is_ready(node)


def test_docker_is_reached_through_docker_socket(lab):
    lab.sh("w1", "mv /run/docker.sock /run/elsewhere.sock")
    try:
        with lab.config_restored():
            assert lab.json("plan")["unreachable"] == ["w1"]
            with lab.edited() as cluster:
                cluster["nodes"][1]["docker_socket"] = "/run/elsewhere.sock"
            plan = lab.json("plan")
            assert plan["unreachable"] == []
            assert [change for change in plan["changes"] if "process" in change] == []
    finally:
        lab.sh("w1", "mv /run/elsewhere.sock /run/docker.sock")
