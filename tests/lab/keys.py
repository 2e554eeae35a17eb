"""What a cluster's keys look like from outside lbforge."""

import base64
import json
import socket
import ssl
from contextlib import contextmanager

from cryptography import x509

from tests.lab.balancing.clients import within
from tests.lab.harness import eventually
from tests.lab.workloads import deployed, manifest, pod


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


def encryption(key, *resources):
    """A secrets_encryption_config with an aescbc key of this name."""
    keys = [{"name": key, "secret": base64.b64encode(key.encode().ljust(32)).decode()}]
    providers = [{"aescbc": {"keys": keys}}, {"identity": {}}]
    rules = [{"resources": ["secrets", *resources], "providers": providers}]
    return {"enabled": True, "custom_config": {"resources": rules}}


def stored(lab, path):
    """How the object's value in etcd begins."""
    value = f"docker exec etcd etcdctl get /registry/{path} --print-value-only"
    return lab.sh("cp1", f"{value} | head -c 30 | tr -cd 'a-z0-9:'")


TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def accepts(lab, token):
    review = manifest("authentication.k8s.io/v1", "TokenReview", "", spec={"token": token})
    del review["metadata"]
    done = lab.kubectl("create", "--filename=-", "--output=json", input=json.dumps(review))
    return json.loads(done)["status"].get("authenticated", False)


def stored_token(lab):
    stored = lab.get("secret/token").get("data", {}).get("token")
    assert stored
    return base64.b64decode(stored).decode()


@contextmanager
def tokens_renewed(lab):
    """The block ends every token, and gives a running pod and a Secret new ones that work."""
    secret = manifest("v1", "Secret", "token", type="kubernetes.io/service-account-token")
    secret["metadata"]["annotations"] = {"kubernetes.io/service-account.name": "default"}

    def tokens():
        return stored_token(lab), lab.kubectl("exec", "user", "--", "cat", TOKEN)

    with deployed(lab, secret, pod(lab, "user")):
        old = eventually(tokens)
        assert all(accepts(lab, token) for token in old)
        yield
        assert [accepts(lab, token) for token in (*old, *tokens())] == [False, False, True, True]
        assert lab.get("pod/user")["status"]["containerStatuses"][0]["restartCount"] == 0
