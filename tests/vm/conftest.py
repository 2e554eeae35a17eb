"""One cluster: cp1 is a virtual machine with every role, and the worker w1 is made of namespaces.

The files run in order, and the last removes the cluster.
"""

import pytest

from tests.lab.harness import NEW, OLD, started_lab
from tests.vm.machine import MTU, follow, make_unusual, print_logs
from tests.vm.pods import deployed_pair

# The defaults expect an answer from the API in 5 s, which an emulated processor may not give.
PATIENT_ELECTION = {"leader-elect-lease-duration": "45s", "leader-elect-renew-deadline": "40s"}


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    shape = ("--control-planes=1", "--workers=1", "--vm-host=cp1")
    versions = (f"--kubernetes-version={OLD}", f"--kubernetes-version={NEW}")
    with started_lab(tmp_path_factory.mktemp("vm"), *shape, *versions) as lab:
        make_unusual(lab, "cp1")
        lab.sh("w1", f"ip link set eth0 mtu {MTU}")
        with lab.edited() as cluster:
            cluster["nodes"][0]["role"].append("worker")
        # As on real hosts, kube-proxy is to size the conntrack table where it can.
        lab.set("services.kubeproxy", {})
        lab.set("services.kube-controller.extra_args", PATIENT_ELECTION)
        lab.set("services.scheduler.extra_args", PATIENT_ELECTION)
        lab.set("load_balancer.vip_configmap", "default/vips")
        lab.set("load_balancer.node_selector", {"kubernetes.io/hostname": "cp1"})
        try:
            follow(lab, "up")
        except AssertionError:
            print_logs(lab, "cp1")
            raise
        yield lab


@pytest.fixture(scope="module")
def pods(lab):
    with deployed_pair(lab):
        yield


@pytest.fixture(autouse=True)
def logs_of_a_failure(lab, request):
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        print_logs(lab, "cp1")
