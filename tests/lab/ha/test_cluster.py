"""What a new cluster can do, and what it forbids."""

import base64
import http.server
import json
import shlex
import ssl
import threading

import pytest

from lbforge.pki.certificates import Subject
from lbforge.state.store import load_state
from tests.lab.delivery import one_copy
from tests.lab.harness import CTR, OLD, eventually, is_ready, replaced
from tests.lab.observers import enter_network, nodes_out, observing
from tests.lab.workloads import SERVE_HOSTNAME, deployed, manifest, pod, service

HOSTS = ["cp1", "cp2", "cp3", "w1", "w2", "w3"]


def test_a_new_cluster_is_healthy(lab):
    status = eventually(lambda: lab.json("status"))
    assert status["healthy"]
    assert [(h["name"], h["ready"], h["version"]) for h in status["hosts"]] == [
        (n, True, OLD) for n in HOSTS
    ]
    assert [member["healthy"] for member in status["etcd"]["members"]] == [True] * 3
    assert {path.stat().st_mode & 0o777 for path in (lab.state, lab.kubeconfig)} == {0o600}
    assert "lbforge/etcd" not in lab.sh("w3", "docker images")
    pinned = [
        line for line in lab.sh("w1", f"{CTR} images list").splitlines() if "pinned=pinned" in line
    ]
    assert {"pause", "coredns"} <= {line.split(":")[0].rpartition("/")[2] for line in pinned}
    status = lab.nodes()["w1"]["status"]
    assert status["allocatable"]["memory"] != status["capacity"]["memory"]


def test_a_worker_joins_and_nothing_else_restarts(lab):
    assert "only `lbforge up`" in lab.join.refusal
    assert {host for host, _ in lab.join.replaced} == {"w3"}
    assert lab.join.sent < 0.05 * one_copy(lab)
    lab.assert_settled()


def test_a_second_up_changes_nothing(lab):
    before, state = lab.all_containers(), lab.state.read_bytes()
    assert lab.json("up")["changes"] == []
    assert lab.all_containers() == before
    assert lab.state.read_bytes() == state
    lab.assert_settled()


def test_pods_reach_each_other_and_the_outside(lab):
    ports = {"ports": [{"containerPort": 8080, "hostPort": 8081}]}
    server = pod(lab, "server", f"echo started; {SERVE_HOSTNAME}", "w1", ports)
    with deployed(lab, server, service("server", 30080), pod(lab, "client", node="w2")):
        fetch = ("exec", "client", "--", "wget", "-T5", "-qO-", "http://server")
        assert eventually(lambda: lab.kubectl(*fetch)) == "server"
        assert lab.sh(None, f"curl -m10 {lab.addresses['w1']}:8081") == "server"
        assert (
            eventually(lambda: lab.sh(None, f"curl -m5 {lab.addresses['cp2']}:30080")) == "server"
        )
        # The workstation has no route to pods, so this needs the masquerade.
        lab.kubectl(
            "exec", "client", "--", "nc", "-w5", *lab.info["registry"].split(":"), "-e", "true"
        )
        assert lab.kubectl("logs", "server") == "started"
        forward = """
            kubectl port-forward pod/server 18080:8080 >/dev/null & trap "kill $!" EXIT
            curl -sm10 --retry 30 --retry-connrefused --retry-delay 1 127.0.0.1:18080"""
        assert lab.sh(None, forward) == "server"


def test_volumes_work_and_host_paths_are_the_hosts_own(lab):
    volumes = {
        "/settings": {"configMap": {"name": "settings"}},
        "/secret": {"secret": {"secretName": "password"}},
        "/scratch": {"emptyDir": {}},
        "/data": {"hostPath": {"path": "/srv/new/data", "type": "DirectoryOrCreate"}},
    }
    mounts = [{"name": path[1:], "mountPath": path} for path in volumes]
    mounts[-1]["mountPropagation"] = "Bidirectional"
    mounts.append({"name": "data", "mountPath": "/part", "subPath": "part"})
    script = """
        cat /settings/colour /secret/word >/scratch/both; cp /scratch/both /data/both
        echo sub >/part/file
        mkdir -p /data/mounted; mount -t tmpfs none /data/mounted; echo inner >/data/mounted/file
        sleep 1d"""
    container = {"volumeMounts": mounts, "securityContext": {"privileged": True}}
    declared = [{"name": path[1:], **source} for path, source in volumes.items()]
    with deployed(
        lab,
        manifest("v1", "ConfigMap", "settings", data={"colour": "blue "}),
        manifest("v1", "Secret", "password", stringData={"word": "hush\n"}),
        pod(lab, "writer", script, "w1", container, volumes=declared),
    ):
        on_host = "cd /srv/new/data; cat both part/file mounted/file"
        assert eventually(lambda: lab.sh("w1", on_host)) == "blue hush\nsub\ninner"

        before = lab.all_containers()
        lab.lbforge("restart", "--host=w1", "--service=containerd", "--service=kubelet")
        assert replaced(before, lab.all_containers()) == {
            ("w1", "lbforge-containerd"),
            ("w1", "kubelet"),
        }
        assert lab.sh("w1", on_host) == "blue hush\nsub\ninner"
        assert eventually(lambda: lab.kubectl("exec", "writer", "--", "cat", "/part/file")) == "sub"
        assert lab.get("pod", "writer")["status"]["containerStatuses"][0]["restartCount"] == 0
        lab.sh("w1", "umount /srv/new/data/mounted")


def test_a_workers_credentials_reach_only_its_own_pods_secrets(lab):
    user = json.loads(lab.sh("w1", "cat /etc/lbforge/kubelet/*/kubeconfig"))["users"][0]["user"]
    pem = b"".join(base64.b64decode(value) for value in user.values()).decode()
    lab.sh("w1", "cat >/tmp/node.pem", input=pem)

    def status(url, identity="--cert /tmp/node.pem"):
        return lab.sh("w1", f"curl -skm10 -o /dev/null -w '%{{http_code}}' {identity} {url} || :")

    api = "https://127.0.0.1:6444"
    secrets = [
        manifest("v1", "Secret", n, stringData={"k": "plain-to-see"}) for n in ("used", "other")
    ]
    user_pod = pod(lab, "user", node="w1", container={"envFrom": [{"secretRef": {"name": "used"}}]})
    with deployed(lab, *secrets, user_pod):
        assert status(f"{api}/api/v1/namespaces/default/secrets/used") == "200"
        assert status(f"{api}/api/v1/namespaces/default/secrets/other") == "403"
        stored = lab.sh(
            "cp1",
            "docker exec etcd etcdctl get /registry/secrets/default/other | tr -cd '[:print:]'",
        )
        assert "k8s:enc:secretbox" in stored
        assert "plain-to-see" not in stored

    etcd = f"https://{lab.addresses['cp1']}:2379/version"
    lab.sh("w1", f"nc -z -w5 {lab.addresses['cp1']} 2379")
    assert status(etcd) == status(etcd, "") == "000"
    assert [status(f"{api}{path}", "") for path in ("/readyz", "/version", "/api")] == [
        "200",
        "401",
        "401",
    ]
    assert status("https://127.0.0.1:10250/pods", "") == "401"
    audited = "grep secrets/other /var/log/kube-audit/* || :"
    assert any("system:node:w1" in lab.sh(host, audited) for host in HOSTS[:3])


def test_keys_stay_where_they_are_needed(lab):
    keyring = load_state(lab.state).keyring
    secrets = [pair.key.splitlines()[2] for pair in keyring.authorities.values()]
    secrets += [keyring.service_account_key.splitlines()[2], keyring.encryption_key]
    # These two hold the whole state.
    copies = "\\( -name state.json.gz -o -name kit.json \\)"
    modes = [lab.sh(h, f"find /etc/lbforge {copies} -printf '%m '") for h in ("cp1", "w1")]
    assert modes == ["600 600", ""]
    others = f"find /etc/lbforge -type f ! {copies} -exec cat {{}} +"
    files = {host: lab.sh(host, others) for host in ("cp1", "w1")}
    assert [secret in files["cp1"] for secret in secrets] == [True, False, False, True, True]
    assert not any(secret in files["w1"] for secret in secrets)
    exposed = lab.sh(
        "cp1",
        "docker inspect $(docker ps -q); for c in $(docker ps -q); do docker logs $c; done 2>&1",
    )
    exposed += lab.lbforge("plan", "--output=json").stdout
    assert not any(secret in exposed for secret in [*secrets, "PRIVATE KEY"])


def test_the_aggregation_layer_vouches_for_the_user(lab, tmp_path):
    """An extension server on the workstation, which takes only the front proxy's certificate."""
    keyring = load_state(lab.state).keyring
    pair = keyring.issue(Subject("test", "extension", server_names=("extension.default.svc",)))
    (tmp_path / "pair.pem").write_text(pair.certificate + pair.key)
    published = lab.get(
        "configmap", "extension-apiserver-authentication", "--namespace=kube-system"
    )
    tls = ssl.create_default_context(
        ssl.Purpose.CLIENT_AUTH, cadata=published["data"]["requestheader-client-ca-file"]
    )
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(tmp_path / "pair.pem")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path.startswith("/apis/example.com/v1") else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"user": self.headers["X-Remote-User"]}).encode())

    servers, address = [], lab.info["workstation_address"]

    def serve():
        enter_network(lab, None)
        server = http.server.ThreadingHTTPServer((address, 8443), Handler)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        servers.append(server)
        with server:
            server.serve_forever()

    threading.Thread(target=serve, daemon=True).start()
    eventually(lambda: servers)
    spec = {
        "group": "example.com",
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": "default", "name": "extension"},
        "caBundle": base64.b64encode(keyring.ca().encode()).decode(),
    }
    subsets = [{"addresses": [{"ip": address}], "ports": [{"port": 8443}]}]
    try:
        with deployed(
            lab,
            manifest("v1", "Service", "extension", spec={"ports": [{"port": 443}]}),
            manifest("v1", "Endpoints", "extension", subsets=subsets),
            manifest("apiregistration.k8s.io/v1", "APIService", "v1.example.com", spec=spec),
        ):
            answer = eventually(lambda: lab.kubectl("get", "--raw", "/apis/example.com/v1/things"))
    finally:
        servers[0].shutdown()
    (admin,) = lab.json("access", "list")["access"]
    assert json.loads(answer) == {"user": admin["user"]}


def test_drift_is_shown_and_repaired(lab):
    lab.sh("cp1", "docker stop kube-scheduler")
    lab.sh("w1", "docker rm -f kube-proxy; docker update --restart=no lbforge-agent")
    edit = shlex.quote("s/timeout queue 30s/timeout queue 31s/")
    lab.sh("w2", f"sed -i {edit} /etc/lbforge/lbforge-haproxy/*/haproxy.cfg")
    before = lab.all_containers()

    changes = lab.json("plan", "--check", status=4)["changes"]
    assert {
        (c["host"], c["process"], c["action"], c["differences"][0]["field"]) for c in changes
    } == {
        ("cp1", "kube-scheduler", "start", "state"),
        ("w1", "kube-proxy", "create", "image"),
        ("w1", "lbforge-agent", "replace", "RestartPolicy"),
        ("w2", "lbforge-haproxy", "replace", "file haproxy.cfg"),
    }
    assert lab.all_containers() == before
    assert not lab.json("status", status=1)["healthy"]

    lab.lbforge("up")
    assert replaced(before, lab.all_containers()) == {
        ("w1", "kube-proxy"),
        ("w1", "lbforge-agent"),
        ("w2", "lbforge-haproxy"),
    }
    lab.assert_settled()


@pytest.mark.long
def test_the_cluster_outlives_its_first_control_plane_host(lab):
    def kubectl_on_cp2(*arguments):
        return lab.kubectl("--context=lab-cp2", *arguments)

    try:
        with observing(lab, "w1", nodes_out(lab), interval=1) as out:
            lab.lab("stop", "cp1")
            # By the time that it is missed, so would be any node that had depended on it.
            eventually(lambda: "cp1" in out.results[-1], 180)
            lab.kubectl("--context=lab-cp2", "apply", "-f-", input=json.dumps(pod(lab, "late")))
            eventually(lambda: is_ready(json.loads(kubectl_on_cp2("get", "pod/late", "-ojson"))))
        assert set().union(*out.results) == {"cp1"}

        status = lab.json("status", status=1)
        assert [member["healthy"] for member in status["etcd"]["members"]] == [False, True, True]
        assert lab.json("up", status=1)["error"]["message"].startswith("skipped cp1")
    finally:
        kubectl_on_cp2("delete", "--ignore-not-found", "pod/late")
        lab.lab("start", "cp1")
    eventually(lab.healthy)
    lab.lbforge("up")
    lab.assert_settled()
