"""Whether the cluster still accepts the certificates that a host really holds.

A process with others may pass its health check, but it can open no new connection.
"""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime

from cryptography.x509 import Certificate

from lbforge.pki.admissions import Admissions
from lbforge.pki.keyring import AUTHORITIES, Keyring
from lbforge.pki.pem import certificates_in, is_issued_by
from lbforge.plan.container import FILES_LABEL
from lbforge.plan.diff import Deployed
from lbforge.services.credentials import host_groups
from lbforge.services.process import Process


def holds_expired(observed: Deployed, process: str, at: datetime) -> bool:
    return any(each.not_valid_after_utc <= at for each in _held(observed, process).values())


def is_shut_out(
    name: str,
    observed: Deployed,
    processes: Iterable[Process],
    keyring: Keyring,
    admissions: Admissions,
) -> bool:
    """Whether the host has missed a new authority, or holds what it had before its removal."""
    bundles = (keyring.ca(authority) for authority in AUTHORITIES)
    trusted = [each for bundle in bundles for each in certificates_in(bundle)]
    ended = {host_groups(name, tenure)[1] for tenure in range(1, admissions.tenure(name))}

    def is_trusted(certificate: Certificate) -> bool:
        return any(is_issued_by(certificate, authority) for authority in trusted)

    for process in processes:
        held = _held(observed, process.name)
        planned = dict(_leaves({n: file.content.encode() for n, file in process.files.items()}))
        for file in (file for file in held.keys() & planned.keys() if held[file] != planned[file]):
            if any(part.value in ended for part in held[file].subject):
                return True
            # Some are for other authorities, such as that of an external etcd.
            if not is_trusted(held[file]) and is_trusted(planned[file]):
                return True
    return False


def _held(observed: Deployed, process: str) -> dict[str, Certificate]:
    container = observed.containers.get(process)
    directory = container["Config"]["Labels"].get(FILES_LABEL) if container else None
    paths = ((path.rpartition("/"), content) for path, (content, _) in observed.files.items())
    return dict(_leaves({name: text for (folder, _, name), text in paths if folder == directory}))


def _leaves(files: Mapping[str, bytes]) -> Iterator[tuple[str, Certificate]]:
    for name, content in files.items():
        with suppress(ValueError, LookupError):
            if name == "kubeconfig":
                user = json.loads(content)["users"][0]["user"]
                content = base64.b64decode(user["client-certificate-data"])
            if content.startswith(b"-----BEGIN CERT") and not name.endswith("ca.crt"):
                yield name, certificates_in(content.decode())[0]
