import threading
import time

import pytest

from lbforge.commands.status.survey import Survey, UnansweredError


def test_what_has_answered_is_kept_past_the_deadline_and_nothing_more_is_asked():
    survey, never = Survey(time.monotonic(), grace=0.5), threading.Event()
    early = survey.ask(lambda: "early")
    early.result()
    with pytest.raises(UnansweredError):
        survey.get(never.wait)
    with pytest.raises(UnansweredError):
        survey.get(never.set)
    assert (survey.answer(early), never.is_set()) == ("early", False)
    never.set()
