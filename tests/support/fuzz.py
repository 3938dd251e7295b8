"""A mutation fuzzer for the parsers. Any exception other than `Error` is a crash.

Usage: python -m tests.support.fuzz PARSER SECONDS
"""

import itertools
import random
import re
import signal
import sys
import time
import traceback
from contextlib import suppress

from irtools.backends import link, unit
from irtools.backends.cpu import CpuOptions
from irtools.backends.cuda import CudaOptions
from irtools.backends.options import TargetOptions
from irtools.backends.spirv import SpirvOptions
from irtools.diagnostics import Error
from irtools.inplace.text import restore_text
from irtools.ir import mangling
from irtools.ir.text import function_scanner, offload_bundle
from irtools.ir.text.printer import print_module
from irtools.passes.printf.formats import parse_format, serialise_format
from irtools.steps.base import Input
from irtools.steps.codegen import EmitUnit, LowerPointers
from irtools.steps.neutral_form import load_module
from irtools.toolchain import llvm
from tests.support import small_library, tools

TARGET_OPTIONS = [
    SpirvOptions(backend="spirv", version="1.2"),
    CudaOptions(backend="cuda", arch="sm_75"),
    TargetOptions(backend="opencl"),
    CpuOptions(backend="cpu"),
]
INPUT_TIMEOUT_SECONDS = 30
IR_TOKENS = """i1 i7 i64 i128 half double ptr <2 x float> [0 x i8] {} <{i8,ptr}> poison undef null zeroinitializer
    addrspace(3) volatile atomic nsw inbounds fastcc weak hidden "a b" comdat 0 -1 , ( ) ... align""".split()


def _round_trip_module(data):
    llvm.verify_ir(print_module(load_module(data)))


def _scan_text(data):
    text = restore_text(data.decode(errors="surrogateescape"))
    offload_bundle.extract_device_module(text)
    parameter_types = [span.parameter_types for span in function_scanner.scan_functions(text)]
    return parameter_types, function_scanner.scan_variable_types(text)


def _parse_mangled_name(data):
    name = data.decode(errors="surrogateescape")
    return mangling.get_base_name(name), mangling.get_parameter_signedness(name)


def _read_modules():
    return [
        path.read_bytes()
        for pattern in ("samples/*/*.ll", "samples/*/shaders/*.ll", "tests/passes/*.ll")
        for path in sorted(tools.REPOSITORY_ROOT.glob(pattern))
    ]


def _make_bundles():
    marker = b"; __CLANG_OFFLOAD_BUNDLE____%s__ sycl-spir64\n"
    return [marker % b"START" + module + marker % b"END" for module in _read_modules()]


def _emit_units():
    """Return units without their checksums, which `_link_unit` computes after the mutation."""
    host = Input(0, small_library.HOST.encode())
    payloads = []
    for options in TARGET_OPTIONS:
        lowered_ir = LowerPointers(options).run(unit=host)
        data = EmitUnit(options).run(unit=Input(0, lowered_ir))
        payloads.append(data[unit._CHECKSUM_LENGTH :])
    return payloads


def _link_unit(data):
    options = next(
        (options for options in TARGET_OPTIONS if f'"{options.backend}"'.encode() in data),
        TARGET_OPTIONS[0],
    )
    link.link_units([unit.Unit.from_bytes(unit._compute_checksum(data) + data)], options)


# For each parser, its fuzz target and a function that returns its seed corpus.
PARSERS = {
    "ir": (_round_trip_module, _read_modules),
    "formats": (
        lambda data: serialise_format(parse_format(data)),
        lambda: [b"%-08.3v4hlf %%%s %*.*lld\n %c %zu"],
    ),
    "names": (
        _parse_mangled_name,
        lambda: [
            b"_ZNK2ns3BoxIiLi3EN1a1bEE5shadeB5cxx11Ev",
            b"_Z6selectDv2_jS_PU3AS1VKS0_",
            b"??$f@H@@YAXXZ",
        ],
    ),
    "bundles": (_scan_text, _make_bundles),
    "units": (_link_unit, _emit_units),
}


def _mutate_input(data, rng):
    if len(data) > 100:
        tokens = re.findall(rb"[\w.]+|.", data, re.DOTALL)
    else:
        tokens = [bytes([byte]) for byte in data]
    for _ in range(rng.randint(1, 3)):
        token_index, mutation_index = rng.randrange(len(tokens)), rng.randrange(5)
        original = tokens[token_index]
        replacements = [
            b"",
            rng.choice(tokens),
            rng.choice(IR_TOKENS).encode(),
            rng.randbytes(1),
            original * 2,
        ]
        replacement = replacements[mutation_index]
        if rng.random() < 0.4:
            tokens = [replacement if token == original else token for token in tokens]
        else:
            tokens[token_index] = replacement
    return b"".join(tokens)


def fuzz_parser(parser_name, iterations, seed=0):
    """Yield, for each of `iterations`, the input and its traceback if it crashes, or else None."""
    parse, get_corpus = PARSERS[parser_name]
    corpus, rng = get_corpus(), random.Random(seed)
    for _ in iterations:
        data = _mutate_input(rng.choice(corpus), rng)
        try:
            with suppress(Error):
                parse(data)
        except Exception:
            yield data, traceback.format_exc(limit=-1)
        else:
            yield None


def main(parser_name, duration_seconds):
    deadline = time.monotonic() + float(duration_seconds)
    iterations = itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count())
    crash_signatures, input_count = set(), 0
    for crash in fuzz_parser(parser_name, iterations):
        signal.alarm(INPUT_TIMEOUT_SECONDS)  # SIGALRM terminates the process if the parser hangs
        input_count += 1
        if not crash:
            continue
        _, traceback_text = crash
        if traceback_text[:200] not in crash_signatures:
            crash_signatures.add(traceback_text[:200])
            print(traceback_text[:600], flush=True)
    print(f"{parser_name}: {input_count} inputs, {len(crash_signatures)} distinct crashes")


if __name__ == "__main__":
    main(*sys.argv[1:])
