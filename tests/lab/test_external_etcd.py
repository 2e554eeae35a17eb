"""One host, an etcd on the workstation that has users, and certificates from the user's own CA."""

import platform
import signal
import tarfile
from pathlib import Path

import pytest

from lbforge.cluster.desired.state import choose_software
from lbforge.cluster.images.deliver import ARCHITECTURES
from lbforge.config.loader import load_config
from lbforge.images import store
from tests.authority import Authority
from tests.lab.harness import LBFORGE, NEW, OLD, Background, eventually, replaced
from tests.lab.keys import reads_back, served_certificate, write_secret
from tests.lab.stock import stocked_lab

PORTS = (12379, 22379)


class ExternalEtcd:
    def __init__(self, lab, directory):
        self.lab, self.directory, self.process = lab, directory, None
        self.ca, address = Authority(directory, "etcd-ca"), lab.info["workstation_address"]
        self.urls = [f"https://{address}:{port}" for port in PORTS]
        self.server = self.ca.issue("server", f"subjectAltName=IP:{address}")
        self.root, self.client = self.ca.issue("root"), self.ca.issue("kubernetes")
        image = choose_software(load_config(lab.config), None, refresh=False).images["etcd"]
        for layer in store.find(image, ARCHITECTURES[platform.machine()]).layers[1:]:
            with tarfile.open(layer) as archive:
                for member in (m for m in archive if m.name.startswith("usr/local/bin/etcd")):
                    program = directory / Path(member.name).name
                    program.write_bytes(archive.extractfile(member).read())
                    program.chmod(0o755)

    def start(self, *flags):
        urls = ",".join(self.urls)
        self.process = Background(
            [
                *(*LBFORGE, "lab", "exec", f"--dir={self.lab.directory}", "--"),
                *(self.directory / "etcd", f"--data-dir={self.directory}/data", *flags),
                *(f"--listen-client-urls={urls}", f"--advertise-client-urls={urls}"),
                *(f"--cert-file={self.server[0]}", f"--key-file={self.server[1]}"),
                *("--client-cert-auth", f"--trusted-ca-file={self.ca.certificate}"),
            ]
        )
        self.process.wait_for("serving client traffic", 60)

    def stop(self):
        self.process.finish(signal.SIGKILL)

    def ctl(self, *commands):
        etcdctl = (
            f"{self.directory}/etcdctl --endpoints={self.urls[0]} --cacert={self.ca.certificate} "
            f"--cert={self.root[0]} --key={self.root[1]}"
        )
        return self.lab.sh(None, "\n".join(f"{etcdctl} {command}" for command in commands))


@pytest.fixture(scope="class")
def lab(tmp_path_factory):
    """A test outside a class gets one of its own."""
    versions = [f"--kubernetes-version={version}" for version in (OLD, NEW)]
    shape = ("--control-planes=1", "--workers=0", *versions)
    with stocked_lab(tmp_path_factory.mktemp("external"), *shape) as lab:
        yield lab


@pytest.fixture(scope="class")
def etcd(lab, tmp_path_factory):
    etcd = ExternalEtcd(lab, tmp_path_factory.mktemp("etcd"))
    etcd.start("--enable-grpc-gateway=false")
    etcd.ctl(
        "put /clusters/taken/secrets/default/theirs unreadable",
        *("user add root --no-password", "user grant-role root root"),
        *("user add kubernetes --no-password", "role add kubernetes"),
        "role grant-permission kubernetes --prefix readwrite /clusters/",
        "role grant-permission kubernetes readwrite compact_rev_key",
        *("user grant-role kubernetes kubernetes", "auth enable"),
    )
    with lab.edited() as file:
        file["nodes"][0]["role"].remove("etcd")
        file["services"]["etcd"] = {
            "external_urls": etcd.urls[:1],
            "ca_cert": etcd.ca.bundle,
            "cert": etcd.client[0].read_text(),
            "key": etcd.client[1].read_text(),
            "path": "/clusters/lab",
        }
    yield etcd
    etcd.stop()


@pytest.fixture(scope="class")
def authority(lab, etcd, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ca")
    root = Authority(directory, "root", kind=["rsa:2048"])
    issuer, certificates = Authority(directory, "issuer", root), lab.directory / "cluster_certs"
    issuer.sign(certificates, [r["name"] for r in lab.json("cert", "generate-csr")["requests"]])
    (certificates / "kube-ca.pem").write_text(issuer.bundle)
    return issuer


@pytest.fixture(scope="class")
def cluster(lab, etcd, authority):
    lab.lbforge("up", "--custom-certs")
    write_secret(lab, "kept")


def refusal(lab, *command, **settings):
    with lab.config_restored():
        for key, value in settings.items():
            lab.set(f"services.etcd.{key}", value)
        return lab.lbforge(*command, status=3).stderr


@pytest.mark.spends_lab
def test_up_is_refused_without_an_answer_and_over_anothers_data(lab, etcd, authority):
    closed = etcd.urls[0].replace("12379", "12380")
    certificate, key = (path.read_text() for path in authority.issue("stranger"))
    urls = [etcd.urls[0], closed]
    said = refusal(lab, "plan", "--custom-certs", external_urls=urls, cert=certificate, key=key)
    assert f"cp1: etcd at {etcd.urls[0]} refuses services.etcd.cert" in said
    assert "connection refused" in said
    assert "not read its Secrets" in refusal(lab, "up", "--custom-certs", path="/clusters/taken")
    assert lab.containers("cp1") == {}


class TestCluster:
    def test_the_cluster_runs_on_that_etcd_with_those_certificates(
        self, lab, etcd, authority, cluster
    ):
        assert not lab.containers("cp1").keys() & {"etcd", "lbforge-backup"}
        assert "k8s:enc:" in etcd.ctl("get /clusters/lab/secrets/default/kept | grep -ao k8s:enc:")
        assert served_certificate(lab, "cp1").issuer.rfc4514_string() == "CN=issuer"
        # Through the API server to the kubelet, each with a certificate of the user's.
        assert lab.kubectl("get", "--raw=/api/v1/nodes/cp1/proxy/healthz") == "ok"
        assert authority.key.read_text().splitlines()[1] not in lab.state.read_text()

        assert not lab.json("up")["changed"]
        report = lab.json("status")
        assert [(m["name"], m["healthy"]) for m in report["etcd"]["members"]] == [
            (etcd.urls[0], True)
        ]
        assert "etcd is external" in refusal(lab, "etcd", "snapshot-save")

    @pytest.mark.long
    def test_each_fault_of_an_endpoint_is_named(self, lab, etcd, authority, cluster):
        assert "ca_cert (cluster.yml:" in refusal(lab, "plan", ca_cert=authority.bundle)
        registry, sshd = lab.info["registry"], f"{lab.addresses['cp1']}:22"
        said = refusal(lab, "plan", external_urls=["etcd.invalid", sshd, registry])
        assert "lookup etcd.invalid" in said or "etcd.invalid:2379 does not answer" in said
        assert f"{sshd} does not speak TLS" in said
        etcd.stop()
        assert "connection refused" in lab.lbforge("status", status=1).stdout
        etcd.start(f"--listen-client-http-urls={etcd.urls[0].replace('12379', '12381')}")
        eventually(lab.healthy)

    @pytest.mark.long
    def test_new_urls_and_credentials_are_a_rollout_of_the_api_server(self, lab, etcd, cluster):
        before, (certificate, key) = lab.all_containers(), etcd.ca.issue("kubernetes")
        with lab.reverted():
            lab.set("services.etcd.external_urls", etcd.urls[1:])
            lab.set("services.etcd.cert", certificate.read_text())
            lab.set("services.etcd.key", key.read_text())
            assert "no snapshot is taken" in lab.lbforge("up").stderr
            changed = {name for _, name in replaced(before, lab.all_containers())}
            assert changed == {"kube-apiserver", "lbforge-agent"}
            assert reads_back(lab, "kept")

    @pytest.mark.spends_lab
    @pytest.mark.long
    def test_an_upgrade_needs_no_flag(self, lab, cluster):
        lab.set("kubernetes_version", NEW)
        assert lab.json("upgrade", "--no-drain")["version"] == NEW
        assert reads_back(lab, "kept")
        lab.assert_settled()

    @pytest.mark.spends_lab
    @pytest.mark.long
    def test_the_cluster_moves_to_an_authority_whose_key_it_has(
        self, lab, authority, cluster, tmp_path
    ):
        new, keyed = Authority(tmp_path, "keyed", kind=["rsa:2048"]), tmp_path / "certs"
        keyed.mkdir()
        (lab.directory / "cluster_certs" / "kube-ca.pem").write_text(authority.bundle + new.bundle)
        lab.lbforge("up", "--custom-certs")
        (keyed / "kube-ca-key.pem").write_text(new.key.read_text())
        for bundle in (authority.bundle + new.bundle, new.bundle):
            (keyed / "kube-ca.pem").write_text(bundle)
            lab.lbforge("up", "--custom-certs", f"--cert-dir={keyed}")
        assert served_certificate(lab, "cp1").issuer.rfc4514_string() == "CN=keyed"
        assert reads_back(lab, "kept")
        lab.assert_settled()

    @pytest.mark.spends_lab
    def test_remove_leaves_the_data(self, lab, etcd, cluster):
        assert "stays in the external etcd" in lab.lbforge("remove", "--force").stderr
        assert etcd.ctl("get --keys-only /clusters/lab/secrets/default/kept")
