"""The node-local load balancer."""

from lbforge.balancer.haproxy import HEALTH_PORT, LOCAL_PORT, render_backends, render_main
from lbforge.pki.certificates import Subject
from lbforge.services.cluster import Cluster, Member
from lbforge.services.process import FILES, LIVE_FILES, File, Probe, Process

NAME = "lbforge-haproxy"
THROUGH = Probe(LOCAL_PORT, "/readyz", "kubernetes")


def process(cluster: Cluster, member: Member) -> Process:
    # It grants nothing, but keeps the checks working where anonymous access is turned off.
    checker = cluster.keyring.issue(Subject(member.name, "lbforge:health-check"))
    servers = {server.name: server.ip for server in cluster.control_planes}
    configuration = ("-f", f"{FILES}/haproxy.cfg", "-f", f"{LIVE_FILES}/backends.cfg")
    return Process(
        name=NAME,
        image=cluster.images["balancer"],
        version="",
        command=("haproxy", "-W", "-db", *configuration),
        probe=Probe(HEALTH_PORT, "/healthz"),
        ports=(LOCAL_PORT, HEALTH_PORT),
        setting="images",
        files={
            "haproxy.cfg": File(render_main()),
            "ca.crt": File(cluster.keyring.ca()),
            "check.pem": File(checker.certificate + checker.key, secret=True),
        },
        live_files={"backends.cfg": File(render_backends(servers, FILES))},
        reload_signal="USR2",
        # Stops listening and lets open requests finish.
        stop_signal="SIGUSR1",
        stop_seconds=3,
        shares_ports=True,
    )
