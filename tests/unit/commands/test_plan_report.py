"""What a plan tells its reader, and the question before an outage."""

import os
import sys
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from lbforge.cli import consent
from lbforge.cli.options import Format
from lbforge.cli.output import Output
from lbforge.cli.reports.plan import plan_report
from lbforge.cluster.desired.restart import Restart
from lbforge.cluster.desired.strategy import Strategy
from lbforge.commands.converge import converge, preview
from lbforge.commands.etcd.defrag import defragment
from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.config.paths import state_path
from lbforge.config.sections.upgrade_strategy import MaxUnavailable
from lbforge.errors import RefusedError
from lbforge.pki.rotation import begin_encryption
from lbforge.state.store import save_state
from tests.unit.commands.test_endpoint import VIP
from tests.unit.commands.test_keys import years_later  # noqa: F401
from tests.unit.commands.world import NEW
from tests.unit.plan.clusters import CONTROL, roles

WORKER, SERVER = ["worker"], ["controlplane"]


def flags(service="kube-api", **given):
    return {service: {"extra_args": {k.replace("_", "-"): v for k, v in given.items()}}}


def text_of(plan):
    return plan_report(plan)[1]


def changes_in(plan):
    return [line.strip() for line in text_of(plan).partition("\n\n")[0].splitlines()[1:]]


def test_a_new_pool_reads_as_a_new_pool(running):
    world = running()
    assert text_of(world.plan()) == "No changes."
    plan = world.plan(load_balancer={"pools": [{"name": "web", "addresses": ["192.0.2.128/28"]}]})
    assert text_of(plan).splitlines() == [
        "Changes:",
        "  load_balancer.pools: add pool web (192.0.2.128/28)  [cp1, cp2, cp3]",
        "  add lbforge-vips  [all hosts]",
        "",
        "Summary:",
        "  Add:      5 containers",
        "  Change:   5 containers",
        "  Remove:   nothing",
        "  Restarts: after an etcd snapshot, in this order:",
        "            1. lbforge-agent on cp1, then cp2 + w1, then cp3 + w2",
        "  Drains:   none; no pod is evicted",
        "  Outage:   none",
    ]


def test_a_new_cluster_is_short_however_large(bare):
    text = text_of(bare(roles(3, 20)).plan())
    assert "nodes: add w1, w2, w3, w4, w5, w6 and 14 more (worker)" in text
    assert "Add:      23 hosts, " in text
    assert len(text.splitlines()) < 12


def test_an_upgrade_names_its_order_and_its_drains(running):
    world = running(roles(3, 9))
    plan = world.plan(
        "upgrade",
        Strategy(max_unavailable_worker=MaxUnavailable.parse("3")),
        kubernetes_version=NEW,
    )
    text = text_of(plan)
    assert "kubernetes_version: v1.33.4 -> v1.34.3  [all hosts]" in changes_in(plan)
    assert "1. kube-apiserver on cp1, then cp2, then cp3\n" in text
    assert "kube-proxy on w1, then w2, w3, w4, w5, w6, w7 and 2 more, at most 3 at a time\n" in text
    assert "Drains:   cp1, cp2, cp3, w1, w2, w3 and 6 more, each before its restart" in text


def test_hosts_that_come_and_go(running):
    world = running()
    world.machines["w1"].powered = False
    labelled = {"role": CONTROL, "labels": {"rack": "a"}}
    world.edit({"cp1": labelled, "cp2": [*CONTROL, *WORKER], "cp3": CONTROL, "w3": WORKER})
    plan = world.plan(strategy=Strategy(max_unavailable_worker=MaxUnavailable.parse("3")))
    assert {
        "nodes: cp2 gains the role worker",
        "nodes: add w3 (worker)",
        "nodes: remove w1 (worker; not cleaned)",
        "nodes: remove w2 (worker; drained and cleaned)",
        "nodes.labels: set rack=a  [cp1]",
        "nodes.taints: remove all  [cp2]",
        "update the list of revoked access and removed hosts  [cp1, cp2, cp3]",
    } <= {*changes_in(plan)}
    for said in ("Remove:   2 hosts", "Drains:   w2, for good", "not w1, where", "needs --yes"):
        assert said in text_of(plan)


def test_flags_show_both_values_unless_they_are_secret(running):
    world = running(services=flags(max_requests_inflight="400", v="2", my_token="first"))
    assert changes_in(world.plan(services=flags(max_requests_inflight="800", my_token="next"))) == [
        "services.kube-api: flag v 2 -> (unset)  [cp1, cp2, cp3]",
        "services.kube-api.extra_args: max-requests-inflight 400 -> 800  [cp1, cp2, cp3]",
        "services.kube-api.extra_args: my-token is changed  [cp1, cp2, cp3]",
    ]


def test_pods_that_stay_through_a_restart_are_said_to(running):
    text = text_of(running(roles(1, 1)).plan(services=flags("kubelet", v="2")))
    assert "Drains:   not cp1, w1, whose pods keep running through the restart" in text


def test_drift_is_told_from_a_change_of_the_file(running):
    world = running()
    world.machines["w1"].by_name["kubelet"]["State"]["Status"] = "exited"
    del world.machines["w2"].by_name["kube-proxy"]
    files = world.machines["cp1"].files
    for path in [path for path in files if path.endswith("/agent.json")]:
        files[path] = (b'{"addresses": {"planner": {"pools": 7}}', 0o600)
    assert sorted(changes_in(world.plan())) == [
        "kube-proxy is missing and will be made again  [w2]",
        "kubelet is stopped and will be started  [w1]",
        "lbforge-agent gets lbforge's current settings  [cp1]",
    ]


def test_renewed_certificates_are_one_line(running):
    world = running()
    state = world.state
    keyring = replace(state.keyring, issued_at=state.keyring.issued_at + timedelta(seconds=1))
    save_state(state_path(world.path), replace(state, keyring=keyring, generation=99))
    assert changes_in(world.plan()) == ["certificates are renewed  [all hosts]"]


def test_what_waits_for_the_api_is_not_passed_over(running):
    world = running(roles(1, 0))
    world.machines["cp1"].by_name["kube-apiserver"]["State"]["Status"] = "exited"
    document, text = plan_report(world.plan())
    assert {"title": "add-ons", "reason": "the API does not answer"} in document["undecided"]
    assert "add-ons: not known yet, as the API does not answer" in text
    assert document["outages"] == []


def test_verbose_adds_every_step_and_field(running):
    text = plan_report(running().plan(services=flags(v="2")), verbose=True)[1]
    steps = [line.strip() for line in text.partition("Steps, in order:")[2].splitlines()]
    assert steps.index("take an etcd snapshot before the rollout") < steps.index("--v: (none) -> 2")
    assert steps.count("--v: (none) -> 2") == 3


@pytest.mark.parametrize(
    ("before", "after", "services", "outage"),
    [
        (roles(1, 0), None, flags(v="2"), "its only server, on cp1"),
        (roles(1, 0), None, flags("scheduler", v="2"), None),
        (roles(1, 0), None, flags("etcd", snapshot_count="9"), "only one member"),
        (roles(2, 0), None, flags("etcd", snapshot_count="9"), "only two members"),
        (roles(2, 0), None, flags(v="2"), None),
        (roles(3, 0), None, flags("etcd", snapshot_count="9"), None),
        # A new API server starts after the rollout, but a new etcd member before it.
        (roles(1, 0), roles(3, 0), flags(v="2"), "its only server"),
        (roles(1, 0), roles(3, 0), flags("etcd", snapshot_count="9"), None),
        ({"cp1": CONTROL, "cp2": SERVER}, roles(1, 0), flags(v="2"), None),
    ],
)
def test_an_outage_is_in_the_summary_exactly_when_one_is_due(
    running, before, after, services, outage
):
    world = running(before)
    world.edit(after or before)
    document, text = plan_report(world.plan(services=services))
    assert [outage in each for each in document["outages"]] == [True] * bool(outage)
    assert f"Outage:   {[*document['outages'], 'none'][0]}" in text


def test_an_unreachable_server_does_not_count_as_cover(running):
    world = running({"cp1": CONTROL, "cp2": SERVER})
    world.machines["cp2"].powered = False
    with pytest.raises(RefusedError, match="over the limit"):
        world.plan(services=flags(v="2"))
    world.edit(roles(1, 0))
    assert "its only server" in text_of(world.plan())


@pytest.mark.parametrize("endpoint", [{"host": "192.0.2.201"}, {"host": VIP, "port": 8443}, None])
def test_a_moved_endpoint_is_an_outage(running, endpoint):
    world = running(control_plane_endpoint={"host": VIP})
    (outage,) = plan_report(world.plan(control_plane_endpoint=endpoint))[0]["outages"]
    assert f"stop answering on https://{VIP}:6443" in outage


@contextmanager
def typed(monkeypatch, answer):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "w") as keys, os.fdopen(terminal) as stdin:
        print(answer, file=keys, flush=True)
        monkeypatch.setattr(sys, "stdin", stdin)
        yield


def perform(world, command, yes=False):
    out = Output(Format.TEXT)
    ask = consent.to_outages(out, yes)
    request = Request(command, world, check_ports=False, allow_outages=ask)
    world.events = []
    if command == "defrag":
        return defragment(world.config, world, out.progress, ask)
    if command in ("certificates", "authorities", "tokens", "encryption"):
        return rotate(world.config, request, out.progress, command)
    if command == "restart":
        request = replace(request, restart=Restart(frozenset({"etcd"}), frozenset()))
    else:
        world.settings["services"] = flags(v="2")
    return converge(world.config, request, out.progress)


@pytest.mark.parametrize(
    "command",
    ["up", "upgrade", "restart", "certificates", "authorities", "tokens", "encryption", "defrag"],
)
def test_a_no_on_the_terminal_changes_nothing(running, monkeypatch, capsys, command):
    world = running(roles(1, 0))
    before = world.ids(), world.state, dict(world.machines["cp1"].files)
    with typed(monkeypatch, "n"), pytest.raises(RefusedError, match="nothing was changed"):
        perform(world, command)
    assert "warning: " in capsys.readouterr().err.partition("despite the outage? [y/N]")[0]
    assert (world.ids(), world.state, world.machines["cp1"].files) == before


@pytest.mark.parametrize(("answer", "yes", "questions"), [("y", False, 1), ("n", True, 0)])
def test_a_rotation_asks_at_most_once(running, monkeypatch, capsys, answer, yes, questions):
    world = running(roles(1, 0))
    with typed(monkeypatch, answer):
        assert perform(world, "encryption", yes).changes
    assert capsys.readouterr().err.count("[y/N]") == questions


def test_a_no_is_a_refusal_in_an_unfinished_rotation_too(running, monkeypatch):
    world = running(roles(1, 0))
    keyring = begin_encryption(world.state.keyring)
    save_state(state_path(world.path), replace(world.state, keyring=keyring, generation=99))
    with typed(monkeypatch, "n"), pytest.raises(RefusedError, match="nothing was changed"):
        perform(world, "encryption")


def test_a_pipeline_goes_on_after_the_notice(running, capsys):
    assert perform(running(roles(1, 0)), "up").changes
    said = capsys.readouterr().err
    assert "[y/N]" not in said
    assert said.index("will have an outage") < said.index("snapshot")


def test_expired_certificates_need_no_question(running, years_later, monkeypatch, capsys):  # noqa: F811
    world = running(roles(1, 0))
    years_later()
    with typed(monkeypatch, "n"):
        assert perform(world, "authorities").changes
    assert "outage" not in capsys.readouterr().err


def test_a_plan_for_the_workers_only_leaves_the_rest_out(running):
    world = running(roles(1, 1))
    world.edit(roles(1, 2))
    world.settings["services"] = flags(v="2")
    request = Request("up", world, check_ports=False, workers_only=True)
    text = text_of(preview(world.config, request, world))
    assert "nodes: add w2 (worker)" in text
    assert "kube-api" not in text
    assert "Outage:   none" in text
