"""A writer's schema, rewritten for each of the two decoders. The bytes that it describes stay the same."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any
from uuid import UUID

import fastavro
import numpy as np
from fastavro.read import LOGICAL_READERS
from msgspec import Raw

Schema = Any  # as JSON holds it

_MOST_DECIMAL_BYTES = 64
# Writing out named types can make a schema exponentially larger, or endless.
_MOST_TYPES, _MOST_DEPTH = 5000, 32
_ARROW_SCALARS = {"boolean": "boolean", "int": "long", "long": "long", "string": "string"}
_NOT_FINITE = Raw(b"NaN")


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeError:
        return value.hex()


def _decimal(value: bytes, schema: Schema, _: Schema) -> Raw:
    if len(value) > _MOST_DECIMAL_BYTES:
        return _NOT_FINITE
    return Raw(b"%de%d" % (int.from_bytes(value, signed=True), -schema.get("scale", 0)))


# By type and logical type, converters for the values that JSON writes otherwise than Python holds them.
_TO_JSON = {
    ("float", None): lambda value, *_: Raw(str(np.float32(value))) if math.isfinite(value) else _NOT_FINITE,
    ("double", None): lambda value, *_: value if math.isfinite(value) else _NOT_FINITE,
    ("bytes", None): lambda value, *_: _text(value),
    ("fixed", None): lambda value, *_: _text(value),
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("fixed", "uuid"): lambda value, *_: UUID(bytes=value) if len(value) == 16 else _text(value),
    ("int", "date"): lambda value, *_: str(np.datetime64(value, "D")),
}
LOGICAL_READERS.update({f"{kind}-json:{logical}": convert for (kind, logical), convert in _TO_JSON.items()})


def for_fastavro(schemas: Sequence[Schema]) -> tuple[Schema, dict[str, Schema]]:
    """The last schema, which may refer to those before it, and every named type."""
    named: dict[str, Schema] = {}
    return [fastavro.parse_schema(_with_converters(schema), named) for schema in schemas][-1], named


def _with_converters(schema: Schema) -> Schema:
    """Drops the defaults too: only a reader's schema needs them, and fastavro refuses some that Java allows."""
    if isinstance(schema, list):
        return [_with_converters(branch) for branch in schema]
    if isinstance(schema, str):
        return _with_converters({"type": schema}) if (schema, None) in _TO_JSON else schema
    kind = schema["type"]
    kept = {key: schema[key] for key in ("type", "name", "namespace", "symbols", "size", "scale") if key in schema}
    for logical in (schema.get("logicalType"), None):
        if (kind, logical) in _TO_JSON:
            return kept | {"logicalType": f"json:{logical}"}
    match kind:
        case "record" | "error":
            fields = [{"name": field["name"], "type": _with_converters(field["type"])} for field in schema["fields"]]
            return kept | {"type": "record", "fields": fields}
        case "array":
            return kept | {"items": _with_converters(schema["items"])}
        case "map":
            return kept | {"values": _with_converters(schema["values"])}
    return kept if kind == "enum" else kind


def for_arrow(schema: Schema, named: dict[str, Schema]) -> Schema:
    """From what `for_fastavro` returns. Raises `ValueError` if pyruhvro cannot be relied on for it.

    Every type that passes takes at least one byte, so no count can ask for more items than there are bytes.
    """
    numbers = count()

    def written_out(schema: Schema, depth: int) -> Schema:
        number = next(numbers)
        if number > _MOST_TYPES or depth > _MOST_DEPTH:
            raise ValueError("the schema is too large")
        match schema:
            case str() if schema in _ARROW_SCALARS:
                return _ARROW_SCALARS[schema]
            case str() if schema in named:
                return written_out(named[schema], depth)
            case ["null", _] | [_, "null"]:
                return [branch if branch == "null" else written_out(branch, depth + 1) for branch in schema]
            case {"type": "float" | "double" as kind}:
                return kind
            case {"type": "enum", "symbols": symbols}:
                return {"type": "enum", "name": f"T{number}", "symbols": symbols}
            case {"type": "array", "items": items}:
                return {"type": "array", "items": written_out(items, depth + 1)}
            case {"type": "map", "values": values}:
                return {"type": "map", "values": written_out(values, depth + 1)}
            case {"type": "record", "fields": [_, *_] as fields}:
                fields = [field | {"type": written_out(field["type"], depth + 1)} for field in fields]
                return {"type": "record", "name": f"T{number}", "fields": fields}
        raise ValueError("the schema has a type that only fastavro reads")

    return written_out(schema, 0)


def expansion_factor(schema: Schema) -> int:
    """A rough bound on the bytes that one byte of a list becomes, for what `for_arrow` returns.

    A null item takes one byte in Avro, and in Arrow a cell for each field that it might have had.
    """
    match schema:
        case list():
            return max(map(expansion_factor, schema))
        case {"fields": fields}:
            return max(expansion_factor(field["type"]) for field in fields)
        case {"items": item} | {"values": item}:
            return len(str(item))
    return 1
