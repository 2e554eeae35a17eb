"""Reading what `status` finds."""

from tests.lab.harness import eventually


def finding(lab, area, words="", seconds=60):
    """Waits for such a problem, and returns it."""

    def found():
        report = lab.json("status", status=1)
        problems = [each for each in report["findings"] if each["severity"] == "problem"]
        assert all(each["hint"] for each in problems)
        matches = [each for each in problems if each["area"] == area and words in each["message"]]
        assert matches, report
        return matches[0]

    return eventually(found, seconds)
