import json

from lbforge.services.addons import rbac, traefik
from tests.unit.plan.clusters import make_cluster, processes, roles

POOLS = {"pools": [{"name": "main", "addresses": ["198.51.100.0/28"]}]}


def cluster(hosts=None, **ingress):
    return make_cluster(hosts, load_balancer=POOLS, ingress={"provider": "traefik", **ingress})


def pod_spec(hosts=None, **ingress):
    return traefik.objects(cluster(hosts, **ingress))[-1]["spec"]["template"]["spec"]


def test_every_object_can_be_found_again_for_removal():
    made = traefik.objects(cluster())
    assert {each["kind"] for each in made} == traefik.PATHS.keys()
    for each in made:
        assert traefik.PATHS[each["kind"]].endswith(f"/{each['metadata']['name']}")
        assert traefik.OWNER_LABEL in each["metadata"]["labels"]


def test_a_users_flag_wins_in_any_case_and_stays_text():
    arguments = pod_spec(extra_args={"Global.CheckNewVersion": "$(HOME)"})["containers"][0]["args"]
    assert [a for a in arguments if "checknew" in a.lower()] == [
        "--Global.CheckNewVersion=$$(HOME)"
    ]


def test_the_image_goes_wherever_a_pod_may():
    def homes(hosts=None, **ingress):
        return len(traefik.homes(cluster(hosts, **ingress).config))

    tolerations = [{"key": "edge", "effect": "NoExecute", "tolerationSeconds": 0}]
    assert (homes(), homes(roles(3, 0)), homes(tolerations=tolerations)) == (2, 3, 5)
    assert pod_spec(tolerations=tolerations)["tolerations"] == tolerations
    assert pod_spec(roles(3, 0))["tolerations"]


def test_only_control_planes_write_status():
    on, off = cluster(), make_cluster(load_balancer=POOLS)
    assert processes(on, "w1") == processes(off, "w1")
    assert "kube-system/traefik" in processes(on)["lbforge-agent"].files["agent.json"].content
    granting = [o for o in rbac.objects(on) if "ingresses" in json.dumps(o)]
    assert [o["metadata"]["name"] for o in granting] == ["lbforge:control-plane-agent"]
    assert "ingresses" not in json.dumps(rbac.objects(off))
