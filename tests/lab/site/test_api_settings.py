"""RKE's settings for the API server, DNS and monitoring, against servers on the workstation."""

import http.server
import json
import socket
import socketserver
import threading
from contextlib import contextmanager

import pytest
import yaml

from tests.lab.balancing.clients import within
from tests.lab.harness import eventually
from tests.lab.keys import encryption, reads_back, stored, write_secret
from tests.lab.workloads import deployed, manifest, pod

API = "services.kube-api"
AUDIT_LOG = "/var/log/site-audit/api.json"
TOKEN = "a-token-that-the-webhook-knows"
ORIGINS = ("one.example.com", "two.example.com")
STUB_ANSWER, UPSTREAM_ANSWER = "192.0.2.1", "192.0.2.2"
POLICY = {
    "apiversion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitManagedFields": True,
    "rules": [{"level": "Request", "verbs": "CREATE", "namespaces": ["guarded"]}],
}


class TokenJudge(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        known = review["spec"]["token"] == TOKEN
        review["status"] = {"authenticated": known, "user": {"username": "jane"} if known else {}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


def name_server(address):
    """It has this address for each name under .test, and knows no other."""

    def answer(request, client, _):
        query, connection = request
        question = query[12 : query.index(b"\0", 12) + 5]
        exists = question[:-4].endswith(b"\4test\0")
        found = exists and question[-4:-2] == b"\0\1"
        header = bytes([0x85, 0x80 if exists else 0x83, 0, 1, 0, found, 0, 0, 0, 0])
        record = b"\xc0\x0c\0\1\0\1\0\0\0\5\0\4" + socket.inet_aton(address)
        connection.sendto(query[:2] + header + question + record * found, client)

    return answer


@contextmanager
def serving(lab, kind, handler):
    with within(lab, None, kind, (lab.info["workstation_address"], 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()


def webhook(server):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "judge", "cluster": {"server": f"http://{server}/"}}],
        "contexts": [{"name": "judge", "context": {"cluster": "judge"}}],
        "current-context": "judge",
    }


@contextmanager
def before_up(lab):
    with (
        serving(lab, http.server.ThreadingHTTPServer, TokenJudge) as judge,
        serving(lab, socketserver.UDPServer, name_server(STUB_ANSWER)) as stub,
        serving(lab, socketserver.UDPServer, name_server(UPSTREAM_ANSWER)) as upstream,
    ):
        lab.set(f"{API}.audit_log.configuration", {"path": AUDIT_LOG, "policy": POLICY})
        lab.set(f"{API}.pod_security_configuration", "restricted")
        limits = [{"type": "SourceAndObject", "qps": 1, "burst": 30}]
        lab.set(f"{API}.event_rate_limit.configuration", {"limits": limits})
        lab.set(f"{API}.secrets_encryption_config", encryption("site"))
        origins = [f"//{origin}$" for origin in ORIGINS]
        lab.set(f"{API}.extra_args_array.cors-allowed-origins", origins)
        lab.set("authentication.strategy", "x509|webhook")
        lab.set("authentication.webhook.config_file", yaml.safe_dump(webhook(judge)))
        lab.set("dns.stubdomains", {"corp.test": [stub]})
        lab.set("dns.upstreamnameservers", [upstream] * 15)  # The most that CoreDNS takes.
        lab.set("dns.reversecidrs", ["10.43.0.0/16"])
        # The other tests run plain pods there.
        default = manifest("v1", "Namespace", "default")
        default["metadata"]["labels"] = {
            f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ("enforce", "warn")
        }
        added = yaml.safe_dump_all([default, manifest("v1", "Namespace", "guarded")])
        with lab.edited() as file:
            file["addons"] = f"{file.get('addons', '')}\n---\n{added}"
        yield


def test_a_privileged_pod_is_refused_and_the_audit_policy_records_it(lab):
    privileged = pod(lab, "intruder", container={"securityContext": {"privileged": True}})
    create = ("kubectl", "create", "--namespace=guarded", "--filename=-")
    refusal = lab.execute(None, *create, input=json.dumps(privileged), status=1).stderr
    assert 'violates PodSecurity "restricted' in refusal
    events = [json.loads(line) for line in lab.sh("cp1", f"cat {AUDIT_LOG}").splitlines()]
    assert {(e["verb"], e["objectRef"]["namespace"]) for e in events} == {("create", "guarded")}
    (event,) = [e for e in events if e.get("responseStatus", {}).get("code") == 403]
    assert event["requestObject"]["metadata"]["name"] == "intruder"


def test_the_webhook_judges_tokens(lab):
    def whoami(token):
        review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
        url = "https://127.0.0.1:6443/apis/authentication.k8s.io/v1/selfsubjectreviews"
        command = f"curl -sk --oauth2-bearer {token} --json @- {url}"
        return json.loads(lab.sh("cp1", command, input=review))

    assert whoami(TOKEN)["status"]["userInfo"]["username"] == "jane"
    assert whoami("another")["code"] == 401


def test_a_repeated_flag_has_all_its_values(lab):
    ask = "curl -ski -H Origin:https://$name https://127.0.0.1:6443/livez"
    answers = lab.sh("cp1", f"for name in {' '.join(ORIGINS)} other.example.com; do {ask}; done")
    allowed = [
        line.split("//")[1] for line in answers.splitlines() if "allow-origin" in line.lower()
    ]
    assert tuple(allowed) == ORIGINS


def test_events_are_limited(lab):
    subject = {"kind": "Pod", "name": "noisy", "namespace": "default"}
    events = [manifest("v1", "Event", f"noise-{n}", involvedObject=subject) for n in range(60)]
    create = ("kubectl", "create", "--filename=-")
    assert (
        "limit reached"
        in lab.execute(None, *create, input=yaml.safe_dump_all(events), status=1).stderr
    )


def test_names_are_asked_of_their_own_servers(lab):
    def answers(name):
        return lab.kubectl("exec", "asker", "--", "nslookup", name)

    with deployed(lab, pod(lab, "asker")):
        assert STUB_ANSWER in eventually(lambda: answers("db.corp.test."))
        assert UPSTREAM_ANSWER in answers("www.elsewhere.test.")
        assert "kubernetes.default.svc" in answers("10.43.0.1")


def test_a_secret_is_stored_under_the_custom_provider(lab):
    write_secret(lab, "custom")
    assert reads_back(lab, "custom")
    assert stored(lab, "secrets/default/custom").startswith("k8s:enc:aescbc:v1:site:")


def test_a_metrics_server_that_does_not_answer_is_in_nobodys_way(lab):
    """Its image is out of the lab's reach, so its pod is given no node."""
    ours = ("all,apiservices,clusterroles", "--all-namespaces", "--selector=k8s-app=metrics-server")
    with lab.reverted():
        lab.set("monitoring", {"provider": "metrics-server", "node_selector": {"no": "node"}})
        assert "does not answer" in lab.lbforge("up").stderr
        kinds = {"APIService", "Deployment", "Pod"}
        eventually(lambda: kinds <= {found["kind"] for found in lab.get(*ours)["items"]})
        lab.lbforge("plan", "--check")
    eventually(lambda: lab.get(*ours)["items"] == [])


@pytest.mark.spends_lab
@pytest.mark.long
def test_encryption_changes_and_an_older_snapshot_stays_of_use(lab):
    write_secret(lab, "kept")
    lab.apply(manifest("v1", "ConfigMap", "kept"))
    lab.lbforge("etcd", "snapshot-save", "--name=under-site-key")
    with lab.config_restored():
        lab.set(f"{API}.secrets_encryption_config", encryption("next", "configmaps"))
        lab.lbforge("etcd", "snapshot-restore", "--name=under-site-key", "--yes")
        for path in ("secrets/default/kept", "configmaps/default/kept"):
            assert stored(lab, path).startswith("k8s:enc:aescbc:v1:next:")
    assert "no longer encrypts configmaps" in lab.lbforge("up", status=3).stderr
    lab.set(f"{API}.secrets_encryption_config.unencrypted", ["configmaps"])
    lab.lbforge("up")
    assert stored(lab, "secrets/default/kept").startswith("k8s:enc:aescbc:v1:site:")
    assert not stored(lab, "configmaps/default/kept").startswith("k8s:enc")
    assert reads_back(lab, "kept")
    lab.assert_settled()


def test_a_custom_config_that_leaves_secrets_out_is_refused(lab):
    settings = encryption("site")
    settings["custom_config"]["resources"][0]["resources"] = ["configmaps"]
    with lab.config_restored():
        lab.set(f"{API}.secrets_encryption_config", settings)
        assert "would leave Secrets unencrypted" in lab.lbforge("up", status=2).stderr
