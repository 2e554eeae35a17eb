import shutil
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from lbforge.cli.reports.certificates import certificates_report
from lbforge.cluster.certificates.directory import CertDirectory
from lbforge.commands.converge import converge
from lbforge.commands.recover import recover_state
from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.commands.signing_requests import generate_requests
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.pki import keyring
from lbforge.pki.pem import certificates_in
from lbforge.plan.expiry import keyring_warnings
from lbforge.state.store import state_text
from tests.authority import Authority, openssl
from tests.unit.commands.test_access import revoke
from tests.unit.commands.test_keys import kill_at
from tests.unit.commands.test_restore import restore  # noqa: F401
from tests.unit.commands.world import Killed
from tests.unit.plan.clusters import CONTROL, flags, roles

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="it is the user's CA here")

SERVER = "kube-apiserver-192-0-2-1"


@pytest.fixture(scope="module")
def cas(tmp_path_factory):
    keys = tmp_path_factory.mktemp("ca")
    root = Authority(keys, "root", kind=["rsa:2048"])
    issuer, sibling = (Authority(keys, name, root) for name in ("issuer", "sibling"))
    return SimpleNamespace(root=root, issuer=issuer, sibling=sibling, keys=keys)


class Site:
    def __init__(self, world, authority):
        self.world, self.authority = world, authority
        self.path = world.path.with_name("cluster_certs")

    def request(self):
        return generate_requests(
            self.world.config, self.world, self.world, CertDirectory(self.path)
        )

    def sign(self, *, again=False):
        names = [request.name for request in self.request() if again or not request.signed]
        self.authority.sign(self.path, names)
        return names

    def write(self, name, text):
        (self.path / f"{name}.pem").write_text(text)

    def read(self, name):
        return (self.path / f"{name}.pem").read_text()

    def up(self, **options):
        self.world.warnings = []
        request = Request(
            "up", self.world, check_ports=False, certificates=CertDirectory(self.path), **options
        )
        return converge(self.world.config, request, self.world)

    def killed_up(self):
        kill_at(self.world, ("cp1", "create", "kube-apiserver"))
        with pytest.raises(Killed):
            self.up()
        self.world.hook = lambda *_: None
        for machine in self.world.machines.values():
            machine.by_name.pop("lbforge-lock", None)

    def rotate(self, kind):
        return rotate(self.world.config, Request("cert rotate", self.world), self.world, kind)

    def file(self, process, name, host="cp1"):
        machine = self.world.machines[host]
        directory = machine.by_name[process]["Config"]["Labels"]["io.lbforge.files"]
        return machine.files[f"{directory}/{name}"][0].decode()

    def flags(self, process):
        command = self.world.machines["cp1"].by_name[process]["Config"]["Cmd"]
        return flags(SimpleNamespace(command=command))


@pytest.fixture
def site(bare, cas):
    site = Site(bare(roles(1, 1)), cas.issuer)
    site.sign()
    site.write("kube-ca", cas.issuer.bundle)
    return site


def after(days, time_machine):
    later = keyring.now() + timedelta(days)
    time_machine.move_to(later)
    return later


def test_the_requests_have_rkes_names_and_only_what_is_missing_is_written(site):
    assert [request.name for request in site.request()] == [
        *("kube-admin", SERVER, "kube-apiserver-etcd-client", "kube-apiserver-kubelet-client"),
        *("kube-apiserver-proxy-client", "kube-controller-manager"),
        *("kube-controller-manager-192-0-2-1", "kube-etcd-192-0-2-1", "kube-kubelet-192-0-2-1"),
        *("kube-kubelet-192-0-2-2", "kube-node-192-0-2-1", "kube-node-192-0-2-2", "kube-proxy"),
        *("kube-scheduler", "kube-scheduler-192-0-2-1", "lbforge-admin", "lbforge-agent-192-0-2-1"),
        *("lbforge-agent-192-0-2-2", "lbforge-backup-etcd-client", "lbforge-etcd-client"),
        "lbforge-health-check",
    ]
    assert not any(request.written for request in site.request())
    assert (site.path / "kube-admin-key.pem").stat().st_mode & 0o777 == 0o600
    site.authority.sign(site.path, ["kube-admin"], "-days", 20)
    assert site.sign() == ["kube-admin"]
    key = site.read(f"{SERVER}-key")
    site.world.settings["authentication"] = {"sans": ["api.example.com"]}
    assert [name for r in site.request() for name in r.written] == [f"{SERVER}-csr.pem"]
    site.write("kube-proxy-key", "damaged")
    with pytest.raises(InputError, match=r"kube-proxy-key\.pem: expected a private key"):
        site.request()
    assert (site.read(f"{SERVER}-key"), site.read("kube-proxy-key")) == (key, "damaged")


def test_the_cluster_gets_them_and_keeps_them_without_the_flag(site, cas):
    world = site.world
    with pytest.raises(RefusedError, match="pass --custom-certs"):
        world.run()
    shutil.copy(cas.issuer.key, site.path / "kube-ca-key.pem")
    site.up()
    assert any("etcd shares" in warning for warning in world.warnings)
    assert site.file("kube-apiserver", "server.crt") == site.read(SERVER)
    assert site.file("kube-apiserver", "ca.crt") == cas.issuer.certificate.read_text()
    assert site.file("lbforge-haproxy", "ca.crt", "w1") == cas.issuer.bundle
    assert "cluster-signing-key-file" not in site.flags("kube-controller-manager")
    assert cas.issuer.key.read_text().splitlines()[1] not in state_text(world.state)
    assert not site.up().changes

    shutil.rmtree(site.path)
    state = world.state
    world.path.with_suffix(".lbstate").unlink()
    assert recover_state(world.config, world, world).state == state
    assert not world.run().changes
    listed = certificates_report(world.config, state)[0]["certificates"]
    assert {entry["name"]: entry["days_left"] for entry in listed}[SERVER] in (364, 365)
    for kind in ("certificates", "authorities"):
        with pytest.raises(RefusedError, match="generate-csr"):
            site.rotate(kind)


def test_a_running_cluster_keeps_lbforges_own_authorities(running, cas):
    site = Site(running(roles(1, 0)), cas.issuer)
    site.sign()
    with pytest.raises(RefusedError, match="has lbforge's own authorities"):
        site.up()


def test_every_fault_is_named_before_anything_changes(site, cas):
    def resign(name, *options, by=cas.issuer):
        by.sign(site.path, [name], *options)

    extensions = site.path / "extensions"
    extensions.write_text(
        "[usage]\nextendedKeyUsage=serverAuth\n[ca]\nbasicConstraints=CA:TRUE\n"
        "[unknown]\n1.2.3.4=critical,ASN1:NULL\n"
    )
    resign(SERVER, "-copy_extensions", "none")
    resign("kube-admin", "-subj", "/CN=kube-admin/O=system:masters")
    resign("kube-proxy", "-extfile", extensions, "-extensions", "usage")
    resign("kube-node-192-0-2-1", "-extfile", extensions, "-extensions", "ca")
    resign("kube-node-192-0-2-2", "-extfile", extensions, "-extensions", "unknown")
    resign("kube-scheduler", by=cas.sibling)
    resign("lbforge-admin", "-days", "-1")
    site.write("lbforge-health-check-key", site.read("kube-admin-key"))
    site.write("lbforge-etcd-client", "not PEM")
    (site.path / "kube-kubelet-192-0-2-2.pem").unlink()
    with pytest.raises(InputError) as error:
        site.up()
    expected = {
        "kube-admin": "must be CN=kube-admin,O=lbforge:admins",
        SERVER: "names lack cp1, 192.0.2.1, localhost",
        "kube-kubelet-192-0-2-2": "is missing",
        "kube-node-192-0-2-1": "it is an authority",
        "kube-node-192-0-2-2": "TLS refuses it: unhandled critical extension",
        "kube-proxy": "lacks clientAuth",
        "kube-scheduler": "signed by CN=sibling",
        "lbforge-admin": "expired on",
        "lbforge-etcd-client": "expected certificates in PEM",
        "lbforge-health-check": "not the certificate of its key",
    }
    for fault, (name, text) in zip(error.value.details, expected.items(), strict=True):
        assert fault.startswith(f"{name}.pem")
        assert text in fault
    assert (site.world.ids(), site.world.state) == (set(), None)


def test_an_intermediate_goes_in_the_authoritys_file_or_in_each_certificates(site, cas):
    site.write("kube-ca", cas.issuer.certificate.read_text())
    with pytest.raises(InputError, match="does not end in a root; append CN=root"):
        site.up()
    site.write("kube-ca", cas.root.bundle)
    with pytest.raises(InputError, match="append any intermediate"):
        site.up()
    for request in site.request():
        site.write(request.name, site.read(request.name) + cas.issuer.certificate.read_text())
    site.up()
    assert len(certificates_in(site.file("kubelet", "server.crt"))) == 2


def test_a_ca_may_add_to_a_subject_and_the_user_may_bring_a_key(site, cas):
    (site.path / "kube-proxy.pem").unlink()
    openssl("genrsa", "-traditional", "-out", site.path / "kube-proxy-key.pem", 2048)
    assert site.sign() == ["kube-proxy"]
    cas.issuer.sign(site.path, ["kube-proxy"], "-subj", "/C=DE/O=Example/CN=system:kube-proxy")
    site.write("kube-etcd-ca", cas.sibling.bundle)
    cas.sibling.sign(site.path, [r.name for r in site.request() if r.authority == "etcd"])
    site.up()
    assert not any("etcd shares" in warning for warning in site.world.warnings)
    trusted = site.flags("etcd")["trusted-ca-file"].rpartition("/")[2]
    assert site.file("etcd", trusted) == cas.sibling.certificate.read_text()


def test_rkes_directory_is_told_what_it_lacks(bare, cas):
    site = Site(bare(roles(1, 0)), cas.root)
    site.path.mkdir()
    site.write("kube-ca", cas.root.bundle)
    shutil.copy(cas.root.key, site.path / "kube-ca-key.pem")
    for name in ("kube-node", "kube-apiserver", "kube-proxy"):
        for source, suffix in zip(cas.root.issue(name), ("", "-key"), strict=True):
            site.write(name + suffix, source.read_text())
    with pytest.raises(InputError, match=r"(?s)kube-node-192-0-2-1\.pem is missing.*RKE made"):
        site.up()
    site.sign()
    site.up()


def test_hosts_come_and_go_and_a_renewal_rolls_out(site):
    world = site.world
    site.up()
    before = world.ids()
    world.edit(roles(1, 2))
    with pytest.raises(RefusedError, match=r"(?s)kube-node-192-0-2-3: is new.*generate-csr"):
        world.run()
    assert site.sign() == [f"{n}-192-0-2-3" for n in ("kube-kubelet", "kube-node", "lbforge-agent")]
    (site.path / "kube-proxy.pem").unlink()
    site.up(workers_only=True)
    assert before < world.ids()

    world.edit({"cp1": CONTROL, "w2": ["worker"]})
    world.run(yes=True)
    assert not any("w1" in slot for slot in world.state.keyring.supplied)
    with pytest.raises(RefusedError, match=r"names lack api\.example\.com"):
        world.run(authentication={"sans": ["api.example.com"]})
    site.sign(again=True)
    site.up()
    assert site.file("kubelet", "server.crt", "w2") == site.read("kube-kubelet-192-0-2-3")


def test_another_authority_takes_three_runs_that_each_reach_every_host(site, cas):
    world, other = site.world, Authority(cas.keys, "other")
    site.up()
    old = {request.name: site.read(request.name) for request in site.request()}
    site.authority = other
    site.sign(again=True)
    for bundle in (other.bundle, cas.issuer.bundle + other.bundle):
        site.write("kube-ca", bundle)
        with pytest.raises(RefusedError, match="take three runs"):
            site.up()

    for name, text in old.items():
        site.write(name, text)
    world.machines["w1"].powered = False
    with pytest.raises(LbforgeError, match="skipped w1"):
        site.up()
    site.sign(again=True)
    with pytest.raises(RefusedError, match="first run `lbforge up`"):
        site.up()
    world.machines["w1"].powered = True
    world.run()
    site.up()
    site.write("kube-ca", other.bundle)
    site.up()
    assert site.file("kubelet", "ca.crt", "w1") == other.bundle
    assert world.state.keyring.rotation is None


def test_a_renewal_that_is_only_saved_is_warned_of_until_up_rolls_it_out(site):
    world = site.world
    site.up()
    site.sign(again=True)
    with pytest.raises(RefusedError, match="would change the certificates"):
        site.up(workers_only=True)
    site.killed_up()
    warnings = keyring_warnings(world.state.keyring, keyring.now())
    assert warnings == ["a rotation is unfinished; run `lbforge up`"]
    world.run()
    assert site.file("kube-apiserver", "server.crt") == site.read(SERVER)
    assert not keyring_warnings(world.state.keyring, keyring.now())


def test_an_unfinished_move_to_another_authority_can_be_undone(site, cas):
    site.up()
    site.write("kube-ca", cas.issuer.bundle + cas.sibling.certificate.read_text())
    site.up()
    site.authority = cas.sibling
    site.sign(again=True)
    site.killed_up()
    both = site.read("kube-ca")
    site.write("kube-ca", cas.sibling.bundle)
    with pytest.raises(RefusedError, match="first run `lbforge up`"):
        site.up()
    site.write("kube-ca", both)
    site.authority = cas.issuer
    site.sign(again=True)
    site.up()
    assert site.file("kube-apiserver", "server.crt") == site.read(SERVER)
    assert site.world.state.keyring.rotation is None


def test_a_restore_keeps_a_renewed_authority_and_its_certificates(site, cas, restore):  # noqa: F811
    site.up()
    archived, renewed = site.world.state, site.path / "renewed"
    openssl(
        *("req", "-x509", "-key", cas.issuer.key, "-subj", "/CN=issuer", "-out", renewed),
        *("-days", 800, "-addext", "basicConstraints=CA:TRUE"),
        *("-CA", cas.root.certificate, "-CAkey", cas.root.key),
    )
    site.write("kube-ca", renewed.read_text() + cas.root.bundle)
    site.sign(again=True)
    site.up()
    restore(site.world, archived)
    assert site.file("kube-apiserver", "server.crt") == site.read(SERVER)
    assert site.file("kube-apiserver", "ca.crt") == renewed.read_text()


def test_expired_ones_are_replaced_by_up_or_by_a_restore(site, cas, restore, time_machine):  # noqa: F811
    world = site.world
    site.up()
    archived, later = world.state, after(400, time_machine)
    with pytest.raises(RefusedError, match=r"(?s)expired on.*up --custom-certs"):
        world.run()
    with pytest.raises(RefusedError, match="pass --custom-certs"):
        restore(world, archived)
    cas.issuer.sign(site.path, [request.name for request in site.request()], "-days", 800)
    restore(world, archived, certificates=CertDirectory(site.path))
    assert site.file("kube-apiserver", "server.crt") == site.read(SERVER)

    world.path.with_suffix(".lbstate").write_text(state_text(replace(archived, generation=1 << 40)))
    site.up()
    restore(world, archived)
    assert world.state.keyring.first_expiry() > later


@pytest.mark.parametrize("kind", [["rsa:2048"], ["ed25519"]])
def test_an_authority_with_its_key_issues_everything(bare, cas, kind):
    authority = Authority(cas.keys, "keyed", cas.root, kind)
    site = Site(bare(roles(1, 0)), authority)
    site.path.mkdir()
    site.write("kube-ca", cas.root.bundle + authority.certificate.read_text())
    site.write("kube-ca-key", cas.sibling.key.read_text())
    with pytest.raises(InputError, match=r"kube-ca-key\.pem is not the key of"):
        site.up()
    site.write("kube-ca-key", authority.key.read_text())
    site.up()
    signer = site.file("kube-controller-manager", "signing-ca.crt")
    assert signer == authority.certificate.read_text()
    site.world.edit(roles(1, 1))
    assert {change.host for change in site.world.run().changes} == {"w1"}
    assert site.rotate("certificates").changes
    assert not site.up().changes
    assert certificates_in(site.file("etcd", "member.crt"))[0].issuer.rfc4514_string() == "CN=keyed"
    with pytest.raises(RefusedError, match="does not replace it"):
        site.rotate("authorities")


def test_a_revoked_administrator_holds_up_nothing_until_the_next_is_signed(site):
    world = site.world
    site.up()
    assert revoke(world, "admin") is None
    assert "kube-admin" in world.denials_on("cp1")
    assert not world.run().kubeconfig.exists()
    assert not site.up().kubeconfig.exists()
    assert "generate-csr" in world.warnings[-1]
    assert site.sign() == [world.state.admissions.admins[-1]]
    assert site.up().kubeconfig.exists()


def test_the_service_account_key_rotates_without_the_users_authority(site):
    site.up()
    old = site.world.state.keyring.service_account_key
    site.rotate("tokens")
    new = site.world.state.keyring.service_account_key
    assert site.file("kube-apiserver", "service-account.key") == new != old


def test_a_host_that_is_added_again_is_no_longer_denied(site):
    world = site.world
    site.up()
    worker = world.hosts.pop("w1")
    world.run(yes=True)
    assert "system:node:w1" in world.denials_on("cp1")
    world.hosts["w1"], at_start = worker, []
    world.hook = lambda *e: (
        e == ("w1", "start", "kubelet") and at_start.append(world.denials_on("cp1"))
    )
    site.up()
    assert "system:node:w1" not in at_start[0]


def test_no_worker_gets_certificates_that_the_state_would_not_keep(site):
    site.up()
    site.world.edit(roles(1, 2))
    site.sign(again=True)
    with pytest.raises(RefusedError, match="would change the certificates"):
        site.up(workers_only=True)
    assert site.world.machines["w2"].by_name == {}
