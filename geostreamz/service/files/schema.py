"""The JSON Schema of a service file, from the models of its elements."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from geostreamz.contracts.description import Kind
from geostreamz.events.definition import Definition
from geostreamz.options import Options
from geostreamz.service.files.loading import FENCE_SOURCES, KINDS, VERSION, options_of_type
from geostreamz.service.model.element_types import model_for, type_names

_NAMES = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}, "minItems": 1}]}
_LINK_KEYS: dict[Kind, dict[str, Any]] = {
    "input": {"definition": {**_NAMES, "description": "The name of its definition, or of several."}},
    "step": {
        "from": {
            "anyOf": [*_NAMES["anyOf"], {"type": "object", "additionalProperties": _NAMES}],
            "description": "What it reads: a name, name.port, a list to merge, or those by input port.",
        }
    },
    "output": {"from": {**_NAMES, "description": "What it reads: a name, name.port, or a list to merge."}},
}


class _FileSchemaGenerator(GenerateJsonSchema):
    """A generator of schemas for options as a service file writes them."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {"type": "string"}  # such as fences, which a file gives by name

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        several = super().tuple_schema(schema)
        return {"anyOf": [several["items"], several]} if "items" in several else several  # one may stand alone

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().dict_schema(schema)
        if found.get("additionalProperties") == {"type": "string"}:  # a number is taken as its text
            found["additionalProperties"] = {"type": ["string", "number", "boolean"]}
        return found

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string"}  # such as a function's name

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        default = schema.get("default")
        return {**inner, "default": default} if isinstance(default, bool | int | float | str) else inner

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        found["description"] = found.get("description", "").partition("\n\n")[0]
        for name in options_of_type(schema["cls"], Definition):
            found["properties"][name] = {"type": "string"}
        return found


def service_schema() -> dict[str, Any]:
    """Return the schema, with any plug-ins that are installed. `Service.check` finds much that it cannot."""
    models = {(kind, name): model_for(kind, name) for kind in KINDS for name in type_names(kind)}
    others: list[type[Options]] = [Definition, *FENCE_SOURCES]
    wanted = [(model, "validation") for model in (*models.values(), *others)]
    references, whole = models_json_schema(wanted, schema_generator=_FileSchemaGenerator)  # type: ignore[arg-type]
    parts = whole["$defs"]

    def part_of(model: type[Options]) -> Any:
        return parts[references[model, "validation"]["$ref"].rpartition("/")[2]]

    parts["Field"] = {"anyOf": [parts["Field"]["properties"]["type"], parts["Field"]]}
    part_of(Definition).pop("required", None)
    for (kind, _), model in models.items():
        part = part_of(model)
        part["properties"] |= _LINK_KEYS[kind]
        part["required"] = [*part.get("required", ()), *(["from"] if kind != "input" else [])]

    def section(entry: Any) -> dict[str, Any]:
        return {"type": ["object", "null"], "additionalProperties": entry}

    def by_type(kind: Kind) -> dict[str, Any]:
        cases = [
            {"if": {"properties": {"type": {"const": name}}}, "then": references[models[kind, name], "validation"]}
            for name in type_names(kind)
        ]
        return section({"required": ["type"], "properties": {"type": {"enum": type_names(kind)}}, "allOf": cases})

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A geostreamz service file",
        "type": "object",
        "properties": {
            "version": {"const": VERSION},
            "name": {"type": "string", "description": "The file's name unless set."},
            "definitions": section(references[Definition, "validation"]),
            "geofences": section({"anyOf": [references[model, "validation"] for model in FENCE_SOURCES]}),
            **{f"{kind}s": by_type(kind) for kind in KINDS},
        },
        "required": ["inputs"],
        "additionalProperties": False,
        "$defs": parts,
    }
