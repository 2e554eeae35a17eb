"""Values that would be accepted and then mean something else."""

from datetime import timedelta

import pytest

SIXTEEN = ", ".join(f"192.0.2.{n}" for n in range(16))


def password(text):
    return f"private_registries:\n- url: r.example.com\n  user: u\n  password: {text}\n"


def audit(rule):
    policy = f"{{policy: {{rules: [{{level: None, {rule}}}]}}}}"
    return f"services: {{kube-api: {{audit_log: {{configuration: {policy}}}}}}}"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (password("${PW}"), "{from_env: NAME}"),
        (password("'$REGISTRY_PW'"), "{from_env: NAME}"),
        (password("${PW:-a}"), "fill it in"),
        (password("'{{ registry_password }}'"), "fill it in"),
        ("bastion_host: {address: b, user: '${USER}'}", "fill it in"),
        ("dns: {stubdomains: {svc.cluster.local: 192.0.2.53}}", "cluster's own names"),
        ("dns: {stubdomains: {Default.svc.cluster.local.: 192.0.2.53}}", "cluster's own names"),
        (audit("verbs: ['*']"), "matches nothing in verbs"),
        (audit("userGroups: '*'"), "matches nothing in userGroups"),
        (audit("resources: [{group: core, resources: secrets}]"), "`group: ''`"),
        ("ssh_key_path: $HOME/.ssh/id", "start the path with ~"),
        ("private_registries: [{url: '', user: u, password: p}]", "url: is blank"),
        ("private_registries: [{url: , mirrors: m.example.com}]", "url: is blank"),
        (f"dns: {{upstreamnameservers: [{SIXTEEN}]}}", "1 to 15 servers"),
        ("dns: {upstreamnameservers: 127.0.0.53}", "CoreDNS's own pod"),
        ("dns: {stubdomains: {a.test: '10.43.0.10:53'}}", "CoreDNS itself"),
        ("dns: {stubdomains: {a.test: 192.0.2.1, A.test.: 192.0.2.2}}", "a.test is already used"),
        ("certificates: {lifetime: 12m}", "365d for 12 months, or 12min"),
        (audit("namespaces: ''"), "matches everything"),
        (audit("resources: [{resources: ''}]"), "matches everything"),
        (audit("resources: [{group: apps/v1}]"), "no version"),
        (audit("resources: [{resourceNames: a}]"), "needs `resources`"),
        (audit("nonResourceURLs: /a, namespaces: b"), "cannot be in one rule"),
        (audit("nonResourceURLs: healthz"), "starts with /"),
    ],
)
def test_it_is_refused_with_what_was_meant(errors, text, advice):
    (error,) = errors(text)
    assert advice in error


@pytest.mark.parametrize(
    ("written", "meant"),
    [("' a b '", " a b "), ("|\n    a b", "a b"), ("a${B}", "a${B}"), ("$ecret", "$ecret")],
)
def test_a_password_stays_as_it_is(load, written, meant):
    assert load(password(written)).private_registries[0].login == ("u", meant)


@pytest.mark.parametrize("written", ["2m", "2min"])
def test_a_lifetime_of_minutes_is_named(load, written):
    config = load(f"certificates: {{lifetime: {written}}}")
    assert config.certificates.lifetime == timedelta(minutes=2)
    assert "stops working 2min after" in config.warnings[0]


def test_an_audit_rule_matches_what_it_names(load):
    log = load(audit("verbs: 'GET, list', namespaces: ['']")).services.kube_api.audit_log
    assert log.configuration.policy.document()["rules"] == [
        {"level": "None", "verbs": ["get", "list"], "namespaces": [""]}
    ]


@pytest.mark.parametrize("domain", ["consul.cluster.local", "far.svc.cluster.local"])
def test_a_stub_domain_may_lie_beside_the_clusters_own_names(load, domain):
    assert domain in load(f"dns: {{stubdomains: {{{domain}: 192.0.2.53}}}}").dns.stubdomains
