"""Writes a unit as SPIR-V.

LLVM 22's SPIR-V back end is not used. It leaks the labels of one module into the next in the same
process, and then emits invalid code; a process per unit would cost more than all other stages.
"""

from irtools.backends.emit import make_names_unique
from irtools.backends.options import TargetOptions
from irtools.backends.spirv import SpirvOptions
from irtools.backends.spirv.functions import FunctionWriter
from irtools.backends.spirv.limits import MAX_PARAMETER_COUNT, pack_excess_parameters
from irtools.backends.spirv.relocations import add_relocator
from irtools.backends.spirv.symbols import SymbolTable
from irtools.backends.unit import Unit, UnitHeader
from irtools.diagnostics import Error
from irtools.ir.model import Module
from irtools.passes.analysis.signatures import SIGNATURE_ATTRIBUTE
from irtools.passes.device import SPIR_SPACES, Device
from irtools.passes.freeze import RemovePoison
from irtools.passes.workarounds import apply_driver_workarounds


def get_device(options: TargetOptions) -> Device:
    return Device(
        SPIR_SPACES,
        "opencl",
        options.fp64,
        options.local_memory,
        can_generic_address_constant=False,
        has_images=True,
        max_printf_arguments=MAX_PARAMETER_COUNT - 1,  # the format string is an operand too
    )


def emit_unit(module: Module, options: SpirvOptions, header: UnitHeader) -> Unit:
    RemovePoison().apply(module)
    inlining = apply_driver_workarounds(module, is_optimised=options.opt > 0)
    header.id_readers = [f.name for f in inlining.id_readers if not f.is_internal]
    pack_excess_parameters(module)
    relocator = add_relocator(module)
    # Drivers treat two internal functions with the same name as one function.
    make_names_unique(module, header.name, mangle_external=lambda name: name)
    symbols = SymbolTable(module)
    import_callers = set(inlining.import_callers)
    for function in module.functions:
        if function in import_callers:
            symbols.assembler.caller_indices.append(len(symbols.assembler.function_definitions))
        if function.is_defined or function.get_attribute(SIGNATURE_ATTRIBUTE):
            try:
                writer = FunctionWriter(symbols, options.version)
                writer.write_function(function, can_contract=options.fast_math)
            except Error as error:
                raise error.add_context(function=function.name) from None
    relocator_ids = None
    if relocator:
        relocator_ids = symbols.get_type_id(relocator.return_type), symbols.ids[relocator]
    return symbols.assembler.build_unit(header, options.version, relocator_ids)
