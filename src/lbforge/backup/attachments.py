"""What the workstation leaves on a host, for it to put in each archive beside etcd's data."""

import base64
import json
from dataclasses import asdict, dataclass, fields
from typing import Self

from lbforge.backup.names import first_series

FILE = "kit.json"


@dataclass(frozen=True, repr=False)
class Attachments:
    cluster_id: str
    kubernetes: str
    recipients: list[str]
    members: dict[str, bytes]
    """Encrypted already, if there are recipients."""
    fingerprint: str
    """Of the members before encryption, whose result differs each time."""
    series: str
    etcd_marked: bool = False
    """As in the state, which may be encrypted."""

    def dump(self) -> bytes:
        members = {name: base64.b64encode(data).decode() for name, data in self.members.items()}
        return json.dumps(asdict(self) | {"members": members}).encode()

    @classmethod
    def load(cls, content: bytes) -> Self | None:
        """None for one that is empty, or half written."""
        try:
            raw = json.loads(content)
            raw["members"] = {name: base64.b64decode(text) for name, text in raw["members"].items()}
            raw.setdefault("series", first_series(raw["cluster_id"]))
            raw.setdefault("etcd_marked", False)
            return cls(**{field.name: raw[field.name] for field in fields(cls)})
        except (ValueError, KeyError, TypeError):
            return None
