"""Rotations on three hosts under load, and the rescue of a cluster whose certificates expired."""

import base64
import ssl
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from lbforge.lab.layout import ENDPOINT_ADDRESS
from tests.lab.balancing.clients import within
from tests.lab.harness import eventually, is_ready, started_lab
from tests.lab.keys import keys_in_etcd, reads_back, served_certificate, write_secret
from tests.lab.observers import api_client, http_client, observing
from tests.lab.workloads import deployed, pod

pytestmark = pytest.mark.long
HOSTS = ("cp1", "cp2", "cp3")


def pod_client(lab):
    """As a pod is: it reads the authority once, and its token anew."""
    cluster = yaml.safe_load(lab.kubeconfig.read_text())["clusters"][0]["cluster"]
    authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
    tls, running = ssl.create_default_context(cadata=authority), lab.get("pod/client")
    volumes = Path(f"/proc/{lab.pid(running['spec']['nodeName'])}/root/var/lib/kubelet/pods")
    (token,) = volumes.glob(f"{running['metadata']['uid']}/volumes/*~projected/*/token")

    def request():
        headers = {"Authorization": f"Bearer {token.read_text()}"}
        return http_client(ENDPOINT_ADDRESS, 6443, "/api", tls, headers)()

    return request


class TestOnThreeHosts:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, tmp_path_factory):
        with started_lab(tmp_path_factory.mktemp("rotation"), "--workers=0") as lab:
            lab.lbforge("up")
            write_secret(lab, "before")
            with deployed(lab, pod(lab, "client")):
                yield lab

    def test_new_certificates_fail_no_request(self, lab):
        before = [served_certificate(lab, host, 10250) for host in HOSTS]
        with lab.config_restored(), observing(lab, None, pod_client(lab)) as client:
            lab.set("certificates.lifetime", "90d")
            lab.lbforge("cert", "rotate")
        client.assert_no_failures()
        for host, old in zip(HOSTS, before, strict=True):
            new = served_certificate(lab, host, 10250)
            assert new.public_key() != old.public_key()
            assert (new.not_valid_after_utc - datetime.now(UTC)).days == 89

    def test_new_authorities_after_a_kill_keep_old_pods_working(self, lab):
        old_admin, old = api_client(lab, ENDPOINT_ADDRESS, 6443), served_certificate(lab, "cp1")
        with observing(lab, None, pod_client(lab)) as client:
            with lab.background("cert", "rotate", "--rotate-ca") as command:
                command.wait_for("certificates from the new authorities")
                command.output = ""
                command.wait_for("kube-apiserver ready")
            # As in a pipeline, whose next job starts with nothing.
            lab.state.unlink()
            assert "unfinished" in lab.lbforge("cert", "list", "--recover-state").stderr
            lab.lbforge("cert", "rotate", "--rotate-ca")
        client.assert_no_failures()
        assert {served_certificate(lab, host).issuer for host in HOSTS}.isdisjoint({old.issuer})
        with pytest.raises((AssertionError, ssl.SSLError)):
            within(lab, None, old_admin)
        assert reads_back(lab, "before")
        lab.assert_settled()

    def test_a_new_encryption_key_after_a_kill(self, lab):
        (old,) = keys_in_etcd(lab, "cp1")
        read = api_client(lab, ENDPOINT_ADDRESS, 6443)
        with observing(
            lab, None, lambda: read("/api/v1/namespaces/default/secrets/before")
        ) as client:
            lab.kill_at("Rewriting", "encrypt", "rotate-key")
            lab.lbforge("encrypt", "rotate-key")
        client.assert_no_failures()
        (key,) = keys_in_etcd(lab, "cp1")
        assert key != old
        assert reads_back(lab, "before")


def test_expired_certificates_are_replaced_over_ssh_alone(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--workers=1") as lab:
        lab.set("certificates.lifetime", "2m")
        lab.lbforge("up")
        write_secret(lab, "before")
        end = served_certificate(lab, "cp1").not_valid_after_utc
        eventually(lambda: datetime.now(UTC) > end, 130)
        lab.sh("cp1", "docker restart --time=1 etcd kube-apiserver")
        assert "run `lbforge cert rotate`" in lab.lbforge("up", status=3).stderr

        lab.set("certificates.lifetime", "365d")
        lab.lbforge("cert", "rotate")
        assert reads_back(lab, "before")
        assert all(map(is_ready, lab.nodes().values()))
        with deployed(lab, pod(lab, "after", node="w1")):
            assert lab.kubectl("exec", "after", "--", "hostname") == "after"
        lab.assert_settled()
