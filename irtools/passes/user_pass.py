"""Loads and runs a pass from a user's file."""

import dataclasses
import sys
import traceback
from types import ModuleType

from irtools.diagnostics import Error, InputLocation
from irtools.ir.model import Module
from irtools.passes import Pass, run_passes
from irtools.passes.device import Device

_MODULE_NAME = "<a user's pass>"


def run_user_pass(
    code: bytes, file: InputLocation, name: str, module: Module, device: Device
) -> bool:
    """Return whether the pass ran. `code` is executed on every call, so no state persists."""
    python_module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    try:
        exec(compile(code, _MODULE_NAME, "exec", dont_inherit=True), vars(python_module))
        for value in vars(python_module).values():
            if (
                isinstance(value, type)
                and issubclass(value, Pass)
                and getattr(value, "name", "") == name
            ):
                has_device = any(field.name == "device" for field in dataclasses.fields(value))
                options = {"device": device} if has_device else {}
                return run_passes(module, value(**options))
    except Error:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == _MODULE_NAME]
        line_number = line_numbers[-1] if line_numbers else getattr(error, "lineno", 0)
        message = f"the pass `{name}` raised {type(error).__name__}: {error}"
        raise Error("pass", message, file=file, line=line_number or 0) from None
    raise Error("pass", f"the file has no subclass of Pass whose `name` is `{name}`", file=file)
