"""How the layout of addresses and an Event name a Kubernetes object."""

from typing import NamedTuple


class ObjectReference(NamedTuple):
    """The layout stores it as a list, so its fields are part of that format."""

    kind: str
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"
