"""What `lbforge plan --offline` costs for 100 and for 1,000 nodes, as text and as JSON.

From the top of the checkout: python -m benchmarks.offline_plan [ROUNDS]
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.loader import nodes
from tests.lab.harness import LBFORGE, run

SIZES = (100, 1000)
SETTINGS = """\
cluster_name: large
control_plane_endpoint: {provider: vrrp, host: 172.17.200.1}
load_balancer:
  pools:
  - {name: public, addresses: [172.17.201.0/24]}
  - {name: internal, addresses: [172.17.202.10-172.17.202.99], auto_assign: false}
  vip_configmap: default/vip-configmap
ingress: {provider: traefik}
"""


def main() -> None:
    figures = Figures()
    with tempfile.TemporaryDirectory() as directory:
        commands = {}
        for size in SIZES:
            path = Path(directory, f"{size}.yml")
            path.write_text(SETTINGS + nodes(size))
            commands[size] = ("plan", "--offline", f"--config={path}")
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5):
            for output in ("text", "json"):
                for size, command in commands.items():
                    figures.measure(f"{size} nodes, {output}", *command, f"--output={output}")
        # Last, as a child would report this process's peak memory as its own.
        for size, command in commands.items():
            plan = json.loads(run([*LBFORGE, *command, "--output=json"]).stdout)
            assert len(plan["hosts"]) == size
    figures.show()


if __name__ == "__main__":
    main()
