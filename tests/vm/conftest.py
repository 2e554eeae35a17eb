"""One cluster: cp1 is made of namespaces, and the worker w1 is a virtual machine.

The files run in order, and the last removes the cluster.
"""

import pytest

from tests.lab.harness import started_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    options = ("--control-planes=1", "--workers=1", "--vm")
    with started_lab(tmp_path_factory.mktemp("vm"), *options) as lab:
        # As on real hosts, kube-proxy is to size the conntrack table where it can.
        lab.set("services.kubeproxy", {})
        lab.set("load_balancer.vip_configmap", "default/vips")
        lab.lbforge("up")
        yield lab
