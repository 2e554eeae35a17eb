"""`check` beside the other files' settings: dual stack, restricted pods, a proxy, DNS servers."""

import yaml

from tests.lab.checks import FROM_EVERY_NODE, passes


def test_check_passes_with_a_cordoned_node(lab):
    lab.kubectl("cordon", "w1")
    try:
        passed, skipped = passes(lab)
    finally:
        lab.kubectl("uncordon", "w1")
    assert passed >= {(name, host) for name in FROM_EVERY_NODE for host in lab.addresses}
    has_upstream = "dns" in yaml.safe_load(lab.config.read_text())
    assert ("dns-outside", "w1") in (passed if has_upstream else skipped)
