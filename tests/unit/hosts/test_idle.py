import platform
import subprocess
from pathlib import Path

import pytest

from lbforge.hosts.docker.idle import program_for
from lbforge.waiting import wait_until


@pytest.mark.skipif(platform.system() != "Linux", reason="it is a Linux program")
def test_the_program_sleeps_whatever_its_arguments(tmp_path):
    program = tmp_path / "idle"
    program.write_bytes(program_for(platform.machine()))
    program.chmod(0o755)
    with subprocess.Popen([program, "--any=flag"]) as process:
        try:
            status = Path(f"/proc/{process.pid}/stat")
            wait_until(
                lambda: None if "(idle) S" in status.read_text() else status.read_text(),
                seconds=30,
                failure="it did not fall asleep",
            )
            assert process.poll() is None
        finally:
            process.kill()
