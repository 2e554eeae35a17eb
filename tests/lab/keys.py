"""What a cluster's keys look like from outside lbforge."""

import base64
import socket
import ssl

from cryptography import x509

from tests.lab.balancing.clients import within
from tests.lab.workloads import manifest


def served_certificate(lab, host, port=6443):
    def fetch():
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        with tls.wrap_socket(socket.create_connection(("127.0.0.1", port), 10)) as connection:
            return x509.load_der_x509_certificate(connection.getpeercert(binary_form=True))

    return within(lab, host, fetch)


def write_secret(lab, name):
    lab.apply(manifest("v1", "Secret", name, stringData={"word": name}))


def reads_back(lab, name):
    return base64.b64decode(lab.get("secret", name)["data"]["word"]).decode() == name


def keys_in_etcd(lab, host):
    """The names of the keys that the Secrets are stored with."""
    script = (
        "docker exec etcd etcdctl get --prefix /registry/secrets/ --print-value-only"
        " | grep -ao 'k8s:enc:secretbox:v1:[a-z0-9-]*' | cut -d: -f5"
    )
    return set(lab.sh(host, script).split())
