"""`version` as a JSON document and as text. The JSON fields are a contract."""

from dataclasses import asdict

from lbforge.cli.reports.text import Report
from lbforge.commands.status.version import Version


def version_report(found: Version) -> Report:
    lines = [f"Server Version: {found.version}"]
    if found.upgrade:
        lines += [f"But {found.upgrade}.", "Finish it with `lbforge upgrade`."]
    upgrade = found.upgrade and asdict(found.upgrade)
    return {"version": found.version, "upgrade": upgrade}, "\n".join(lines)
