"""Wraps llvmlite. A fatal LLVM error aborts the process, so builds import this only in workers.

Each module gets a fresh context, target machine and pass builder: reuse changes the output.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from irtools.diagnostics import Error
lazy from irtools.support import posix

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))
_BITCODE_MAGIC_NUMBERS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_PARSE_ERROR = re.compile(r"<string>:(\d+):\d+: error: (.*)")
_CONSTANT_EXPRESSION_HELP = (
    "compile it with clang 19 to 22, or give irtools bitcode, which LLVM upgrades"
)
# Every target shares the optimised IR, so the optimiser always uses this triple's cost model.
_OPTIMISER_TRIPLE = "spirv64-unknown-unknown"
# The passes of level 0: the lowerings need locals promoted to registers and constants marked.
_REQUIRED_PASSES = (
    "always_inliner",
    "sroa",
    "global_opt",
    "sccp",
    "simplify_cfg",
    "dead_code_elimination",
)
_library_counter = itertools.count()  # each JIT library needs a unique name

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
llvm.initialize_native_asmparser()
# CodeGenPrepare introduces add-with-carry operations, which PoCL does not implement.
llvm.set_option("irtools", "--disable-cgp")


class TargetMachineConfig(NamedTuple):
    triple: str
    cpu: str = ""
    opt_level: int = 2
    relocation_model: str = "static"  # with "pic", the optimiser creates relative lookup tables

    @contextmanager
    def create_machine(self) -> Iterator[llvm.TargetMachine]:
        target = llvm.Target.from_triple(self.triple)
        with target.create_target_machine(
            self.cpu, "", self.opt_level, self.relocation_model, "default"
        ) as machine:
            yield machine


def get_host_triple() -> str:
    return str(llvm.get_process_triple())


def _parse_and_verify(source: str | bytes, context: llvm.ContextRef) -> llvm.ModuleRef:
    parse = llvm.parse_assembly if isinstance(source, str) else llvm.parse_bitcode
    module = parse(source, context)
    try:
        module.verify()
    except RuntimeError:
        module.close()
        raise
    return module


@contextmanager
def _open_module(source: str | bytes) -> Iterator[llvm.ModuleRef]:
    with llvm.create_context() as context, _parse_and_verify(source, context) as module:
        yield module


def is_bitcode(data: bytes) -> bool:
    return data.startswith(_BITCODE_MAGIC_NUMBERS)


def canonicalise_ir(source: str | bytes) -> str:
    """Parse and verify a user's IR text or bitcode, and return it as LLVM prints it."""
    try:
        with _open_module(source) as module:
            text = str(module)
            if "personality " in text:
                text = _remove_unwinding(text)
            return text
    except RuntimeError as error:
        if match := _PARSE_ERROR.search(str(error)):
            help_text = _CONSTANT_EXPRESSION_HELP if "constexprs are no longer" in match[2] else ""
            raise Error("invalid-ir", match[2], line=int(match[1]), help=help_text) from None
        description = str(error).removeprefix("LLVM bitcode parsing error\n")
        message, *detail_lines = description.strip().splitlines()
        notes = [line.strip() for line in detail_lines[:3]]
        search_pattern = notes[0].partition(", ")[0] if notes else ""
        raise Error("invalid-ir", message, notes=notes, search_pattern=search_pattern) from None


def _remove_unwinding(text: str) -> str:
    """Convert each `invoke` to a `call` and remove its landing pad: device code cannot throw."""
    text = re.sub(r"^(attributes #.*) optnone", r"\1", text, flags=re.MULTILINE)
    with _open_module(text) as module:
        _run_passes(
            module, TargetMachineConfig(_OPTIMISER_TRIPLE), 0, ["lower_invoke", "simplify_cfg"]
        )
        return str(module)


def verify_ir(text: str) -> None:
    """Run LLVM's verifier on IR that irtools generated."""
    with _open_module(text):
        pass


def _run_passes(
    module: llvm.ModuleRef,
    machine_config: TargetMachineConfig,
    level: int,
    pass_names: Sequence[str] = (),
) -> None:
    """Run `pass_names` on `module`, or the default pipeline of `level` if there are none."""
    with (
        machine_config.create_machine() as machine,
        llvm.create_pipeline_tuning_options(level) as options,
    ):
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
        with llvm.create_pass_builder(machine, options) as builder:
            if pass_names:
                pass_manager = llvm.create_new_module_pass_manager()
            else:
                pass_manager = builder.getModulePassManager()
            with pass_manager:
                for name in pass_names:
                    getattr(pass_manager, f"add_{name}_pass")()
                pass_manager.run(module, builder)


def optimise_ir(text: str, level: int) -> str:
    """Run the default pipeline of `level`. Level 0 runs only `_REQUIRED_PASSES`."""
    pass_names = _REQUIRED_PASSES if level == 0 else ()
    with _open_module(text) as module:
        _run_passes(module, TargetMachineConfig(_OPTIMISER_TRIPLE), level, pass_names)
        return str(module)


def link_ir(texts: Sequence[str]) -> str:
    with llvm.create_context() as context, _parse_and_verify(texts[0], context) as linked_module:
        for text in texts[1:]:
            linked_module.link_in(_parse_and_verify(text, context))
        return str(linked_module)


def _emit_module(
    module: llvm.ModuleRef, machine_config: TargetMachineConfig, *, assembly: bool
) -> bytes:
    with machine_config.create_machine() as machine:
        module.triple = machine_config.triple
        module.data_layout = str(machine.target_data)
        if assembly:
            return bytes(machine.emit_assembly(module).encode())
        return bytes(machine.emit_object(module))


def emit_code(text: str, machine_config: TargetMachineConfig, *, assembly: bool = False) -> bytes:
    with _open_module(text) as module:
        return _emit_module(module, machine_config, assembly=assembly)


def emit_from_library(
    bitcode: bytes, symbol_names: Collection[str], machine_config: TargetMachineConfig
) -> bytes:
    """Return assembly for the functions `symbol_names` of the library `bitcode`."""
    with llvm.create_context() as context, llvm.parse_bitcode(bitcode, context) as module:
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration:
                symbol.linkage = "external" if symbol.name in symbol_names else "internal"
        module.triple = machine_config.triple
        _run_passes(module, machine_config, 0, ["global_dead_code_eliminate"])
        _run_passes(module, machine_config, 2)
        return _emit_module(module, machine_config, assembly=True)


@cache
def _get_jit() -> llvm.LLJIT:
    posix.load_math_library()
    return llvm.create_lljit_compiler(use_jit_link=True)


def load_object(data: bytes, symbol_names: Iterable[str]) -> Callable[[str], int]:
    """Load the object file `data`, and return a function that resolves `symbol_names` to addresses.

    The code stays loaded as long as that function is referenced.
    """
    builder = llvm.JITLibraryBuilder().add_object_img(data).add_current_process()
    for name in symbol_names:
        builder.export_symbol(name)
    library = builder.link(_get_jit(), f"library{next(_library_counter)}")
    return lambda name: int(library[name])
