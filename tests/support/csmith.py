"""Compares the checksums of Csmith's programs on `cpu` and `spirv` with gcc's.

By hand: python -m tests.support.csmith FIRST_SEED PROGRAM_COUNT [--runners RUNNER ...]

The programs of a batch are the fragments of one library with one kernel, so that a batch costs one
build and one launch on each runtime. A batch that fails is bisected.
"""

import argparse
import re
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support import devices, tools
from tests.support.project import Project

RUNNERS = ["cpu-jit", "spirv-intel", "spirv-pocl"]
BATCH_SIZE = 10
TIMEOUT_SECONDS = 300  # for a runtime to compile and run one batch
CSMITH_OPTIONS = "--concise --no-argc --max-funcs 4 --max-block-depth 4 --max-array-len-per-dim 5"
CSMITH_INCLUDE_DIRECTORY = Path("/usr/include/csmith")

# Replaces Csmith's runtime, which prints. `main` becomes `compute_checksum`, which returns the CRC.
RUNTIME_HEADER = """
#include <stdint.h>
#include <limits.h>
#include <float.h>
#define STATIC static
#define UNDEFINED(value) (value)
#define LOG_INDEX
#define LOG_EXEC
#define FUNC_NAME(name) (safe_##name)
float fabsf(float), ldexpf(float, int);
double fabs(double), ldexp(double, int);
#include "safe_math.h"
static uint32_t crc32_context = 0xFFFFFFFF;
__attribute__((noinline)) static void update_crc(uint64_t value)
{
    for (int bit = 0; bit < 64; bit++, value >>= 1)
        crc32_context = crc32_context >> 1 ^ ((crc32_context ^ value) & 1 ? 0xEDB88320 : 0);
}
#define transparent_crc(value, name, flag) update_crc(value)
#define printf(...) 0
#define crc32_gentab()
#define platform_main_begin()
#define platform_main_end(checksum, flag) return checksum
#define main compute_checksum
"""

# Prints the seed and checksum of each program that terminates within 20 ms of CPU time.
NATIVE_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
static void run_program(int seed, int (*compute_checksum)(void))
{
    if (fork() == 0) {
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
        printf("%d %u\\n", seed, compute_checksum());
        exit(0);
    }
    wait(NULL);
}
"""

# Convert the IR to the OpenCL triple, in which functions have no address space.
REFERENCE_IR_SUBSTITUTIONS = [
    (r"^(target |@llvm\.).*", ""),
    (r" addrspace\(4\)(?= #)", ""),
    (r"(call [a-z_ ]*)(?<!ptr )addrspace\(4\) ", r"\1"),
]


class Failure(NamedTuple):
    seed: int
    kind: str  # "mismatch", "rejected" or "driver-crash"
    description: str


def get_optimisation_level(seed):
    """Return 0 or 2. Level 0 keeps the globals and pointers that the optimiser would remove."""
    return 0 if seed // BATCH_SIZE % 4 == 3 else 2


def generate_programs(project, seeds):
    """Write `<seed>.c` for each seed. Return gcc's checksum of each program that terminates."""
    tools.require_file(CSMITH_INCLUDE_DIRECTORY / "safe_math.h", "libcsmith-dev")
    project.write(
        {
            "csmith.h": RUNTIME_HEADER.replace(
                "safe_math.h", f"{CSMITH_INCLUDE_DIRECTORY}/safe_math.h"
            )
        }
    )
    for seed in seeds:
        source = tools.run_tool(
            "csmith", "--seed", seed, *CSMITH_OPTIONS.split(), cwd=project.directory
        )
        project.write({f"{seed}.c": f"#define compute_checksum asl_shade{seed}_\n{source}"})
    calls = [
        f"int asl_shade{seed}_(void); run_program({seed}, asl_shade{seed}_);" for seed in seeds
    ]
    project.write({"native.c": NATIVE_MAIN + "int main(void) {\n" + "\n".join(calls) + "\n}\n"})
    sources = [f"{seed}.c" for seed in seeds]
    tools.run_tool(
        "gcc", "-w", "-pipe", "native.c", *sources, "-o", "native", cwd=project.directory
    )
    lines = tools.run_tool(project / "native").splitlines()
    return {int(seed): int(checksum) for seed, checksum in map(str.split, lines)}


def launch_programs(runner, artifact, program_count):
    launches = [("run", [np.zeros(program_count, np.uint32)], (1,), None)]
    launcher_name = runner.split("-")[1]
    watchdog = threading.Timer(
        TIMEOUT_SECONDS, lambda: devices._launchers[launcher_name].process.kill()
    )
    watchdog.start()
    try:
        return devices.run_artifact(runner, artifact, launches).arguments[0][0].tolist()
    except AssertionError as error:
        if f"status -{signal.SIGKILL}" not in str(error):
            raise
        raise AssertionError(f"killed; the timeout is {TIMEOUT_SECONDS} s") from None
    finally:
        watchdog.cancel()


def compile_reference_spirv(project, seed):
    """Write `reference.spv` with clang and llc. Raise AssertionError if it is invalid."""
    kernel = """
    __attribute__((device_kernel)) void run(__attribute__((address_space(1))) uint32_t *checksums)
    { *checksums = compute_checksum(); }
    """
    project.write({"reference.c": f'#include "{seed}.c"\n{kernel}'})
    # OpenCL C has no bit-fields, and of the triples for C only this one has generic pointers.
    flags = ["--target=spirv64-amd-amdhsa", "-nogpulib", "-ffreestanding", "-w", "-emit-llvm", "-S"]
    text = tools.run_tool("clang-22", *flags, "reference.c", "-o", "-", cwd=project.directory)
    for pattern, replacement in REFERENCE_IR_SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    flags = ["-mtriple=spirv64v1.2-unknown-unknown", "-O0", "-filetype=obj"]
    tools.run_tool("llc-22", *flags, "-o", project / "reference.spv", input=text)
    devices.validate_artifact(project / "reference.spv")


def crashes_on_reference_spirv(project, seed, runner):
    """Return whether `runner` crashes on valid SPIR-V that clang and llc generate for the same program."""
    try:
        compile_reference_spirv(project, seed)
    except AssertionError:
        return False
    try:
        launch_programs(runner, project / "reference.spv", 1)
    except AssertionError as error:
        return "the runtime exited" in str(error)
    return False


def check_programs(project, checksums, runners):
    """Return the failures for the programs in `checksums`, which maps seeds to expected values."""
    seeds = list(checksums)
    if not seeds:
        return []

    def bisect_batch(failed_runners):
        halves = seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]
        return [
            failure
            for half in halves
            for failure in check_programs(project, {s: checksums[s] for s in half}, failed_runners)
        ]

    declarations = [f"int asl_shade{seed}_(void);" for seed in seeds]
    calls = [f"*checksums++ = asl_shade{seed}_();" for seed in seeds]
    project.write({"host.c": "\n".join([*declarations, "void run(int *checksums) {", *calls, "}"])})
    targets = sorted({runner.split("-")[0] for runner in runners})
    result = project.write_library(
        host="host.c",
        fragments={str(seed): f"{seed}.c" for seed in seeds},
        kernels=["run"],
        targets=targets,
        target={"opt": get_optimisation_level(seeds[0])},
    ).try_build(jobs=1, keep_going=True)
    if not result.ok:
        if len(seeds) > 1:
            return bisect_batch(runners)
        return [Failure(seeds[0], "rejected", str(result.diagnostics[0]))]
    failures, errors = [], {}
    for runner in runners:
        artifact = project.get_artifact_path(runner.split("-")[0])
        try:
            devices.validate_artifact(artifact)
            actual_checksums = launch_programs(runner, artifact, len(seeds))
        except AssertionError as error:
            errors[runner] = str(error)
            continue
        for seed, actual in zip(seeds, actual_checksums, strict=True):
            if actual != checksums[seed]:
                description = f"{runner}: expected {checksums[seed]:08X}, actual {actual:08X}"
                failures.append(Failure(seed, "mismatch", description))
    if errors and len(seeds) > 1:
        return failures + bisect_batch(list(errors))
    for runner, error in errors.items():
        is_driver_crash = (
            runner.startswith("spirv")
            and "the runtime exited" in error
            and crashes_on_reference_spirv(project, seeds[0], runner)
        )
        kind = "driver-crash" if is_driver_crash else "mismatch"
        failures.append(Failure(seeds[0], kind, f"{runner}: {error[:300]}"))
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first_seed", type=int)
    parser.add_argument("program_count", type=int, help="number of terminating programs to check")
    parser.add_argument("--runners", nargs="+", default=RUNNERS, metavar="RUNNER")
    parser.add_argument(
        "--output-directory", type=Path, help="keep each batch's files in this directory"
    )
    options = parser.parse_args()
    totals = dict.fromkeys(("checked", "skipped", "mismatch", "rejected", "driver-crash"), 0)
    next_seed = options.first_seed
    while (remaining_count := options.program_count - totals["checked"]) > 0:
        # A batch ends at a multiple of BATCH_SIZE, so that it has one optimisation level.
        seeds = range(
            next_seed, next_seed + min(remaining_count, BATCH_SIZE - next_seed % BATCH_SIZE)
        )
        with tempfile.TemporaryDirectory() as directory:
            project = Project(Path(options.output_directory or directory, str(next_seed)))
            checksums = generate_programs(project, seeds)
            failures = check_programs(project, checksums, options.runners)
        for failure in failures:
            print(f"seed {failure.seed} {failure.kind}: {failure.description}")
        for _, kind in {failure[:2] for failure in failures}:
            totals[kind] += 1
        totals["checked"] += len(checksums)
        totals["skipped"] += len(seeds) - len(checksums)
        next_seed = seeds.stop
        summary = ", ".join(f"{count} {kind}" for kind, count in totals.items())
        print(f"{summary}; next seed {next_seed}", flush=True)
    return bool(totals["mismatch"] or totals["rejected"])


if __name__ == "__main__":
    sys.exit(main())
