"""Reads a YAML file into typed settings, and records the line of each key."""

import re
from pathlib import Path
from types import UnionType
from typing import Annotated, get_args, get_origin

import msgspec
import yaml

from irtools.diagnostics import Error, suggest_close_match

MAX_YAML_BYTES = 4 << 20
MAX_YAML_NODES = 200_000  # with aliases expanded
MAX_YAML_DEPTH = 16
_TAG_PREFIX = "tag:yaml.org,2002:"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# msgspec's type names, and the terms that diagnostics use for them.
_TYPE_TERMS = {"object": "mapping", "array": "list", "str": "text", "null": "nothing"}

Keys = tuple[str, ...]  # the path from the root of a document to a value


class BooleanText(str):
    """An unquoted YAML 1.1 boolean, verbatim. Its field's type decides if it is a string."""

    @property
    def value(self) -> bool:
        return self.lower() in ("true", "yes", "on")


class NullText(str):
    """An unquoted `~` or `null`, verbatim. Its field's type decides if it is a string."""


def _get_member_types(annotation: object) -> list[object]:
    """Return the members of a union, without their constraints and type arguments."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _get_member_types(get_args(annotation)[0])
    if origin is UnionType:
        return [leaf for member in get_args(annotation) for leaf in _get_member_types(member)]
    return [origin or annotation]


def _normalise_fields(
    struct_type: type[msgspec.Struct], data: dict[str, object]
) -> dict[str, object]:
    """Omit the null keys of `data`, convert its booleans, and wrap strings in list fields."""
    fields = {field.name: field for field in msgspec.structs.fields(struct_type)}
    normalised_data = {}
    for key, value in data.items():
        member_types = _get_member_types(fields[key].type)
        # A required string has no default value, so `name: null` names a library.
        is_required_string = fields[key].required and str in member_types
        if value is None or (isinstance(value, NullText) and not is_required_string):
            continue
        if isinstance(value, BooleanText) and bool in member_types:
            value = value.value
        elif member_types == [list] and isinstance(value, str) and value:
            value = [value]
        normalised_data[key] = _strip_text_types(value)
    return normalised_data


def _strip_text_types(value: object) -> object:
    if isinstance(value, dict):
        return {key: _strip_text_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strip_text_types, value))
    return str(value) if isinstance(value, str) else value


def _explain_whitespace(text: bytes, error_line: int) -> str:
    """Return help for a tab or no-break space, which the parser may report one line late."""
    lines = list(enumerate(text.splitlines(), 1))
    for line_number, line in reversed(lines[max(error_line - 2, 0) : error_line]):
        if line.lstrip(b" ").startswith(b"\t"):
            return f"line {line_number} is indented with a tab: indent it with spaces"
        if "\N{NO-BREAK SPACE}".encode() in line:
            return f"line {line_number} has a no-break space (U+00A0): replace it with a space"
    return ""


def is_null(value: object) -> bool:
    return value is None or isinstance(value, NullText)


class Document:
    """Settings as dicts, lists and strings. Scalars stay verbatim, so `010` and `no` are ids."""

    def __init__(self, file: str, data: dict[str, object]) -> None:
        self.file = file
        self.data = data
        self.key_lines: dict[Keys, int] = {}
        self._node_count = 0

    @classmethod
    def read(cls, path: Path) -> Document:
        document = cls(str(path), {})
        try:
            if path.stat().st_size > MAX_YAML_BYTES:
                raise document.make_error(
                    "limit", f"the file is larger than {MAX_YAML_BYTES >> 20} MiB"
                )
            text = path.read_bytes()
            document._check_depth(text)
            roots = [
                root
                for root in yaml.compose_all(text, _LOADER)
                if root.tag != _TAG_PREFIX + "null"  # as after a trailing `---`
            ]
        except OSError as error:
            raise document.make_error("file", f"cannot read the file: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 0
            message = ", ".join(filter(None, (error.context, error.problem)))
            help_text = _explain_whitespace(text, line)
            raise Error("yaml", message, file=document.file, line=line, help=help_text) from None
        except yaml.YAMLError as error:
            message = str(error).splitlines()[0]
            raise Error(
                "yaml", message, file=document.file, help="save the file as UTF-8"
            ) from None
        if len(roots) > 1:
            raise Error(
                "yaml",
                "the file has a second YAML document",
                file=document.file,
                line=roots[1].start_mark.line + 1,
                help="remove the `---` above this line, or move the document to its own file",
            )
        if roots:
            root = roots[0]
            if not isinstance(root, yaml.MappingNode):
                message = "the file must be a mapping of `key: value` lines"
                raise document.make_error("yaml", message)
            document._check_node(root, ())
            document.data = document._convert_mapping(root, ())
        return document

    def _check_depth(self, text: bytes) -> None:
        """Reject deep nesting before `yaml.compose_all`, which recurses without a limit."""
        depth = 0
        for event in yaml.parse(text, _LOADER):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_YAML_DEPTH:
                raise self.make_error(
                    "limit", f"the file nests more than {MAX_YAML_DEPTH} levels deep"
                )

    def _count_node(self, depth: int) -> None:
        self._node_count += 1
        if self._node_count > MAX_YAML_NODES or depth > MAX_YAML_DEPTH:
            raise self.make_error(
                "limit",
                f"aliases expand the file past {MAX_YAML_NODES} values or {MAX_YAML_DEPTH} levels",
            )

    def _check_node(self, node: yaml.Node, keys: Keys) -> None:
        """Count `node` against the limits, record its line, and reject an unsupported tag."""
        self._count_node(len(keys))
        self.key_lines.setdefault(keys, node.start_mark.line + 1)
        if not node.tag.startswith(_TAG_PREFIX) or "python" in node.tag:
            raise self.make_error("yaml", f"the tag `{node.tag}` is not supported", *keys)

    def _convert_node(self, node: yaml.Node, keys: Keys) -> object:
        self._check_node(node, keys)
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert_node(item, (*keys, str(index)))
                for index, item in enumerate(node.value)
            ]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, keys)
        if node.tag == _TAG_PREFIX + "bool":
            return BooleanText(node.value)
        if node.tag == _TAG_PREFIX + "null":
            return NullText(node.value) if node.value else None
        return node.value

    def _convert_mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[str, object]:
        mapping: dict[str, object] = {}
        for name, (key, value) in self._collect_entries(node, keys).items():
            self.key_lines[*keys, name] = key.start_mark.line + 1
            mapping[name] = self._convert_node(value, (*keys, name))
        return mapping

    def _collect_entries(
        self, node: yaml.MappingNode, keys: Keys, merge_depth: int = 0
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Expand the merge keys of `node`. Explicit keys take precedence, then earlier merges."""
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged_nodes: list[yaml.MappingNode] = []
        for key, value in node.value:
            if merge_depth:
                self._count_node(merge_depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self.make_error(
                    "yaml", "a key must be a scalar", *keys, help="quote a value that contains `{`"
                )
            line = key.start_mark.line + 1
            if key.value in entries:
                first_line = entries[key.value][0].start_mark.line + 1
                message = f"duplicate key `{key.value}` (first defined on line {first_line})"
                raise Error("setting", message, file=self.file, line=line, help="remove one")
            entries[key.value] = key, value
            if key.tag == _TAG_PREFIX + "merge":
                merged_nodes = value.value if isinstance(value, yaml.SequenceNode) else [value]
                if not all(
                    isinstance(merged_node, yaml.MappingNode) for merged_node in merged_nodes
                ):
                    raise Error(
                        "yaml",
                        "the merge key `<<` takes a mapping or a list of mappings",
                        file=self.file,
                        line=line,
                        help="write `<<: *anchor` or `<<: [*first, *second]`",
                    )
        entries = {
            name: entry for name, entry in entries.items() if entry[0].tag != _TAG_PREFIX + "merge"
        }
        for merged_node in merged_nodes:
            self._count_node(merge_depth)
            for name, entry in self._collect_entries(merged_node, keys, merge_depth + 1).items():
                entries.setdefault(name, entry)
        return entries

    def override_value(self, key: str, value: object) -> None:
        """Replace a top-level value, which then has no line in the file."""
        self.data[key] = value
        self.key_lines = {keys: line for keys, line in self.key_lines.items() if keys[:1] != (key,)}

    def make_error(self, code: str, message: str, *keys: str, help: str = "") -> Error:
        while keys and keys not in self.key_lines:
            keys = keys[:-1]
        return Error(
            code, message, file=self.file, line=self.key_lines[keys] if keys else 0, help=help
        )

    def locate_error(self, error: Error, *keys: str) -> Error:
        """Set the location of `error` to that of `keys`, unless it already has a file."""
        if not error.report.file:
            location = self.make_error(error.report.code, "", *keys).report
            error.report = error.report._replace(file=location.file, line=location.line)
        return error

    def convert[T: msgspec.Struct](self, struct_type: type[T], data: object, *keys: str) -> T:
        """Validate `data`, the value at the path `keys`, and convert it to `struct_type`."""
        if isinstance(data, dict):
            field_names = struct_type.__struct_fields__
            for key in data:
                if key not in field_names:
                    suggestion = suggest_close_match(str(key), field_names)
                    help_text = suggestion or f"the keys are {', '.join(field_names)}"
                    message = f"unknown key `{key}`"
                    raise self.make_error("setting", message, *keys, key, help=help_text)
            data = _normalise_fields(struct_type, data)
        try:
            return msgspec.convert(data, struct_type, strict=False)
        except msgspec.ValidationError as error:
            description, _, path = str(error).partition(" - at `")
            keys += tuple(re.findall(r"\w+", path.rpartition("$")[2]))
            description = description.replace("Object missing required field", "missing key")
            for type_name, term in _TYPE_TERMS.items():
                # The lookahead matches only between backticks.
                description = re.sub(
                    rf"\b{type_name}\b(?=[^`]*`(?:[^`]*`[^`]*`)*[^`]*$)", term, description
                )
            subject = f"`{'.'.join(keys)}`: " if keys else ""
            raise self.make_error(
                "setting", subject + description[0].lower() + description[1:], *keys
            ) from None
