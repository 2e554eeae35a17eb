"""Cluster files with SSH configs, read by the real ssh. Nothing connects."""

from dataclasses import replace

import pytest

from lbforge.cluster.desired.state import choose_software
from lbforge.cluster.kubeconfig import admin_kubeconfig
from lbforge.cluster.members import former_nodes, login_of
from lbforge.config.loader import parse_config
from lbforge.config.paths import HostPaths
from lbforge.errors import InputError
from lbforge.hosts import fleet
from lbforge.hosts.ssh.config import SshConfig
from lbforge.hosts.ssh.hostkeys import HostKeyPolicy
from lbforge.hosts.ssh.routes import Router
from lbforge.progress import Progress
from lbforge.state.model import StoredHost, new_state
from tests.lab.harness import LBFORGE, run
from tests.unit.hosts.keys import new_private_text

ALIAS = "Host cp1\n HostName 192.0.2.1\n User ops\n Port 2222\n"


class Warnings(Progress, list):
    warn = list.append


@pytest.fixture
def cluster(dot_ssh):
    def write(ssh_config, *nodes, rest=""):
        (dot_ssh / "config").write_text(ssh_config)
        listed = [
            f"{{{node}, role: etcd controlplane worker}}" for node in nodes or ["address: cp1"]
        ]
        path = dot_ssh.parent / "cluster.yml"
        path.write_text(f"nodes: [{', '.join(listed)}]\n{rest}")
        return parse_config(path.read_text(), path)

    return write


def only_route(config, progress=None):
    return Router(config, Progress() if progress is None else progress).to(config.nodes[0])


def way(route):
    return [*(way(route.jump) if route.jump else ()), f"{route.user}@{route.place}"]


def state_of(config):
    hosts = {
        n.name: StoredHost(
            address=n.address,
            internal_address=n.address,
            ip="10.0.0.1",
            roles=n.role,
            login=login_of(config, n),
        )
        for n in config.nodes
    }
    software = choose_software(config, None, refresh=False)
    return replace(new_state(config, software), stage="formed", hosts=hosts)


@pytest.mark.parametrize(
    ("stated", "expected", "pin"),
    [
        ("", "ops@192.0.2.1:2222", "cp1"),
        (", user: me, port: 22", "me@192.0.2.1:22", "cp1"),
        (", port: 23", "ops@192.0.2.1:23", "[cp1]:23"),
        (r", user: 'CORP\me'", r"CORP\me@192.0.2.1:2222", "cp1"),
    ],
)
def test_the_file_outranks_the_config_and_names_the_pin(cluster, stated, expected, pin):
    route = only_route(cluster(ALIAS, f"address: cp1{stated}"))
    assert (route.name, way(route), route.pin) == ("cp1", [expected], pin)


@pytest.mark.parametrize("stated", ["", ", port: 22", ", port: 23, user: me"])
def test_a_host_that_left_the_file_is_reached_as_before(cluster, stated):
    ssh_config = ALIAS.replace("cp1", "CP1")
    before, after = cluster(ssh_config, f"address: CP1{stated}"), cluster(ssh_config, "address: b")
    (former,) = former_nodes(after, state_of(before))
    assert Router(after, Progress()).to(former) == only_route(before)
    assert (former.name, only_route(before).hostname) == ("cp1", "192.0.2.1")


def test_include_match_and_tokens(cluster, dot_ssh):
    (dot_ssh / "more").write_text(
        "Match originalhost cp* user me exec true\n HostName %h.example.com\n"
        ' IdentityFile "~/my keys/%r@%h"\n ProxyCommand tunnel %n %h:%p 100%%\n ConnectTimeout 90\n'
    )
    config = f"IgnoreUnknown UseKeychain\nUseKeychain yes\nInclude {dot_ssh}/mor*\n"
    route = only_route(cluster(config, "address: cp1, user: me"))
    assert route.identity_files == (dot_ssh.parent / "my keys/me@cp1.example.com",)
    assert (route.command, route.seconds) == ("tunnel cp1 cp1.example.com:22 100%", 90)


def test_a_chain_of_jumps(cluster):
    route = only_route(
        cluster(
            f"{ALIAS} ProxyJump a,me@[2001:db8::1]:23,ssh://c:24\n"
            "Host a\n ProxyJump first\nHost c\n ProxyJump ignored\nHost *\n User all\n"
        )
    )
    assert way(route)[:-1] == ["all@first:22", "all@a:22", "me@[2001:db8::1]:23", "all@c:24"]


@pytest.mark.parametrize("proxy", ["ProxyJump gate", "ProxyJump other", "ProxyCommand nc %h %p"])
def test_a_bastion_host_is_the_whole_way(cluster, proxy):
    config = cluster(f"{ALIAS}Host *\n {proxy}\n", rest="bastion_host: {address: gate, user: me}")
    route = only_route(config)
    assert way(route) == ["me@gate:22", "ops@192.0.2.1:2222"]
    assert (route.command, route.jump.command) == (None, None)


def test_another_file_or_none(cluster, dot_ssh, monkeypatch):
    (dot_ssh.parent / "site").write_text("HostName site\nUser other")
    assert way(only_route(cluster(ALIAS, rest="ssh_config: site"))) == ["other@site:22"]
    with pytest.raises(InputError, match="cp1: no user"):
        only_route(cluster(ALIAS, rest="ssh_config: none"))
    with pytest.raises(InputError, match=r"gone.*No such file"):
        only_route(cluster(ALIAS, "address: cp1, user: me", rest="ssh_config: gone"))
    monkeypatch.setenv("LBFORGE_SSH_CONFIG", "none")
    config = cluster(ALIAS, "address: cp1, user: me", rest="ssh_config: site")
    assert way(only_route(config)) == ["me@cp1:22"]


@pytest.mark.parametrize(("text", "cause"), [("Nonsense yes", "line 2"), ("", "no ssh command")])
def test_a_config_that_ssh_cannot_read_is_not_passed_over(cluster, monkeypatch, text, cause):
    if cause == "no ssh command":
        monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=cause):
        only_route(cluster(f"StrictHostKeyChecking yes\n{text}", "address: cp1, user: me"))


def test_a_proxy_that_cannot_be_used_is_left_out_and_the_rest_holds(cluster):
    text, warnings = "ProxyJump gate\nStrictHostKeyChecking yes", Warnings()
    route = only_route(cluster(text, "address: cp1, user: me"), warnings)
    assert (way(route), route.rules.strict_because) == (["me@cp1:22"], "StrictHostKeyChecking")
    assert "loop" in warnings[0]
    with pytest.raises(InputError, match="loop"):
        only_route(cluster(text))


def test_the_systems_config_counts_wherever_home_is(dot_ssh):
    (dot_ssh / "system").write_text("RequiredRSASize 4096\nUser nobody")
    (dot_ssh / "config").write_text("Host cp1\n User ops\nHost other\n Port 1")
    options = SshConfig(None, str(dot_ssh / "system")).options("cp1", {})
    assert (options["user"], options["requiredrsasize"]) == (["ops"], ["4096"])


def test_a_user_name_never_reaches_a_shell(cluster, dot_ssh):
    ssh_config = f'ProxyCommand tunnel %r\nMatch exec "echo %r >{dot_ssh}/seen"\n'
    with pytest.raises(InputError, match="cannot go into a ProxyCommand"):
        only_route(cluster(ssh_config, "address: cp1, user: 'me;too'"))
    assert "too" not in (dot_ssh / "seen").read_text()


@pytest.mark.parametrize("command", [["validate"], ["plan", "--offline"]])
def test_offline_commands_do_not_read_the_config(cluster, dot_ssh, command):
    config = cluster(f'Match exec "touch {dot_ssh}/read"\n')
    run([*LBFORGE, *command, f"--config={config.path}"])
    assert not (dot_ssh / "read").exists()
    only_route(config)
    assert (dot_ssh / "read").exists()


def test_two_aliases_of_one_host_are_refused(cluster, dot_ssh):
    (dot_ssh / "id_ed25519").write_text(new_private_text())
    config = cluster("HostName 127.0.0.1\nProxyCommand false", "address: a", "address: b")
    policy = HostKeyPolicy({}, accept=(), strict=False)
    with (
        pytest.raises(InputError, match="leads both a and b to"),
        fleet.connect(config, HostPaths("/"), policy, Progress()),
    ):
        pass


@pytest.mark.parametrize(
    ("text", "host", "name"),
    [
        ("User ops", "cp1", None),
        ("HostName 2001:db8::1", "[2001:db8::1]", "cp1"),
        ("HostName 127.0.0.1\nPort 2222", "10.0.0.1", "cp1"),
        ("HostName i-0abc\nProxyCommand tunnel %h", "10.0.0.1", "cp1"),
    ],
)
def test_the_kubeconfig_leads_to_the_host_behind_an_alias(cluster, text, host, name):
    config = cluster(text)
    for entry in admin_kubeconfig(config, state_of(config), ["cp1"])["clusters"]:
        assert entry["cluster"]["server"] == f"https://{host}:6443"
        assert entry["cluster"].get("tls-server-name") == name
