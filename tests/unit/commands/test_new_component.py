import os
import shutil
import subprocess
import sys
from pathlib import Path

import lbforge

EXAMPLE = Path(__file__).with_name("new_component")


def test_a_new_component_takes_one_file_and_one_line(tmp_path):
    services = shutil.copytree(Path(lbforge.__file__).parent, tmp_path / "lbforge") / "services"
    shutil.copy(EXAMPLE / "exporter.py", services)
    registry, line = services / "components.py", '"backup:COMPONENT",'
    registry.write_text(registry.read_text().replace(line, f'{line} "exporter:COMPONENT",'))

    done = subprocess.run(
        [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}/runs", EXAMPLE / "scenario.py"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
