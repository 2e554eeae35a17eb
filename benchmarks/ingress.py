"""Times a new address reaching 1,000 Ingresses, and counts the agent's writes at rest.

As root, from the top of the checkout: python -m benchmarks.ingress [ROUNDS]
"""

import json
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.lifecycle import Figures
from tests.lab.harness import Lab, eventually, started_lab
from tests.lab.ingresses import ingress, published
from tests.lab.workloads import manifest

INGRESSES = 1000
REST_SECONDS = 65  # Two resyncs.
AUDIT_LOG = "/var/log/kube-audit/audit-log.json"
METRICS = "curl -s 127.0.0.1:6446/metrics"


def publish(lab: Lab, name: str, writes_by_then: int) -> float:
    """Seconds from before the Service is changed until the agent has made its last write."""
    start = time.monotonic()
    spec = {"type": "ExternalName", "externalName": name}
    lab.apply(manifest("v1", "Service", "front", spec=spec))
    done = f"{METRICS} | grep -q 'ingress_writes_total.* {writes_by_then}$'"
    lab.sh("cp1", f"for _ in $(seq 600); do {done} && exit; sleep 0.2; done; exit 1")
    seconds = time.monotonic() - start
    assert Counter(map(tuple, published(lab).values())) == {(name,): INGRESSES}
    return seconds


def writes_at_rest(lab: Lab) -> Counter[str]:
    before = int(lab.sh("cp1", f"wc -l <{AUDIT_LOG}"))
    time.sleep(REST_SECONDS)
    entries = map(json.loads, lab.sh("cp1", f"tail -n +{before + 1} {AUDIT_LOG}").splitlines())
    return Counter(
        f"{entry['verb']} {entry['objectRef']['resource']}"
        for entry in entries
        if entry["user"]["username"].startswith("lbforge:agent:")
        and entry["verb"] not in ("get", "list", "watch")
    )


def main() -> None:
    figures = Figures()
    with (
        tempfile.TemporaryDirectory() as directory,
        started_lab(Path(directory), "--control-planes=1", "--workers=0") as lab,
    ):
        entry = {"class_name": "bench", "publish_service": "default/front"}
        lab.set("load_balancer.ingress_status", [entry])
        lab.lbforge("up")
        many = {"apiVersion": "v1", "kind": "List"}
        many["items"] = [ingress(f"site-{number}", "bench") for number in range(INGRESSES)]
        create = ("kubectl", "create", "--validate=false", "--filename=-")
        lab.lab("exec", "--", *create, input=json.dumps(many))
        eventually(lambda: 'leader{lease="lbforge-ingress-bench"} 1' in lab.sh("cp1", METRICS))
        for number in range(1, 1 + (int(sys.argv[1]) if sys.argv[1:] else 5)):
            seconds = publish(lab, f"lb{number}.example.com", number * INGRESSES)
            figures.add(f"{INGRESSES} Ingresses updated, s", seconds)
        print(f"writes in {REST_SECONDS} s at rest:", dict(writes_at_rest(lab)))
        memory = re.findall(r"^process_resident_memory_bytes (.*)", lab.sh("cp1", METRICS), re.M)
        figures.add("the agent's memory, MB", float(memory[0]) / 1e6)
    figures.show()


if __name__ == "__main__":
    main()
