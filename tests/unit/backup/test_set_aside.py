import shutil
import subprocess

import pytest

from lbforge.phases.restore import data


@pytest.mark.parametrize("had_data", [True, False], ids=["old member", "new member"])
@pytest.mark.parametrize("lines", range(4, data._SWAP.count("\n") + 1))
def test_setting_aside_that_is_cut_short_and_repeated_keeps_the_old_data_in_one_place(
    tmp_path, lines, had_data
):
    def swap(attempt, lines=None):
        shutil.rmtree(tmp_path / "restoring", ignore_errors=True)
        (tmp_path / "restoring/member" / attempt).mkdir(parents=True)
        script = "\n".join(data._SWAP.replace("cd /data", "").splitlines()[:lines])
        command = ["sh", "-ec", script.replace("sync -f", ":"), "aside", "member", attempt]
        subprocess.run(command, cwd=tmp_path, check=True)

    if had_data:
        (tmp_path / "member/old").mkdir(parents=True)
    swap("first", lines)
    swap("second")
    assert [path.name for path in tmp_path.glob("member/*")] == ["second"]
    assert [path.name for path in tmp_path.glob("aside/member/*")] == ["old"] * had_data
