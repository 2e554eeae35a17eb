"""Using a lab's cluster as someone who was handed a kubeconfig, or as one of its hosts."""

import base64
import gzip
import json
import secrets
from contextlib import suppress

from lbforge.state.store import load_state


def kept(lab, text):
    path = lab.directory / f"kubeconfig-{secrets.token_hex(4)}"
    path.write_text(text)
    return path


def granted(lab, name, *options):
    return kept(lab, lab.lbforge("access", "grant", name, *options).stdout)


def answer(lab, kubeconfig, path, host="cp1"):
    """What one API server says to a GET: "ok", or kubectl's complaint."""
    command = ["kubectl", f"--kubeconfig={kubeconfig}", "--request-timeout=20s"]
    command += [f"--server=https://{lab.addresses[host]}:6443", "get", f"--raw={path}"]
    done = lab.execute(None, *command, status=None)
    return done.stderr if done.returncode else "ok"


def kubeconfig_of(lab, host, process):
    return kept(lab, lab.sh(host, f"cat /etc/lbforge/{process}/*/kubeconfig"))


def objects_with_keys(lab):
    """The names of all objects that hold a secret of the state, also in base64 or gzip."""
    keyring = load_state(lab.state).keyring
    keys = [keyring.service_account_key, *(pair.key for pair in keyring.authorities.values())]
    marks = [keyring.seed, keyring.encryption_key, *(key.splitlines()[2] for key in keys)]
    kinds = lab.kubectl("api-resources", "--verbs=list", "--output=name").split()
    found = lab.get(",".join(kinds), "--all-namespaces")["items"]
    assert "ConfigMap" in {each["kind"] for each in found}
    texts = {f"{each['kind']}/{each['metadata']['name']}": _plain(each) for each in found}
    return [name for name, text in texts.items() if any(mark in text for mark in marks)]


def _plain(kubernetes_object):
    parts = [json.dumps(kubernetes_object)]
    for field in ("data", "binaryData"):
        values = kubernetes_object.get(field)
        for value in values.values() if isinstance(values, dict) else ():
            with suppress(ValueError, TypeError, OSError):
                parts.append((raw := base64.b64decode(value)).decode(errors="replace"))
                parts.append(gzip.decompress(raw).decode(errors="replace"))
    return "\n".join(parts)
