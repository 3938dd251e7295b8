"""Explains why a step runs, from SCons's record of its last run."""

import json
from typing import NamedTuple

from irtools.scons.engine.scons_types import Node, SignatureStore

_MAX_REASONS = 3
_MAX_VALUE_LENGTH = 40
PREPROCESSED_TEXT_KEY = "preprocessed"


class _Dependencies(NamedTuple):
    signatures: dict[str, str | None]  # by path
    options: dict[str, object]  # by dotted key


def get_signatures(build_info: SignatureStore) -> list[str | None]:
    """Return the content signature that each dependency had in the recorded run."""
    infos = build_info.bsourcesigs + build_info.bdependsigs + build_info.bimplicitsigs
    return [getattr(info, "csig", None) for info in infos]


def _flatten_options(value: object, key: str) -> dict[str, object]:
    if not isinstance(value, dict):
        return {key: value}
    flattened: dict[str, object] = {}
    for name, item in value.items():
        flattened |= _flatten_options(item, f"{key}.{name}".lstrip("."))
    return flattened


def _split_inputs_and_options(nodes: list[Node], signatures: list[str | None]) -> _Dependencies:
    """SCons records a node as a string, which for an OptionsNode is a JSON object."""
    dependencies = _Dependencies({}, {})
    for node, signature in zip(nodes, signatures, strict=True):
        name = node.get_internal_path() if hasattr(node, "get_internal_path") else str(node)
        if name.startswith('{"'):
            dependencies.options.update(_flatten_options(json.loads(name), ""))
        else:
            dependencies.signatures[name] = signature
    return dependencies


def _format_value(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) < _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 4] + "..."


def explain_rebuild(node: Node) -> str:
    stored, children = node.get_stored_info().binfo, node.children()
    if not node.exists():
        return "it does not exist"
    if not stored.bactsig:
        return "there is no record of its last build"
    if stored.bactsig != node.get_binfo().bactsig:
        return "irtools or LLVM changed"
    stored_children = stored.bsources + stored.bdepends + stored.bimplicit
    old = _split_inputs_and_options(stored_children, get_signatures(stored))
    new = _split_inputs_and_options(children, [child.get_csig() for child in children])
    reasons = []
    for name, signature in new.signatures.items():
        if name not in old.signatures:
            reasons.append(f"`{name}' is a new dependency")
        elif old.signatures[name] != signature:
            reasons.append(f"`{name}' changed")
    reasons += [
        f"`{name}' is no longer a dependency"
        for name in old.signatures
        if name not in new.signatures
    ]
    for key in old.options | new.options:
        old_value, new_value = old.options.get(key), new.options.get(key)
        if old_value != new_value and key != PREPROCESSED_TEXT_KEY:
            reasons.append(
                f"`{key}` is now {_format_value(new_value)}, not {_format_value(old_value)}"
            )
    if not reasons:
        if old.options != new.options:
            return "its preprocessed text changed"
        return "it was modified after its last build"
    if len(reasons) > _MAX_REASONS:
        reasons[_MAX_REASONS:] = [f"{len(reasons) - _MAX_REASONS} more"]
    return ", and ".join(reasons)
