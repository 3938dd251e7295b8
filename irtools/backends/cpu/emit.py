"""Compiles a unit to an ELF object for the host architecture."""

from irtools.backends.cpu import runtime
from irtools.backends.cpu.link import CpuDetails
from irtools.backends.cpu.symbols import prefix_user_symbols
from irtools.backends.options import TargetOptions
from irtools.backends.primitives import apply_fallbacks, lower_llvm_primitive, lower_primitives
from irtools.backends.unit import Unit, UnitHeader
from irtools.ir.builder import Builder
from irtools.ir.model import (
    Function,
    GlobalVariable,
    Instruction,
    InstructionProperties,
    Module,
    Parameter,
)
from irtools.ir.text.printer import print_module
from irtools.ir.types import FLOAT, I64, PTR, VOID, get_array_type, get_bit_width
from irtools.ir.values import ConstantInt, Value
from irtools.passes.device import CONSTANT, FLAT, GLOBAL, LOCAL, PRIVATE, Device
from irtools.toolchain import llvm

# Local memory keeps its address space, which native code ignores, so that its size can be computed.
_ADDRESS_SPACES = {PRIVATE: 0, FLAT: 0, GLOBAL: 0, CONSTANT: 0, LOCAL: 3}
_LLVM_INTRINSICS = ("fabs", "sqrt", "copysign")


def get_device(options: TargetOptions) -> Device:
    return Device(_ADDRESS_SPACES, "libc", options.fp64, options.local_memory)


def get_target_machine(options: TargetOptions) -> llvm.TargetMachineConfig:
    architecture = llvm.get_host_triple().partition("-")[0].replace("arm64", "aarch64")
    return llvm.TargetMachineConfig(
        f"{architecture}-unknown-linux-gnu", opt_level=min(options.opt, 2), relocation_model="pic"
    )


def emit_unit(module: Module, options: TargetOptions, header: UnitHeader) -> Unit:
    prefix_user_symbols(module)
    apply_fallbacks(module, lambda function: False)
    lower_primitives(module, _lower_primitive)
    for kernel in module.kernels:
        kernel.calling_convention, kernel.metadata = "", {}
        _add_packed_entry(module, kernel)
    if runtime.BARRIER_SYMBOL in module.symbols:
        header.required_symbols = [runtime.BARRIER_SYMBOL]
    return Unit(header, llvm.emit_code(print_module(module), get_target_machine(options)))


def emit_runtime_unit(options: TargetOptions, library_name: str, *, has_barriers: bool) -> Unit:
    runtime_ir = runtime.generate_runtime_ir(library_name, has_barriers=has_barriers)
    code = llvm.emit_code(runtime_ir, get_target_machine(options))
    return Unit(UnitHeader("@runtime"), code, CpuDetails(runtime.get_launcher_name(library_name)))


def _lower_primitive(builder: Builder, name: str, call: Instruction) -> Value:
    type, arguments, module = call.type, call.arguments, builder.module
    if result := lower_llvm_primitive(builder, name, call):
        return result
    if name in runtime.STATE_FIELDS:
        if runtime.STATE_SYMBOL not in module.symbols:
            module.add(
                GlobalVariable(runtime.STATE_SYMBOL, get_array_type(I64, 0), None, "external")
            )
        dimension = arguments[0].value if arguments and isinstance(arguments[0], ConstantInt) else 0
        field_index = 3 * runtime.STATE_FIELDS.index(name) + dimension
        field_address = builder.gep(module.symbols[runtime.STATE_SYMBOL], I64, field_index)
        return builder.int_cast(builder.load(I64, field_address), type)
    if name == "barrier":
        return builder.call_named(runtime.BARRIER_SYMBOL, VOID, ())
    if name == "mem_fence":
        return builder.emit("fence", VOID, (), InstructionProperties(ordering="seq_cst"))
    if name in _LLVM_INTRINSICS:
        return builder.call_named(f"llvm.{name}.f{get_bit_width(type)}", type, arguments)
    libm_name = f"{name}f" if arguments[0].type is FLOAT else name
    return builder.call_named(libm_name, type, arguments)


def _add_packed_entry(module: Module, kernel: Function) -> None:
    """Add `<kernel>_packed(void **arguments)`, where each element points to an argument value."""
    builder, argument_array = Builder(module), Parameter(PTR)
    arguments = []
    for index, parameter in enumerate(kernel.parameters):
        address = builder.load(PTR, builder.gep(argument_array, I64, index))
        if parameter.pointee_attribute:
            arguments.append(address)
        else:
            arguments.append(builder.load(parameter.type, address, 1))
    builder.call(kernel, arguments)
    builder.ret()
    entry = module.add(Function(kernel.name + "_packed", VOID, [argument_array]))
    entry.blocks = [builder.take_block()]
