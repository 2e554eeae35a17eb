"""Kubernetes objects for lab tests, all of the lab's busybox."""

import re
from contextlib import contextmanager

from tests.lab.harness import eventually, is_ready

SERVE_HOSTNAME = "mkdir /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www"


def pod_spec(lab, script, node=None, container=None, **spec):
    main = {"name": "main", "image": lab.image, "command": ["sh", "-ec", script]}
    if node:
        spec |= {"nodeName": node, "tolerations": [{"operator": "Exists"}]}
    return {"terminationGracePeriodSeconds": 1, "containers": [main | (container or {})], **spec}


def pod(lab, name, script="sleep 1d", node=None, container=None, **spec):
    return manifest("v1", "Pod", name, spec=pod_spec(lab, script, node, container, **spec))


def manifest(api_version, kind, name, **body):
    metadata = {"name": name, "labels": {"app": name}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def service(name, node_port=None):
    port = {"port": 80, "targetPort": 8080} | ({"nodePort": node_port} if node_port else {})
    kind = "NodePort" if node_port else "ClusterIP"
    return manifest(
        "v1", "Service", name, spec={"type": kind, "selector": {"app": name}, "ports": [port]}
    )


def disruption_budget(name, max_unavailable):
    spec = {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": name}}}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec)


def web_deployment(lab, name, replicas, **spec):
    """A well-behaved server: a readiness probe, and a pause before it stops."""
    container = {
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
    }
    spec = pod_spec(lab, SERVE_HOSTNAME, None, container, terminationGracePeriodSeconds=6, **spec)
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    body = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=body)


@contextmanager
def deployed(lab, *objects):
    """Applied and ready inside the block, and gone after it."""
    eventually(lambda: lab.get("serviceaccount", "default"))
    lab.apply(*objects)
    names = [f"{each['kind']}/{each['metadata']['name']}" for each in objects]
    try:
        for each, name in zip(objects, names, strict=True):
            eventually(lambda each=each, name=name: _ready(each, lab.get(name)))
        yield
    finally:
        lab.kubectl("delete", "--ignore-not-found", "--cascade=foreground", *names)


def names_its_pods(lab, node):
    """Whether cAdvisor has a series for a CoreDNS, with the labels that dashboards select by."""
    metrics = lab.kubectl("get", f"--raw=/api/v1/nodes/{node}/proxy/metrics/cadvisor")
    labels = 'container="coredns",.*namespace="kube-system",pod="coredns-'
    return re.search(rf"^container_memory_working_set_bytes{{{labels}", metrics, re.MULTILINE)


def _ready(wanted, live):
    if wanted["kind"] == "Pod":
        assert is_ready(live), live["status"]
    if wanted["kind"] == "Deployment":
        assert live["status"].get("readyReplicas") == wanted["spec"]["replicas"], live["status"]
    return True
