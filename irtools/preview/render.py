"""Runs one fragment over a square of coordinates. This runs in a worker."""

import ctypes
import mmap
from collections.abc import Sequence
from functools import lru_cache

from irtools.backends.cpu import emit, link, runtime
from irtools.backends.cpu.symbols import USER_PREFIX
from irtools.backends.options import TargetOptions
from irtools.backends.selection import select_units
from irtools.backends.unit import Unit, UnitHeader
from irtools.diagnostics import Error
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, Parameter
from irtools.ir.types import DOUBLE, FLOAT, VOID, IntType, PointerType
from irtools.ir.values import escape_name
from irtools.passes.analysis.signatures import format_signature, get_byval_size
from irtools.passes.slots import Slot
from irtools.steps.records import SlotSelection
from irtools.support import posix
from irtools.toolchain import llvm

_BASE_TIMEOUT_SECONDS = 5
_PIXELS_PER_EXTRA_SECOND = 10_000
_BYTES_PER_PIXEL = 12  # three floats
_DEFAULT_COORDINATE_NAMES = (
    ("u", "v"),
    ("s", "t"),
    ("x", "y"),
    ("px", "py"),
    ("uv",),
    ("p",),
    ("position",),
)
_DEFAULT_COLOUR_NAMES = (
    ("rgb",),
    ("colour",),
    ("color",),
    ("cr", "cg", "cb"),
    ("r", "g", "b"),
    ("out",),
    ("result",),
)
_SCRATCH_BYTES = 4096  # the size of the zeroed buffer that each pointer parameter points to

_DRIVER_TEMPLATE = """
define void @irtools.preview(ptr %slot, ptr %image, i32 %side) {{
entry:
{allocas}
  %count = mul i32 %side, %side
  %extent = uitofp i32 %side to float
  br label %pixel
pixel:
  %n = phi i32 [ 0, %entry ], [ %next, %pixel ]
  %column = urem i32 %n, %side
  %row = udiv i32 %n, %side
  %x = uitofp i32 %column to float
  %y = uitofp i32 %row to float
  %x.middle = fadd float %x, 0.5
  %y.middle = fadd float %y, 0.5
  %c0.float = fdiv float %x.middle, %extent
  %c1.float = fdiv float %y.middle, %extent
  %c0.double = fpext float %c0.float to double
  %c1.double = fpext float %c1.float to double
  %place = getelementptr [3 x float], ptr %image, i32 %n
{body}
  %next = add i32 %n, 1
  %more = icmp ult i32 %next, %count
  br i1 %more, label %pixel, label %done
done:
  ret void
}}
"""


def _select_parameters(
    slot: Function,
    names: Sequence[str],
    default_names: Sequence[Sequence[str]],
    fallback: list[Parameter],
) -> list[Parameter]:
    """Return the parameters in `names`, each a name or a 1-based index.

    If `names` is empty, use the first group of `default_names` that `slot` has, else `fallback`.
    """
    parameters = {str(index): p for index, p in enumerate(slot.parameters, 1)}
    parameters |= {p.name.lower(): p for p in slot.parameters}
    for name in names:
        if name.lower() not in parameters:
            message = f"slot `{format_symbol(slot.name)}` has no parameter `{name}`"
            raise Error("preview", message, notes=[format_signature(slot)])
    if not names:
        names = next((group for group in default_names if parameters.keys() >= set(group)), ())
    return [parameters[name.lower()] for name in names] or fallback


def _generate_driver(slot: Function, coordinates: Sequence[str], colour: Sequence[str]) -> str:
    floats = [p for p in slot.parameters if p.type in (FLOAT, DOUBLE)]
    pointers = [p for p in slot.parameters if isinstance(p.type, PointerType)]
    byval_pointers = [p for p in pointers if get_byval_size(p) is not None]
    output_pointers = [p for p in pointers if p not in byval_pointers]
    inputs = _select_parameters(
        slot, coordinates, _DEFAULT_COORDINATE_NAMES, floats[:2] or byval_pointers[:1]
    )
    default_outputs = output_pointers[:1] if slot.return_type is VOID else []
    outputs = _select_parameters(slot, colour, _DEFAULT_COLOUR_NAMES, default_outputs)
    has_supported_types = slot.return_type in (VOID, FLOAT) and all(
        p in floats or p in pointers or isinstance(p.type, IntType) for p in slot.parameters
    )
    has_valid_inputs = len(inputs) <= 2 and {*inputs} <= {*floats, *pointers}
    if outputs:
        has_valid_outputs = len(outputs) in (1, 3) and {*outputs} <= {*pointers}
    else:
        has_valid_outputs = slot.return_type is FLOAT
    if not (has_supported_types and has_valid_inputs and has_valid_outputs):
        message = (
            f"slot `{format_symbol(slot.name)}` has no coordinates and colour "
            "that a preview can use"
        )
        raise Error("preview", message, notes=[format_signature(slot)])
    buffers = {parameter: f"%p{index}" for index, parameter in enumerate(pointers)}
    body = [
        f"call void @llvm.memset.p0.i64(ptr {buffer}, i8 0, i64 {_SCRATCH_BYTES}, i1 false)"
        for buffer in buffers.values()
    ]
    arguments = {
        p: f"ptr {buffers[p]}" if p in buffers else f"{p.type} zeroinitializer"
        for p in slot.parameters
    }
    for axis, parameter in enumerate(inputs):
        if parameter in floats:
            arguments[parameter] = f"{parameter.type} %c{axis}.{parameter.type}"
        elif len(inputs) == 2:
            body.append(f"store float %c{axis}.float, ptr {buffers[parameter]}")
        else:
            body += [
                f"%second = getelementptr float, ptr {buffers[parameter]}, i32 1",
                f"store float %c0.float, ptr {buffers[parameter]}",
                "store float %c1.float, ptr %second",
            ]
    call = f"call {slot.return_type} %slot({', '.join(arguments.values())})"
    body.append(f"%grey = {call}" if slot.return_type is FLOAT else call)
    for channel in range(3):
        value = "%grey"
        if outputs:
            source, index = (outputs[channel], 0) if len(outputs) > 1 else (outputs[0], channel)
            value = f"%value{channel}"
            body.append(f"%from{channel} = getelementptr float, ptr {buffers[source]}, i32 {index}")
            body.append(f"{value} = load float, ptr %from{channel}")
        body.append(f"%to{channel} = getelementptr float, ptr %place, i32 {channel}")
        body.append(f"store float {value}, ptr %to{channel}")
    allocas = [
        f"{buffer} = alloca [{_SCRATCH_BYTES} x i8], align 128" for buffer in buffers.values()
    ]
    return _DRIVER_TEMPLATE.format(allocas="\n".join(allocas), body="\n".join(body))


@lru_cache(maxsize=64)
def _compile_driver(text: str, options: TargetOptions) -> Unit:
    return Unit(UnitHeader("@preview"), llvm.emit_code(text, emit.get_target_machine(options)))


def _find_reachable_units(fragment: Unit, shared_units: list[Unit]) -> tuple[list[Unit], list[str]]:
    """Return the units that `fragment` reaches, and their unresolved, never-called imports."""
    defining_units = {
        symbol: unit for unit in (fragment, *shared_units) for symbol in unit.header.exports
    }
    worklist, reachable_units = list(fragment.header.imports), {id(fragment): fragment}
    for symbol in worklist:
        if symbol not in defining_units:
            message = (
                f"the fragment needs `{format_symbol(symbol)}`, "
                "which is in neither the host nor a library"
            )
            help_text = (
                "define it in the host or a library; a preview cannot call another filled slot"
            )
            raise Error("preview", message, help=help_text)
        unit = defining_units[symbol]
        reachable_units[id(unit)] = unit
        worklist += [
            callee for callee in unit.header.calls.get(symbol, ()) if callee not in worklist
        ]
    defined_symbols = {
        symbol for unit in reachable_units.values() for symbol in unit.header.exports
    }
    unused_imports = dict.fromkeys(
        symbol
        for unit in reachable_units.values()
        for symbol in unit.header.imports
        if symbol not in defined_symbols
    )
    return list(reachable_units.values()), list(unused_imports)


def render_tile(
    units: list[Unit],
    selection: SlotSelection,
    options: TargetOptions,
    size: int,
    coordinates: list[str],
    colour: list[str],
) -> bytes:
    """Return rows of float RGB. The first of `units` is the fragment's."""
    assert selection.record
    slot = Slot(selection.record.stub, True, False).parse_stub()
    *shared_units, fragment = select_units([*units[1:], units[0]])  # a unit follows its members
    reachable_units, unused_imports = _find_reachable_units(fragment, shared_units)
    stubs = "".join(
        f"@{escape_name(USER_PREFIX + symbol)} = global i8 0\n" for symbol in unused_imports
    )
    driver = _compile_driver(
        _generate_driver(slot, coordinates, colour) + stubs + runtime.STUB_RUNTIME_IR, options
    )
    code = link.link_objects(
        [*reachable_units, driver], (USER_PREFIX + slot.name, "irtools.preview")
    )
    get_address = llvm.load_object(code, (slot.name, "irtools.preview"))
    driver_type = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
    run_driver, slot_address = driver_type(get_address("irtools.preview")), get_address(slot.name)
    timeout_seconds = _BASE_TIMEOUT_SECONDS + size * size // _PIXELS_PER_EXTRA_SECOND
    with mmap.mmap(-1, _BYTES_PER_PIXEL * size * size) as image:
        image_address = ctypes.addressof(ctypes.c_char.from_buffer(image))
        try:
            # Fork, because a fragment may corrupt this worker, whose later results are cached.
            exit_code = posix.run_in_child_process(
                lambda: run_driver(slot_address, image_address, size), timeout_seconds
            )
            if exit_code == 0:
                return image[:]
            outcome = f"crashes ({posix.describe_exit_code(exit_code).lower()})"
        except TimeoutError:
            outcome = "does not finish"
    help_text = "in a preview, the other arguments are zero or point to zeros; handle those values"
    raise Error("preview", f"the fragment `{selection.id}` {outcome}", help=help_text)
