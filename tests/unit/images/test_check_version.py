import subprocess

import pytest

from lbforge.config.model import Images
from lbforge.config.releases import versions_for
from lbforge.images.catalog import recipes


@pytest.mark.parametrize(
    ("wanted", "output", "from_debian", "passes"),
    [
        ("v1.34.3", "Kubernetes v1.34.3", "", True),
        ("2.3.4", "containerd github.com/containerd/containerd/v2 v2.3.4 1a2b", "", True),
        ("1.4.3", "runc version 1.4.3\nspec: 1.3.0", "", True),
        ("1.3.0", "runc version 1.4.3\nspec: 1.3.0", "", False),
        ("v1.34.3", "Kubernetes v1.34.30", "", False),
        ("3.5.16", "etcd Version: 3.5.17", "", False),
        ("3.5.16", "etcd Version: 3.5.17", "yes", True),
        ("1.7.24", "containerd 1.7.24~ds1", "yes", True),
        ("3.5.16", "etcd Version: 3.5.9", "yes", False),
        ("3.5.16", "etcd Version: 3.6.20", "yes", False),
        ("1.1.1", "version unknown", "yes", False),
    ],
)
def test_version_check(tmp_path, wanted, output, from_debian, passes):
    recipe = next(iter(recipes(versions_for(None, "upstream"), Images()).values()))
    script = recipe.files["check-version.sh"].decode().replace("/usr/share/lbforge", "record")
    done = subprocess.run(
        ["sh", "-c", script, "check-version.sh", wanted, "echo", output],
        env={"PATH": "/usr/bin:/bin", "FROM_DEBIAN": from_debian},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode == 0) is passes, done.stderr
    assert ("reports version" in done.stderr) is not passes
