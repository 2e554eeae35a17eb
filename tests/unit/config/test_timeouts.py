import pytest

from lbforge.cluster.timeouts import Timeouts


@pytest.mark.parametrize(("text", "seconds"), [("300", 300), ("5m", 300), ("1h1m5s", 3665)])
def test_a_key_replaces_its_default_and_no_other(load, text, seconds):
    settings = load(f"timeouts: {{node_ready: {text}}}").timeouts
    assert Timeouts().with_settings(settings) == Timeouts(node_ready=seconds)


@pytest.mark.parametrize("text", ["0", "5", "-60", "25h", "500ms", "soon", "1.5m"])
def test_a_time_that_cannot_be_meant_is_refused(errors, text):
    (error,) = errors(f"timeouts: {{process_ready: {text}}}")
    assert "timeouts.process_ready" in error
