"""Runs passes by name on one module, for `irtools opt`. This runs in a worker."""

import dataclasses

from irtools import passes
from irtools.backends import create_backend
from irtools.backends.options import TargetOptions
from irtools.diagnostics import Error, suggest_close_match
from irtools.ir.text.printer import print_module
from irtools.passes import Pass, slots
from irtools.support.identifiers import DEFAULT_SLOT_PATTERN, get_slot_key
lazy from irtools.steps import optimiser
lazy from irtools.steps.neutral_form import load_module
lazy from irtools.toolchain import llvm

_OPTIMISE_PASS_NAME = "optimise"
_BOOLEAN_LITERALS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def _parse_option(name: str, field_type: object, text: str) -> object:
    if field_type is str:
        return text
    if field_type == tuple[str, ...]:
        return tuple(filter(None, map(str.strip, text.split(","))))
    if field_type is bool:
        if text.lower() not in _BOOLEAN_LITERALS:
            message = f"`{name}` must be true or false, not `{text}`"
            raise Error("setting", message, help=f"write --set {name}=true")
        return _BOOLEAN_LITERALS[text.lower()]
    if field_type in (int, int | None):
        if not text.isdecimal() or len(text) > 18:
            message = f"`{name}` must be a non-negative integer, not `{text}`"
            raise Error("setting", message, help=f"write --set {name}=N")
        return int(text)
    message = f"`{name}` cannot be set on the command line"
    raise Error("setting", message, help=f"remove --set {name}")


def describe_passes() -> str:
    lines = [f"{_OPTIMISE_PASS_NAME:<18}Run LLVM's optimiser at the target's level."]
    for name, pass_class in sorted(passes.discover_passes().items()):
        summary = (pass_class.__doc__ or "").partition("\n")[0]
        if option_names := _get_option_names(pass_class):
            summary += f" ({','.join(option_names)})"
        lines.append(f"{name:<18}{summary}")
    return "\n".join(lines)


def _get_option_names(pass_class: type[Pass]) -> list[str]:
    return [field.name for field in dataclasses.fields(pass_class) if field.name != "device"]


def _load_slot(reference: str, slot_pattern: str, file_contents: dict[str, bytes]) -> slots.Slot:
    """Return the slot that `reference` names, in the form `HOST:ID`."""
    path, _, slot_id = reference.rpartition(":")
    functions = load_module(file_contents[path]).functions if path in file_contents else []
    function = slots.find_slots(functions, slot_pattern).get(get_slot_key(slot_id))
    if function is None:
        raise Error("no-slot", f"`{reference}` names no slot", help="write --set slot=HOST:ID")
    return slots.Slot(slots.make_slot_stub(function), function.is_defined, is_optimised=False)


def _create_pass(
    pass_class: type[Pass],
    option_values: dict[str, str],
    target_options: TargetOptions,
    file_contents: dict[str, bytes],
) -> Pass:
    field_values: dict[str, object] = {}
    for field in dataclasses.fields(pass_class):
        name = field.name
        if name == "device":
            field_values[name] = create_backend(target_options).get_device()
        elif name not in option_values:
            if field.default is dataclasses.MISSING:
                message = f"the pass `{pass_class.name}` needs the option `{name}`"
                raise Error("setting", message, help=f"add --set {name}=VALUE")
        elif name == "slot":
            field_values[name] = _load_slot(
                option_values[name], option_values["slots"], file_contents
            )
        elif name == "template" and option_values[name]:
            field_values[name] = print_module(load_module(file_contents[option_values[name]]))
        else:
            field_values[name] = _parse_option(name, field.type, option_values[name])
    return pass_class(**field_values)


def run_passes(
    data: bytes,
    pass_names: list[str],
    option_values: dict[str, str],
    target_options: TargetOptions,
    file_contents: dict[str, bytes],
) -> str:
    """Return the module in `data` as IR after the passes. `file_contents` is keyed by path."""
    pass_classes = passes.discover_passes()
    option_names: set[str] = set()
    for name in pass_names:
        if name in pass_classes:
            option_names.update(_get_option_names(pass_classes[name]))
        elif name != _OPTIMISE_PASS_NAME:
            help_text = (
                suggest_close_match(name, pass_classes) or "`irtools opt --list` lists the passes"
            )
            raise Error("setting", f"there is no pass `{name}`", help=help_text)
    if unknown_options := sorted(option_values.keys() - option_names):
        raise Error(
            "setting",
            f"none of these passes has the option `{unknown_options[0]}`",
            help=suggest_close_match(unknown_options[0], option_names)
            or "`irtools opt --list` lists the options of each pass",
        )
    option_values = {"slots": DEFAULT_SLOT_PATTERN} | option_values
    slot_pattern = option_values["slots"]
    if slot_pattern.count("{id}") != 1:
        message = f"`slots` must contain `{{id}}` once, but is `{slot_pattern}`"
        raise Error("setting", message, help=f"write a pattern such as {DEFAULT_SLOT_PATTERN}")
    module = load_module(data)
    if "filled" in option_values:
        slot_ids = slots.find_slots(module.functions, slot_pattern)
        for slot_id in filter(None, map(str.strip, option_values["filled"].split(","))):
            if slot_id not in slot_ids:
                message = f"`filled` has the id `{slot_id}`, which no slot has"
                raise Error("no-slot", message, help=f"the ids are {', '.join(slot_ids) or 'none'}")
    for name in pass_names:
        if name == _OPTIMISE_PASS_NAME:
            module = optimiser.optimise_module(module, target_options.opt)
        else:
            passes.run_passes(
                module,
                _create_pass(pass_classes[name], option_values, target_options, file_contents),
            )
    text = print_module(module)
    llvm.verify_ir(text)
    return text
