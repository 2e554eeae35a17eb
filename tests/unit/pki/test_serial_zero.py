"""RKE's authorities have the serial 0, which cryptography warns of and means to refuse."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from lbforge.pki.certificates import KeyPair, Subject, issue
from lbforge.pki.pem import certificates_in, is_issued_by, plain_certificates
from tests.authority import EC, Authority, openssl

pytestmark = pytest.mark.filterwarnings("ignore:Parsed a serial number")


def with_serial(directory, serial, parent=None):
    certificate, key = directory / f"{serial}.crt", directory / f"{serial}.key"
    openssl(
        *("req", "-x509", "-subj", "/CN=kube-ca", "-set_serial", serial, "-newkey", *EC, "-nodes"),
        *("-keyout", key, "-out", certificate),
        *(("-CA", parent.certificate, "-CAkey", parent.key) if parent else ()),
    )
    return KeyPair(certificate.read_text(), key.read_text())


def test_a_root_signs_and_stays_as_it_was(tmp_path):
    root, other = with_serial(tmp_path, 0), Authority(tmp_path, "other").bundle
    leaf = issue(root, Subject("w1", "w1"), b"seed", datetime.now(UTC)).certificate
    bundle = f"{other}A description\n{root.certificate}".replace("\n", "\r\n")
    assert plain_certificates(bundle) == other + root.certificate
    (authority,) = certificates_in(root.certificate)
    assert is_issued_by(certificates_in(leaf)[0], authority)
    assert is_issued_by(authority, authority)


def test_the_signature_on_an_intermediate_is_still_checked(tmp_path):
    root, other = Authority(tmp_path, "root"), Authority(tmp_path, "other")
    (intermediate,) = certificates_in(with_serial(tmp_path, 0, root).certificate)
    issuers = certificates_in(root.bundle + other.bundle)
    assert [is_issued_by(intermediate, each) for each in issuers] == [True, False]


def test_no_warning_reaches_the_terminal(tmp_path):
    root = Authority(tmp_path, "root")
    pairs = (with_serial(tmp_path, 0, root), with_serial(tmp_path, -5, root))
    script = """if True:
        import sys
        from lbforge.config.sections.services.external_etcd import Certificates
        from lbforge.pki import certificates, pem
        root, *others = sys.argv[1:]
        for each in others:
            Certificates.parse(each), certificates.expiry_of(each)
            assert pem.is_issued_by(*pem.certificates_in(each + root))
    """
    command = [sys.executable, "-c", script, root.bundle, *(pair.certificate for pair in pairs)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
