"""Searching a support bundle for secrets, by rules that owe nothing to the product's."""

import base64
import json
import re
import tarfile

import yaml

_SECRET_KEYS = re.compile(r"seed|(^|_)key$|password|secret$|token$|encryption_keys")
_PUBLIC_KEYS = ("host_key", "taints", "tolerations", "from_env", "from_file")


def members(path):
    with tarfile.open(path) as archive:
        return {m.name.partition("/")[2]: archive.extractfile(m).read().decode() for m in archive}


def _below_secret_keys(value, is_secret=False):
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in _PUBLIC_KEYS:
                yield from _below_secret_keys(item, is_secret or bool(_SECRET_KEYS.search(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _below_secret_keys(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield value


def secrets_of(state_file, cluster_file):
    """Every key, password and token in them; of a PEM block, each line of its body."""
    documents = [json.loads(state_file.read_text()), yaml.safe_load(cluster_file.read_text())]
    lines = {line for text in _below_secret_keys(documents) for line in text.splitlines()}
    return {line for line in lines if len(line) >= 8 and "-----" not in line}


def leaks(text, secrets):
    """Those that show in the text, plain or inside any run of base64."""
    decoded = [
        base64.b64decode(run[skip:][: len(run[skip:]) // 4 * 4] or "").decode("latin-1")
        for run in {found + "AAA" for found in re.findall(r"[A-Za-z0-9+/]{8,}", text)}
        for skip in range(4)
    ]
    everything = "\n".join([text, *decoded])
    return {secret for secret in secrets if secret in everything}
