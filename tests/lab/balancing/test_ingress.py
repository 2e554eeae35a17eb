"""Traefik, and the status of Ingresses."""

import http.client
import ssl
from contextlib import contextmanager
from functools import partial

import pytest

from lbforge.agent.ingress.writer import GONE_SECONDS
from tests.lab.balancing.clients import leader, metric, outside, server
from tests.lab.harness import eventually, is_ready, replaced
from tests.lab.ingresses import ingress, published
from tests.lab.observers import observing
from tests.lab.workloads import pod, service

ADDRESS = "198.18.0.247"
CONTROL_PLANES = ("cp1", "cp2")
EDGE_LEASE = "lbforge-ingress-edge"
FOREIGN = "192.0.2.99"
OF_TRAEFIK = ("--namespace=kube-system", "--selector=lbforge.io/add-on=traefik")
TRAEFIKS = ("classless", "annotated", "named")


def fetch(address, name, path="/", tls=False):
    # Traefik makes its own default certificate.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    secure = partial(http.client.HTTPSConnection, context=context)
    connection = (secure if tls else http.client.HTTPConnection)(address, timeout=10)
    try:
        connection.request("GET", path, headers={"Host": f"{name}.example.com"})
        response = connection.getresponse()
        assert response.status == 200, response.status
        return response.read().decode().strip()
    finally:
        connection.close()


def edge_pod(lab, node):
    made = pod(lab, f"edge-{node}", node=node)
    made["metadata"]["labels"] = {"app": "edge"}
    return made


def await_status(lab, name, addresses, seconds=60):
    def matches():
        assert published(lab)[name] == addresses
        return True

    eventually(matches, seconds)


def overwrite_status(lab, name):
    patch = f'{{"status":{{"loadBalancer":{{"ingress":[{{"ip":"{FOREIGN}"}}]}}}}}}'
    options = ("--subresource=status", "--type=merge", "--field-manager=rival")
    lab.kubectl("patch", "ingress", name, *options, f"--patch={patch}")


def versions(lab):
    found = lab.get("ingresses")["items"]
    return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in found}


def pod_images(lab, host):
    ctr = "$(ls /opt/lbforge/runtime-*/bin/ctr) -a /run/lbforge/containerd/containerd.sock"
    return lab.sh(host, f"{ctr} -n k8s.io images list")


@contextmanager
def killed(lab, container, hosts):
    for host in hosts:
        lab.sh(host, f"docker kill {container}")
    try:
        yield
    finally:
        for host in hosts:
            lab.sh(host, f"docker start {container}")


@pytest.fixture(scope="module", autouse=True)
def turned_on(lab):
    """The containers that turning it on replaced, and the pod images from before."""
    annotated = ingress("annotated")
    annotated["metadata"]["annotations"] = {"kubernetes.io/ingress.class": "traefik"}
    ingresses = [ingress("classless"), annotated, ingress("edge", "edge"), ingress("other", "x")]
    objects = [server(lab, "site"), service("site"), edge_pod(lab, "w1"), *ingresses]
    eventually(lambda: lab.get("serviceaccount", "default"))
    lab.apply(*objects)
    before, images = lab.all_containers(), pod_images(lab, "w1")
    with lab.reverted():
        with lab.edited() as document:
            block = document["load_balancer"]
            block["pools"].append({"name": "web", "addresses": [ADDRESS], "auto_assign": False})
            block["ingress_status"] = [
                {"class_name": "edge", "namespace": "default", "selector": {"app": "edge"}},
                {"class_name": "early", "publish_service": "absent/absent"},
            ]
            document["ingress"] = {"provider": "traefik", "address": ADDRESS, "pool": "web"}
        lab.lbforge("up")
        yield replaced(before, lab.all_containers()), images


def test_traefik_serves_an_ingress_at_the_address_in_its_status(lab):
    lab.apply(ingress("named", "traefik"))
    for name in TRAEFIKS:
        await_status(lab, name, [ADDRESS])
        assert outside(lab, fetch, ADDRESS, name).startswith("site-")
    assert outside(lab, fetch, ADDRESS, "named", "/", True).startswith("site-")
    assert published(lab)["other"] == []
    assert {p["spec"]["nodeName"] for p in lab.get("pods", *OF_TRAEFIK)["items"]} == {"w1", "w2"}
    assert "forbidden" not in lab.kubectl("logs", *OF_TRAEFIK, "--tail=-1")


def test_turning_it_on_touches_only_the_control_planes_agents(lab, turned_on):
    containers, images_before = turned_on
    assert containers == {(host, "lbforge-agent") for host in CONTROL_PLANES}
    assert "traefik" not in images_before + pod_images(lab, "cp1")
    lab.lbforge("plan", "--check")


def test_a_selector_publishes_the_nodes_of_ready_pods(lab):
    await_status(lab, "edge", [lab.addresses["w1"]])
    lab.apply(edge_pod(lab, "w2"))
    await_status(lab, "edge", [lab.addresses["w1"], lab.addresses["w2"]])


@pytest.mark.long
def test_a_successor_takes_over_from_a_killed_leader(lab):
    lab.apply(edge_pod(lab, "w2"))
    await_status(lab, "edge", [lab.addresses["w1"], lab.addresses["w2"]])
    await_status(lab, "classless", [ADDRESS])
    await_status(lab, "annotated", [ADDRESS])
    first, before = leader(lab, EDGE_LEASE), versions(lab)
    with killed(lab, "lbforge-agent", [first]):
        lab.kubectl("delete", "pod", "edge-w1", "--wait=false")
        await_status(lab, "edge", [lab.addresses["w2"]])
        assert leader(lab, EDGE_LEASE) != first
    assert replaced(before, versions(lab)) == {"edge"}
    eventually(lambda: not lab.kubectl("get", "pod/edge-w1", "--ignore-not-found"))
    lab.apply(edge_pod(lab, "w1"))


@pytest.mark.spends_lab  # Traefik's log keeps what a starting API server forbade it.
@pytest.mark.long
def test_an_api_outage_clears_nothing_and_writing_resumes(lab):
    await_status(lab, "classless", [ADDRESS])
    edge = [lab.addresses["w1"]]
    await_status(lab, "edge", edge)
    before, leading = versions(lab), f'leader{{lease="{EDGE_LEASE}"}}'
    holder = leader(lab, EDGE_LEASE)
    assert metric(lab, holder, leading)
    with killed(lab, "kube-apiserver", CONTROL_PLANES):
        eventually(lambda: not metric(lab, holder, leading), 30)
        assert outside(lab, fetch, ADDRESS, "classless").startswith("site-")
    eventually(lambda: lab.apply(ingress("late", "edge")) is None)
    await_status(lab, "late", edge, 90)
    assert replaced(before, versions(lab)) == {"late"}


def test_a_rival_writer_is_named(lab):
    lab.apply(ingress("contested", "edge"))
    eventually(lambda: published(lab)["contested"])
    overwrite_status(lab, "contested")
    selector = "--field-selector=reason=RivalStatusWriter"
    (event,) = eventually(lambda: lab.get("events", selector)["items"], 30)
    assert event["involvedObject"]["name"] == "contested"
    assert event["message"].startswith("rival overwrote")


@pytest.mark.long
def test_the_status_goes_with_the_last_pod_and_comes_back(lab):
    eventually(lambda: published(lab)["edge"])
    lab.kubectl("delete", "pods", "--selector=app=edge")
    await_status(lab, "edge", [], GONE_SECONDS + 60)
    lab.apply(edge_pod(lab, "w1"))
    await_status(lab, "edge", [lab.addresses["w1"]])


@pytest.mark.long
def test_new_flags_roll_traefik_with_no_failed_request(lab):
    lab.apply(ingress("rolled", "traefik"))
    await_status(lab, "rolled", [ADDRESS])
    outside(lab, fetch, ADDRESS, "rolled")
    before = versions(lab)["rolled"]

    def has_rolled():
        pods = lab.get("pods", *OF_TRAEFIK)["items"]
        flags = [each["spec"]["containers"][0]["args"] for each in pods if is_ready(each)]
        return len(pods) == 2 and ["--accesslog=true" in each for each in flags] == [True, True]

    with lab.reverted():
        with observing(lab, None, lambda: fetch(ADDRESS, "rolled")) as client:
            lab.set(
                "ingress.extra_args", {"accesslog": "yes", "entryPoints.my_port.address": ":9000"}
            )
            lab.lbforge("up")
            eventually(has_rolled)
        client.assert_no_failures()
        assert versions(lab)["rolled"] == before
        assert lab.info["workstation_address"] in lab.kubectl("logs", *OF_TRAEFIK)
        address = lab.get("pods", *OF_TRAEFIK)["items"][0]["status"]["podIP"]
        assert "404" in lab.sh("w1", f"curl -sm5 --noproxy '*' {address}:9000")


@pytest.mark.long
def test_a_new_load_balancer_class_makes_the_service_again(lab):
    lab.apply(ingress("reclassed", "traefik"))
    with lab.reverted():
        lab.set("load_balancer.class_name", "example.com/other")
        lab.lbforge("up")
        (remade,) = lab.get("services", *OF_TRAEFIK)["items"]
        assert remade["spec"]["loadBalancerClass"] == "example.com/other"
        assert outside(lab, fetch, ADDRESS, "reclassed").startswith("site-")


@pytest.mark.spends_lab
def test_turning_it_off_removes_only_what_lbforge_made(lab):
    await_status(lab, "classless", [ADDRESS])
    overwrite_status(lab, "other")
    with lab.edited() as document:
        block = document["load_balancer"]
        del document["ingress"], block["ingress_status"], block["pools"][-1]
    lab.lbforge("up")

    left = {name: addresses for name, addresses in published(lab).items() if addresses}
    assert left == {"other": [FOREIGN]}
    kinds = "ingressclass,service,deployment,pdb,clusterrole,clusterrolebinding,serviceaccount"
    assert lab.get(kinds, *OF_TRAEFIK)["items"] == []
    assert "lbforge-ingress-" not in lab.kubectl("get", "leases", "--namespace=kube-system")
    images = pod_images(lab, "w1")
    assert "traefik" not in images
    assert "coredns" in images

    # Someone else's object under one of our names is not up for removal.
    lab.kubectl("create", "serviceaccount", "traefik", "--namespace=kube-system")
    lab.lbforge("plan", "--check")
