"""What the agent keeps of each Node."""

from typing import NamedTuple

from lbforge.agent.api_balancer.backends import Candidate, summarize_candidate
from lbforge.agent.network.topology import Node, summarize_node
from lbforge.kube.client import Object


class NodeSummary(NamedTuple):
    network: Node
    backend: Candidate


def summarize(node: Object) -> NodeSummary:
    return NodeSummary(summarize_node(node), summarize_candidate(node))
