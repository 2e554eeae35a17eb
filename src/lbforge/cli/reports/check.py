"""`check` as a JSON document and as text. The JSON fields are a contract."""

from collections.abc import Sequence
from dataclasses import asdict

from lbforge.cli.reports.text import Report, counted, listed, table
from lbforge.plan.findings import Finding


def check_report(findings: Sequence[Finding]) -> Report:
    failed = [finding for finding in findings if not finding.passed]
    rows = [("CHECK", "RESULT", "HOSTS")]
    for name in dict.fromkeys(finding.name for finding in findings):
        for result in ("FAILED", "passed", "skipped"):
            if own := [f for f in findings if f.name == name and _result(f) == result]:
                rows.append((name, result, listed(sorted(f.host for f in own if f.host)) or "-"))
    skips = dict.fromkeys(f"{f.name}: {f.detail}" for f in findings if f.skipped)
    faults = [f"{f'{f.host}: ' if f.host else ''}{f.name}: {f.detail}" for f in failed]
    verdict = f"{counted(len(failed), 'check')} failed:" if failed else "Workloads work."
    parts = [table(rows), *(["\n  ".join(["Skipped:", *skips])] if skips else [])]
    return {
        "passed": not failed,
        "checks": [asdict(finding) for finding in findings],
    }, "\n\n".join([*parts, "\n  ".join([verdict, *faults])])


def _result(finding: Finding) -> str:
    return "skipped" if finding.skipped else "passed" if finding.passed else "FAILED"
