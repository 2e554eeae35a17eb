"""Where each part of a YAML document is in its text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from lbforge.config.parse.documents import Parser


@dataclass
class Part:
    """A scalar, an alias, a list or a mapping, with its anchor and tag."""

    event: Any
    start: int
    end: int
    children: list["Part"] = field(default_factory=list)

    @property
    def is_alias(self) -> bool:
        return isinstance(self.event, yaml.AliasEvent)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_list(self) -> bool:
        return isinstance(self.event, yaml.SequenceStartEvent)

    @property
    def is_merge_key(self) -> bool:
        return bool(self.event.value == "<<" and not self.event.style)

    @property
    def entries(self) -> list[tuple["Part", "Part"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    @property
    def last_line(self) -> int:
        """Where its last value starts."""
        return self.children[-1].last_line if self.children else self.event.start_mark.line + 1

    @property
    def holds_anchor(self) -> bool:
        own = self.event.anchor and not self.is_alias
        return bool(own) or any(child.holds_anchor for child in self.children)


def layout_of(text: str) -> Part:
    """Of text that `read_documents` has accepted, with one mapping and `\\n` between lines."""
    line_starts = [0, *(found.end() for found in re.finditer("[\n\x85\u2028\u2029]", text))]
    line_starts.append(len(text))
    events: Iterator[Any] = yaml.parse(text, Parser)

    def offset(mark: Any) -> int:
        return int(line_starts[mark.line] + mark.column)

    def part_from(event: Any) -> Part:
        part = Part(event, offset(event.start_mark), offset(event.end_mark))
        if isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                part.children.append(part_from(inner))
            # The parser ends a block only after the comments that belong to the next one.
            part.end = offset(inner.end_mark) if event.flow_style else part.children[-1].end
        elif getattr(event, "style", None) in ("|", ">"):
            keeps_blank_lines = event.value.endswith("\n\n")
            written = text[part.start : part.end]
            part.end = part.start + len(written[:-1] if keeps_blank_lines else written.rstrip())
        return part

    return part_from(next(e for e in events if isinstance(e, yaml.MappingStartEvent)))
