"""The policy's JSON Schema, made from the model. `privsql check` remains the judge: this only helps editors."""

import json
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from privsql.policy import scalars
from privsql.policy.model import Policy

_NUMBER = {"type": "number"}
_TEXTS = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
_VALUE = {"type": ["string", "number", "boolean"]}
_WRITTEN: dict[Callable[..., object], JsonSchemaValue] = {
    scalars.fraction: _NUMBER,
    scalars.number: _NUMBER,
    scalars.texts: _TEXTS,
    scalars.unit: _TEXTS | {"examples": ["row"]},
    scalars.value: _VALUE,
    scalars.values: {"type": "array", "items": _VALUE, "minItems": 1},
    scalars.bounds: {"type": "array", "items": {"type": ["number", "string"]}, "minItems": 2, "maxItems": 2},
    scalars.type_name: {"type": "string", "examples": [*scalars.TYPES, "DECIMAL(12,2)"]},
}
"""Where a value is written otherwise than the model holds it."""


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        written = _WRITTEN.get(schema["function"]["function"])
        return dict(written) if written else super().function_before_schema(schema)

    def fraction_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_NUMBER)

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """A key may be left out, but not left empty."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        default = schema.get("default")
        default = float(default) if isinstance(default, Fraction) else default
        shown = {"default": default} if isinstance(default, str | int | float) else {}
        return self.generate_inner(schema["schema"]) | shown

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    schema = Policy.model_json_schema(schema_generator=_AsWritten)
    schema["$defs"]["Column"]["type"] = ["object", "null"]  # a bare `name:` lists a column
    head = {"$schema": _AsWritten.schema_dialect}
    return json.dumps(head | schema | {"title": "privsql policy"}, indent=2)
