"""The classes in the agent's configuration file."""

from typing import Any, NamedTuple

from lbforge.agent.settings.keys import require_keys


class ClassSettings(NamedTuple):
    class_name: str
    namespace: str
    service: str | None
    selector: str
    """Of the controller's pods, if there is no Service."""


def class_settings(raw: dict[str, Any]) -> ClassSettings:
    require_keys(raw, "class_name publish_service namespace selector")
    if raw["publish_service"]:
        namespace, _, service = raw["publish_service"].partition("/")
        return ClassSettings(raw["class_name"], namespace, service, "")
    selector = ",".join(f"{key}={value}" for key, value in raw["selector"].items())
    return ClassSettings(raw["class_name"], raw["namespace"], None, selector)
