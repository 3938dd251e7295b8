"""Compiles a unit to PTX."""

import re
from collections.abc import Sequence
from functools import partial

from irtools.backends.cuda import CudaOptions
from irtools.backends.cuda.limits import Version, check_kernel, get_required_version
from irtools.backends.cuda.link import PtxDetails
from irtools.backends.cuda.names import get_ptx_name
from irtools.backends.cuda.primitives import (
    APPROXIMATE_FUNCTIONS,
    LIBDEVICE_PREFIX,
    lower_primitive,
)
from irtools.backends.emit import make_names_unique
from irtools.backends.kernels import get_parameter_space, get_work_group_size
from irtools.backends.options import TargetOptions
from irtools.backends.primitives import apply_fallbacks, lower_primitives
from irtools.backends.unit import Unit, UnitHeader
from irtools.diagnostics import TARGET, Error
from irtools.ir.builder import Builder, replace_parameter
from irtools.ir.model import Function, GlobalVariable, Module, Parameter, get_referenced_globals
from irtools.ir.text.printer import print_module
from irtools.ir.types import FLOAT, I8, I64, get_array_type
from irtools.ir.values import Value
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.device import (
    CONSTANT,
    FLAT,
    GLOBAL,
    LOCAL,
    NVIDIA_MAX_PRINTF_ARGUMENTS,
    PRIVATE,
    Device,
)
from irtools.passes.expression_depth import LimitExpressionDepth
from irtools.toolchain import llvm
lazy from irtools.backends.cuda import initializers
lazy from irtools.backends.cuda.tools import INSTALL_HELP

# Constants use the global address space, because the constant bank is limited to 64 KB per module.
_ADDRESS_SPACES = {PRIVATE: 0, FLAT: 0, GLOBAL: 1, CONSTANT: 1, LOCAL: 3}
_MODULE_DIRECTIVES = re.compile(
    rb"\A.*?^\.version (\S+)\n\.target (\w+).*?^\.address_size 64\n", re.DOTALL | re.MULTILINE
)
_EXTERN_DECLARATION = re.compile(
    rb"^\.extern [^;]*?([\w$]+)\s*(?:\([^()]*\)\s*(?:\.noreturn\s*)?|\[\d*\]);\n", re.MULTILINE
)
_VARIABLE_DEFINITION = re.compile(rb"^(?:\.visible )?\.(?:global|shared) .*\n", re.MULTILINE)
_DYNAMIC_SHARED_SYMBOL = "irtools_dynamic_shared"


def get_device(options: TargetOptions) -> Device:
    return Device(
        _ADDRESS_SPACES,
        "vprintf",
        options.fp64,
        options.local_memory,
        has_local_null=False,
        has_inline_asm=True,
        max_printf_arguments=NVIDIA_MAX_PRINTF_ARGUMENTS,
    )


def get_target_machine(options: CudaOptions) -> llvm.TargetMachineConfig:
    return llvm.TargetMachineConfig("nvptx64-nvidia-cuda", options.arch, min(options.opt, 2))


def _has_approximate_lowering(function: Function) -> bool:
    return get_primitive_name(function) in APPROXIMATE_FUNCTIONS and function.return_type is FLOAT


def lower_module(module: Module, *, has_atomic_scopes: bool = True) -> None:
    """Lower builtins to NVVM intrinsics and calls to libdevice and vprintf, and lower kernels."""
    apply_fallbacks(module, _has_approximate_lowering)
    lower_primitives(module, partial(lower_primitive, has_atomic_scopes=has_atomic_scopes))
    for kernel in module.kernels:
        _lower_kernel(module, kernel)


def emit_unit(module: Module, options: CudaOptions, header: UnitHeader) -> Unit:
    architecture = int(re.sub(r"\D", "", options.arch) or 0)
    for kernel, description in zip(module.kernels, header.kernels, strict=True):
        check_kernel(kernel, description.local_memory)
    minimum_version = max(
        (get_required_version(k, architecture) for k in module.kernels), default=()
    )
    lower_module(module, has_atomic_scopes=architecture >= 60)
    LimitExpressionDepth().apply(module)
    make_names_unique(module, header.name, get_ptx_name)
    header.required_symbols = [
        f.name for f in module.declarations if f.name.startswith(LIBDEVICE_PREFIX)
    ]
    has_address_initializers = any(map(get_referenced_globals, module.variables))
    forward_names = initializers.break_cycles(module) if has_address_initializers else []
    ptx = llvm.emit_code(print_module(module), get_target_machine(options), assembly=True)
    if has_address_initializers:
        ptx = initializers.repair_initializers(ptx, forward_names)
    return _make_unit(header, _ensure_version(ptx, minimum_version), options)


def emit_libdevice_unit(
    symbols: Sequence[str], options: CudaOptions, libdevice: Sequence[bytes]
) -> Unit:
    """Compile `symbols` from `libdevice`, which holds the bitcode or is empty if not installed."""
    if not symbols:
        ptx = llvm.emit_code("", get_target_machine(options), assembly=True)
    elif libdevice:
        ptx = llvm.emit_from_library(libdevice[0], set(symbols), get_target_machine(options))
    else:
        message = t"math functions on {TARGET} require libdevice, which was not found"
        raise Error("missing-tool", message, help=INSTALL_HELP)
    return _make_unit(UnitHeader("@libdevice"), ptx, options)


def _parse_version(text: bytes) -> Version:
    return tuple(map(int, text.split(b".")))


def _ensure_version(ptx: bytes, minimum: Version) -> bytes:
    """Return `ptx` with a `.version` directive of at least `minimum`."""
    directives = _MODULE_DIRECTIVES.match(ptx)
    if not directives or _parse_version(directives[1]) >= minimum:
        return ptx
    return ptx[: directives.start(1)] + b"%d.%d" % minimum + ptx[directives.end(1) :]


def _make_unit(header: UnitHeader, ptx: bytes, options: CudaOptions) -> Unit:
    directives = _MODULE_DIRECTIVES.match(ptx)
    # LLVM only warns about an unknown architecture, and then falls back to the oldest one.
    if (
        not directives
        or directives[2].decode() != options.arch
        or _parse_version(directives[1]) < (4,)
    ):
        raise Error(
            "target",
            t"LLVM {llvm.LLVM_VERSION} does not support the architecture `{options.arch}` of {TARGET}",
            help="set `arch` to a supported architecture such as sm_75; its PTX also runs on newer GPUs",
            target_key="arch",
        )
    version = directives[1].decode()
    header.requirements = [options.arch, f"ptx {version}"]
    functions_offset = max((match.end() for match in _VARIABLE_DEFINITION.finditer(ptx)), default=0)
    externs = [
        (match[1].decode(), match.start(), match.end())
        for match in _EXTERN_DECLARATION.finditer(ptx)
    ]
    return Unit(header, ptx, PtxDetails(version, directives.end(), functions_offset, externs))


def _lower_kernel(module: Module, kernel: Function) -> None:
    kernel.calling_convention = "ptx_kernel"
    if work_group_size := get_work_group_size(kernel):
        kernel.set_attribute("nvvm.reqntid", ",".join(map(str, work_group_size)))
    kernel.metadata = {}

    def emit_shared_address(builder: Builder, offset: Parameter) -> Value:
        if _DYNAMIC_SHARED_SYMBOL not in module.symbols:
            shared_memory = module.add(
                GlobalVariable(_DYNAMIC_SHARED_SYMBOL, get_array_type(I8, 0), None, "external")
            )
            shared_memory.address_space, shared_memory.align = _ADDRESS_SPACES[LOCAL], 128
        return builder.byte_gep(module.symbols[_DYNAMIC_SHARED_SYMBOL], offset)

    # CUDA has no local pointer arguments, so each becomes an offset into dynamic shared memory.
    for index, parameter in enumerate(kernel.parameters):
        if get_parameter_space(parameter) == "local":
            offset_parameter = Parameter(I64, parameter.name)
            replace_parameter(module, kernel, index, offset_parameter, emit_shared_address)
