"""The lab's registry as files: its settings, its certificate and the workload image."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lbforge.lab.layout import REGISTRY, WORKLOAD_REPOSITORY, WORKLOAD_TAG, WORKSTATION_ADDRESS
from lbforge.lab.software.workload import busybox_layer
from lbforge.lab.system import architecture

CERTIFICATE = "etc/docker/registry/tls.crt"
KEY = "etc/docker/registry/tls.key"
STORAGE = "var/lib/docker-registry"
OCI = "application/vnd.oci.image"


def files(tree: Path) -> dict[str, str | bytes]:
    settings = {
        "version": "0.1",
        "log": {"level": "warn", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": f"/{STORAGE}"}},
        "http": {"addr": REGISTRY, "tls": {"certificate": f"/{CERTIFICATE}", "key": f"/{KEY}"}},
    }
    return {
        "etc/docker/registry/config.yml": yaml.safe_dump(settings),
        **_self_signed(),
        **_stored_image(busybox_layer(tree)),
    }


def _self_signed() -> dict[str, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lbforge lab registry")])
    address = x509.IPAddress(IPv4Address(WORKSTATION_ADDRESS))
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {CERTIFICATE: certificate.public_bytes(pem), KEY: private}


def _stored_image(layer: bytes) -> dict[str, str | bytes]:
    """A one-layer image as the registry's file system driver keeps it after a push."""
    config = _json(
        architecture=architecture(),
        os="linux",
        config={"Env": ["PATH=/bin"], "Cmd": ["sh"]},
        rootfs={"type": "layers", "diff_ids": [f"sha256:{_sha256(layer)}"]},
    )
    manifest = _json(
        schemaVersion=2,
        mediaType=f"{OCI}.manifest.v1+json",
        config=_descriptor(f"{OCI}.config.v1+json", config),
        layers=[_descriptor(f"{OCI}.layer.v1.tar", layer)],
    )
    links = {
        f"_layers/sha256/{_sha256(layer)}": layer,
        f"_layers/sha256/{_sha256(config)}": config,
        f"_manifests/revisions/sha256/{_sha256(manifest)}": manifest,
        f"_manifests/tags/{WORKLOAD_TAG}/current": manifest,
    }
    top = f"{STORAGE}/docker/registry/v2"
    stored: dict[str, str | bytes] = {}
    for link, blob in links.items():
        digest = _sha256(blob)
        stored[f"{top}/blobs/sha256/{digest[:2]}/{digest}/data"] = blob
        stored[f"{top}/repositories/{WORKLOAD_REPOSITORY}/{link}/link"] = f"sha256:{digest}"
    return stored


def _descriptor(media_type: str, blob: bytes) -> dict[str, object]:
    return {"mediaType": media_type, "digest": f"sha256:{_sha256(blob)}", "size": len(blob)}


def _json(**fields: object) -> bytes:
    return json.dumps(fields).encode()


def _sha256(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()
