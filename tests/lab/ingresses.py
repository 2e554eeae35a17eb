"""Ingresses for lab tests and benchmarks."""

from tests.lab.workloads import manifest


def ingress(name, class_name=None, service="site"):
    """For the host NAME.example.com."""
    backend = {"service": {"name": service, "port": {"number": 80}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    spec = {"rules": [{"host": f"{name}.example.com", "http": {"paths": paths}}]}
    named = {"ingressClassName": class_name} if class_name else {}
    return manifest("networking.k8s.io/v1", "Ingress", name, spec=spec | named)


def published(lab):
    """Each Ingress's addresses, by its name."""
    return {
        found["metadata"]["name"]: [
            entry.get("ip") or entry["hostname"]
            for entry in found["status"]["loadBalancer"].get("ingress", ())
        ]
        for found in lab.get("ingresses")["items"]
    }
