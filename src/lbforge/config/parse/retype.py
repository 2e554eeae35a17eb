"""Numbers and booleans for the one part of a cluster file that no model describes."""

from typing import Any

from lbforge.config.parse.documents import read_documents
from lbforge.config.parse.draft import Draft
from lbforge.config.sections.addons import typed_scalar

_ADMISSION = ("services", "kube-api", "admission_configuration")
_OBJECT_KEYS = {"apiversion": "apiVersion"}


def retype_plugins(draft: Draft, text: str, max_values: int) -> None:
    """The loader keeps text, so the admission plugins' settings are read again as kubectl would."""
    if not (plugins := draft.items((*_ADMISSION, "plugins"))):
        return
    (document,) = read_documents(text, "", scalar=typed_scalar, max_values=max_values)
    typed = Draft(document.value, draft.problems)
    for key in plugins:
        settings: Any = typed.raw((*key, "configuration"))
        if isinstance(settings, dict):
            respelled = {_OBJECT_KEYS.get(name, name): value for name, value in settings.items()}
            draft.raw(key[:-1])[key[-1]] = {**draft.raw(key), "configuration": respelled}
