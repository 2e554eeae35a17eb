from dataclasses import replace

from lbforge.config.flags.ports import own_listeners
from lbforge.pki.keyring import BlankKeyring
from lbforge.plan.hosts import plan_hosts
from lbforge.plan.waves import STAGES
from lbforge.services.components import ALIASES, CERTIFICATE_HOLDERS, COMPONENTS, NAMES
from tests.unit.plan.clusters import with_every_component

EVERYTHING = with_every_component()
PROCESSES = plan_hosts(EVERYTHING)["cp1"].processes


def test_each_component_builds_the_process_of_its_name():
    assert tuple(process.name for process in PROCESSES.values()) == NAMES


def test_no_two_components_answer_to_one_name():
    aliases = [alias for component in COMPONENTS for alias in component.aliases]
    assert len({*NAMES, *ALIASES}) == len(NAMES) + len(aliases)


def test_no_two_components_listen_on_one_port():
    ports = [port for process in PROCESSES.values() for port in process.ports]
    assert len(set(ports)) == len(ports)


def test_the_loader_knows_every_port():
    known = {(each.owner, each.port) for each in own_listeners(EVERYTHING.config)}
    used = {(process.name, port) for process in PROCESSES.values() for port in process.ports}
    assert known == used, "list it in config/flags/ports.py"


def test_no_reload_would_signal_the_hosts_init():
    reloaded = [p for p in PROCESSES.values() if p.reload_signal and (p.live_files or p.seed_files)]
    assert reloaded
    assert not [process.name for process in reloaded if process.in_host_namespaces]


def test_every_component_has_a_turn_in_a_rollout():
    assert {name for stage in STAGES for name in stage.processes} == set(NAMES)


def test_the_certificate_holders_are_those_that_ask_the_keyring_for_one():
    def asks(component):
        subjects = []

        class Recorder(BlankKeyring):
            def issue(self, subject, authority="kubernetes"):
                subjects.append(subject)
                return super().issue(subject, authority)

        component.process(replace(EVERYTHING, keyring=Recorder()), EVERYTHING.members[0])
        return bool(subjects)

    assert tuple(each.name for each in COMPONENTS if asks(each)) == CERTIFICATE_HOLDERS
