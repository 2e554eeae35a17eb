"""The cluster file's JSON Schema, for editors."""

from typing import Any

from lbforge.config.model import ClusterConfig

_SCALAR = ["string", "number", "boolean", "null"]


def json_schema() -> dict[str, Any]:
    schema = ClusterConfig.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        if "properties" in section:
            section["patternProperties"] = {"^x-": {}}
    # The loader keeps the text of an unquoted number or boolean, so editors must allow those.
    for section in schema["$defs"].values():
        for name, field in section.get("properties", {}).items():
            if name in ("extra_args", "labels", "annotations"):
                field["additionalProperties"] = {"type": _SCALAR}
            elif name == "extra_args_array":
                field["additionalProperties"]["items"] = {"type": _SCALAR}
            elif name == "value":
                field["type"] = _SCALAR
            elif name == "port" or name.startswith("max_unavailable"):
                field["type"] = ["integer", "string"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
