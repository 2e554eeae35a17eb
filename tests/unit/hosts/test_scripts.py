"""Parts of the scripts that run on a host, with a directory of the test's in place of its own."""

import subprocess
from importlib.resources import files


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def sh(script, *arguments):
    command = ["sh", "-c", script, "sh", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_only_the_installers_own_files_are_leftovers(tmp_path):
    theirs = ["manifests/kube-apiserver.yaml", "ssl/kube-ca.pem", "ssl/kube-node-key.pem"]
    users = ["manifests/kube-vip.yaml", "ssl/kube-ca-oidc.pem", "ssl/kube-node-exporter.pem"]
    touch(tmp_path, *theirs, *users)
    script = files("lbforge.hosts").joinpath("facts.sh").read_text()
    start, end = script.index("report() {"), script.index("command -v kubeadm")
    output = sh(script[start:end].replace("/etc/kubernetes", str(tmp_path)) + "true")
    assert [path for path in (*theirs, *users) if f"{tmp_path}/{path}" in output] == theirs
