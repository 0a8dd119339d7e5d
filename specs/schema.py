"""The JSON Schema of a spec file."""

from typing import Any

from tpuline.specs.run import RunSpec


def json_schema() -> dict[str, Any]:
    schema = RunSpec.model_json_schema()
    # These defaults depend on other keys; the descriptions say how.
    for field in (
        schema["properties"]["output"],
        schema["$defs"]["ModelSpec"]["properties"]["weights"],
    ):
        del field["default"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
