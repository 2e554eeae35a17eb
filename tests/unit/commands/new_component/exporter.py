"""A component that lbforge does not have."""

from lbforge.config.model import Role
from lbforge.pki.certificates import Subject
from lbforge.services.cluster import Cluster, Member
from lbforge.services.component import Component, RolloutStage, StartGroup
from lbforge.services.credentials import pair_files
from lbforge.services.process import Probe, Process

NAME = "lbforge-exporter"
PORT = 6470


def process(cluster: Cluster, member: Member) -> Process:
    return Process(
        name=NAME,
        image=cluster.images["kubernetes"],
        version=cluster.versions.kubernetes,
        command=("exporter", f"--port={PORT}"),
        probe=Probe(PORT, "/healthz"),
        ports=(PORT,),
        setting="images",
        files=pair_files("client", cluster.keyring.issue(Subject(member.name, NAME))),
    )


COMPONENT = Component(
    name=NAME,
    aliases=("exporter",),
    role=Role.CONTROLPLANE,
    process=process,
    start=StartGroup.AFTER_API,
    rollout=RolloutStage.BALANCERS,
    has_certificate=True,
)
