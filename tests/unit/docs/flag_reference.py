"""The table of flags as Markdown."""

from collections import defaultdict

from lbforge.config.flags.table import FLAGS
from tests.unit.docs.manual import table


def flag_reference():
    return "\n\n".join(f"### `{name}`\n\n{table_of(rows)}" for name, rows in FLAGS.items())


def table_of(rules):
    alike = defaultdict(list)
    for flag, rule in rules.items():
        meaning = f"Checked: {rule.text}." if rule.accepts else rule.text
        alike[meaning, rule.live.value if rule.live else ""].append(f"`{flag}`")
    rows = [(", ".join(flags), *cells) for cells, flags in alike.items()]
    width = 3 if any(live for _, live in alike) else 2
    return table(("Flags", "Your value", "On a live cluster")[:width], (r[:width] for r in rows))
