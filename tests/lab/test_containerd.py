"""One host between containerd 1.7 and 2, in both directions, with pods that must not notice."""

from contextlib import contextmanager

import pytest

from lbforge.config.model import Images
from lbforge.config.releases import versions_for
from lbforge.lab.software.builder import BASE_IMAGE
from lbforge.lab.software.supplies import prepare_images
from lbforge.progress import Progress
from tests.lab.harness import NEW, eventually, started_lab
from tests.lab.workloads import deployed, pod

pytestmark = pytest.mark.long

DEBIANS = {"source": "conda-forge", "base": BASE_IMAGE}


@contextmanager
def with_containerd_1(lab):
    with lab.config_restored():
        # Or the cluster would keep its newer patch of etcd, which that source lacks.
        lab.set("images", DEBIANS | {"versions": {"etcd": versions_for(NEW, "conda-forge").etcd}})
        yield


def runs(lab):
    label = '{{index .Config.Labels "io.lbforge.version"}} {{.State.Status}}'
    return lab.sh("cp1", f"docker inspect --format '{label}' lbforge-containerd")


def pod_processes(lab):
    """The shims, and the pods' first processes, which are their children."""
    shims = "pgrep -d, -f '^/opt/lbforge/.*/containerd-shim'"
    return set(lab.sh("cp1", f"shims=$({shims}); ps -o pid= -p $shims --ppid $shims").split())


def test_containerd_goes_back_only_while_that_kills_no_pod(tmp_path):
    prepare_images([versions_for(NEW, "conda-forge")], Images(**DEBIANS), Progress())
    with started_lab(tmp_path, "--control-planes=1", "--workers=0") as lab:
        with with_containerd_1(lab):
            lab.lbforge("up")
        with deployed(lab, pod(lab, "old")):
            first = pod_processes(lab)
            with lab.config_restored():
                lab.set("services.kubelet.extra_args", {"no-such-flag": "1"})
                failure = lab.lbforge("upgrade", status=1).stderr
            assert "rolled back to the earlier lbforge-containerd 1.7" in failure, failure
            eventually(lambda: lab.kubectl("exec", "old", "--", "echo", "hi", status=None) == "hi")
            assert pod_processes(lab) == first

            lab.kill_at("waiting for lbforge-containerd", "upgrade")
            assert runs(lab).startswith("2.")
            with deployed(lab, pod(lab, "new", node="cp1")):
                both = pod_processes(lab)
                with with_containerd_1(lab):
                    assert "would kill" in lab.lbforge("up", status=1).stderr
                assert runs(lab).startswith("2.")
                assert runs(lab).endswith("running")

                lab.lbforge("upgrade")
                with with_containerd_1(lab):
                    assert "would kill" in lab.lbforge("upgrade", status=3).stderr
                assert first < both == pod_processes(lab)
                lab.assert_settled()
