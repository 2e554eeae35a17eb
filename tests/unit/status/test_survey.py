import threading
import time

import pytest

from lbforge.commands.status.survey import Survey, UnansweredError


def test_what_has_answered_is_kept_past_the_deadline_and_nothing_more_is_asked():
    survey, never = Survey(time.monotonic(), grace=0.5, longest=60), threading.Event()
    survey.hurry()
    early = survey.ask(lambda: "early")
    early.result()
    with pytest.raises(UnansweredError):
        survey.get(never.wait)
    with pytest.raises(UnansweredError):
        survey.get(never.set)
    assert (survey.answer(early), never.is_set()) == ("early", False)
    never.set()


def test_a_slow_answer_is_waited_for_while_nothing_is_known_to_be_wrong():
    survey = Survey(time.monotonic(), grace=0.01, longest=60)
    assert survey.get(lambda: time.sleep(0.3) or "late") == "late"
