"""Edits a YAML text until it reads as the given data, and leaves the rest of it as it was written.

A round trip through a YAML library would respell values, and could not change one user of an anchor
without the others.
"""

import re
from typing import Any, ClassVar

import yaml

from lbforge.config.parse.documents import NULLS, Mapping, Quoted, Sequence, text_of
from lbforge.config.rke.layout import Part

_GONE = object()
_NO_WRAP = 1 << 30


class _Dumper(yaml.SafeDumper):
    """Quotes only what the loader would read otherwise, and writes no anchors."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text and not text.endswith("\n\n") else None
        if re.search("[\x85\u2028\u2029]|\n\n$|^\n", text):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(f"({'|'.join(NULLS)})$"), None)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), None)
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Quoted, _Dumper.represent_text)
_Dumper.add_representer(Mapping, _Dumper.represent_dict)
_Dumper.add_representer(Sequence, _Dumper.represent_list)


def dump(data: object, *, flow: bool = False) -> str:
    return yaml.dump(
        data,
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=_NO_WRAP,
    )


def rewrite(text: str, top: Part, wanted: dict[str, Any]) -> str:
    """`text` ends with a line break."""
    editor = _Editor(text)
    editor.fit(top, wanted)
    pieces, done = [], 0
    # Stable, so that what is added at one place stays in order, the innermost first.
    for start, end, new in sorted(editor.edits, key=lambda edit: edit[:2]):
        pieces += [text[done:start], new]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _inline(value: object) -> str:
    return dump([value], flow=True).strip()[1:-1]


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text
        self.edits: list[tuple[int, int, str]] = []
        # What each anchor that is still there now stands for.
        self._anchors: dict[str, Any] = {}

    def fit(self, part: Part, wanted: Any) -> bool:
        """False, and no edit, if the part must be written anew."""
        if part.is_alias:
            return bool(self._anchors.get(part.event.anchor, _GONE) == wanted)
        if part.is_mapping:
            fits = isinstance(wanted, dict) and self._fit_mapping(part, wanted)
        elif part.is_list:
            fits = isinstance(wanted, list) and self._fit_list(part, wanted)
        else:
            fits = text_of(part.event) == wanted
        if fits and part.event.anchor:
            self._anchors[part.event.anchor] = wanted
        return fits

    def _fit_list(self, part: Part, wanted: list[Any]) -> bool:
        if len(wanted) != len(part.children):
            return False
        for child, item in zip(part.children, wanted, strict=True):
            if not self.fit(child, item):
                self._replace(child, _inline(item))
        return True

    def _fit_mapping(self, part: Part, wanted: dict[str, Any]) -> bool:
        entries = part.entries
        own = {key.event.value for key, _ in entries if not key.is_merge_key}
        if not own & wanted.keys() and not any(key.is_merge_key for key, _ in entries):
            return not entries and not wanted
        missing = {name: value for name, value in wanted.items() if name not in own}
        stays = [self._fit_entry(part, key, value, wanted, missing) for key, value in entries]
        if not any(stays):
            return False
        last = max(index for index, kept in enumerate(stays) if kept)
        for index in (index for index, kept in enumerate(stays) if not kept):
            self._remove(part, index, has_successor=index < last, is_leading=not any(stays[:index]))
        if missing and part.event.flow_style:
            end = entries[last][1].end
            self.edits.append((end, end, f", {_inline(missing)[1:-1]}"))
        elif missing:
            end, indent = self._line_end(part.end) + 1, self._indent(entries[0][0])
            self.edits.append((end, end, f"{indent}{self._block(missing, indent)}\n"))
        return True

    def _fit_entry(
        self, mapping: Part, key: Part, value: Part, wanted: dict[str, Any], missing: dict[str, Any]
    ) -> bool:
        """Whether it stays. What it supplies is taken from `missing`."""
        name = key.event.value
        if key.is_merge_key:
            merged = self._merged(value)
            if merged is None or not merged.keys() <= wanted.keys():
                return False
            for inherited in [n for n in merged if missing.get(n, _GONE) == merged[n]]:
                del missing[inherited]
            return True
        if name not in wanted:
            if (extension := f"x-{name}") not in missing or key.event.style:
                return False
            self.edits.append((key.start, key.start, "x-"))
            name = extension
            del missing[name]
        if self.fit(value, wanted[name]):
            return True
        if mapping.event.flow_style:
            self._replace(value, _inline(wanted[name]), _inline(name) + ": ", key.start)
        else:
            self._replace(
                value, self._block({name: wanted[name]}, self._indent(key)), "", key.start
            )
        return True

    def _merged(self, value: Part) -> dict[str, Any] | None:
        merged: dict[str, Any] = {}
        for source in value.children if value.is_list else [value]:
            if not (source.is_alias and source.event.anchor in self._anchors):
                return None
            merged = {**self._anchors[source.event.anchor], **merged}
        return merged

    def _remove(self, mapping: Part, index: int, *, has_successor: bool, is_leading: bool) -> None:
        key, value = mapping.children[2 * index : 2 * index + 2]
        self._forget(value)
        first = mapping.children[0].start
        after_dash = self._text[self._line_start(first) : first].strip()
        if has_successor and (mapping.event.flow_style or (is_leading and after_dash)):
            span = key.start, mapping.children[2 * index + 2].start
        elif mapping.event.flow_style:
            span = mapping.children[2 * index - 1].end, value.end
        else:
            span = self._line_start(key.start), self._line_end(value.end) + 1
        self.edits.append((*span, ""))

    def _replace(self, part: Part, new: str, prefix: str = "", start: int | None = None) -> None:
        self._forget(part)
        # A comment after a block scalar's last line would become its text.
        end = self._line_end(part.end) if "\n" in new else part.end
        self.edits.append((part.start if start is None else start, end, prefix + new))

    def _forget(self, part: Part) -> None:
        if not part.is_alias:
            self._anchors.pop(part.event.anchor, None)
        for child in part.children:
            self._forget(child)

    def _block(self, data: dict[str, Any], indent: str) -> str:
        return re.sub(r"\n(?=.)", f"\n{indent}", dump(data).rstrip("\n"))

    def _indent(self, key: Part) -> str:
        return " " * (key.start - self._line_start(key.start))

    def _line_start(self, offset: int) -> int:
        return self._text.rfind("\n", 0, offset) + 1

    def _line_end(self, offset: int) -> int:
        return self._text.index("\n", offset)
