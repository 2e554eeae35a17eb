import pytest

from lbforge.waiting import Deadline, DeadlineError, wait_until


def seconds_until_it_passes(line_at):
    now = 0
    deadline = Deadline(10, lambda: now)
    for now in range(100):
        deadline.note([line_at(now)])
        if deadline.has_passed:
            break
    return now


def test_a_line_that_only_repeats_itself_is_no_progress():
    assert seconds_until_it_passes(lambda t: f"12:00:{t}.5 retry {t} of 7f{t}ab failed") == 10


def test_lines_that_take_turns_are_progress_only_once():
    assert seconds_until_it_passes(lambda t: ("refused", "timed out")[t % 2]) == 11


def test_the_deadline_counts_from_the_last_progress():
    assert seconds_until_it_passes(lambda t: "loading" if t < 8 else "syncing") == 18


def test_endless_progress_is_bounded():
    assert seconds_until_it_passes(lambda t: "a" * (t + 1)) == 30


def test_the_error_names_the_key():
    with pytest.raises(DeadlineError, match=r"raise timeouts\.node_ready"):
        wait_until(lambda: "NotReady", seconds=0, failure="not Ready", key="node_ready")
