"""irtools schema"""

import argparse
import json

import msgspec

from irtools.backends.manifest import Manifest
from irtools.config.library import LibraryConfig
from irtools.config.paths import URL_PATTERN
from irtools.config.target import TargetFile

FILE_TYPES = {"library": LibraryConfig, "target": TargetFile, "manifest": Manifest}
# Unquoted scalars such as `010`, `1.2`, `no` and `null` are read as text where text is expected.
_SCALAR_TYPES = ["string", "number", "boolean"]
_BOOLEAN_LITERALS = [
    literal for word in ("yes", "no", "on", "off") for literal in (word, word.title(), word.upper())
]

type JsonSchema = dict[str, object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=FILE_TYPES, help="the kind of file")


def _widen_value(value_schema: JsonSchema) -> JsonSchema:
    """Extend `value_schema` to the YAML forms that the loader converts to its type."""
    match value_schema:
        case {"anyOf": list(alternatives)}:
            return value_schema | {"anyOf": list(map(_widen_value, alternatives))}
        case {"enum": list(values)}:
            numbers = [float(value) for value in values if value[:1].isdecimal()]
            return value_schema | {"enum": values + numbers}
        case {"type": "string"} if "pattern" not in value_schema:
            return value_schema | {"type": _SCALAR_TYPES}
        case {"type": "boolean"}:
            return {"enum": [True, False, *_BOOLEAN_LITERALS]}
        case {"type": "array", "items": dict(item_schema)}:
            item_schema = _widen_value(item_schema)
            return {"anyOf": [value_schema | {"items": item_schema}, item_schema]}
        case {"type": "object", "additionalProperties": dict(item_schema)}:
            return value_schema | {"additionalProperties": _widen_value(item_schema)}
    return value_schema


def _widen_struct(properties: dict[str, JsonSchema], required_keys: list[str]) -> None:
    for key, original in properties.items():
        default = {"default": original.pop("default")} if "default" in original else {}
        widened = _widen_value(original)
        if key == "cache":
            widened["not"] = {
                "anyOf": [{"const": True}, {"type": "string", "pattern": URL_PATTERN}]
            }
        if key not in required_keys:
            widened = {"anyOf": [widened, {"type": "null"}]}
        properties[key] = widened | default


def _get_custom_schema(custom_type: type) -> JsonSchema:
    """Let a field of type `object` have any value. msgspec has no schema for that type."""
    if custom_type is not object:
        raise NotImplementedError
    return {"description": "any JSON value"}  # msgspec rejects an empty schema


def format_schema(kind: str) -> str:
    content = msgspec.json.schema(FILE_TYPES[kind], schema_hook=_get_custom_schema)
    if kind != "manifest":
        for definition in content["$defs"].values():
            _widen_struct(definition["properties"], definition["required"])
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | content, indent=1) + "\n"


def run_command(options: argparse.Namespace) -> int:
    print(format_schema(options.kind), end="")
    return 0
