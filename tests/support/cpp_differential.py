"""Checks generated multi-file C++ programs against g++.

By hand: python -m tests.support.cpp_differential FIRST_SEED PROGRAM_COUNT [RUNNER ...]
"""

import sys
import tempfile
import time
from typing import NamedTuple

from tests.support import devices, tools
from tests.support.cpp_programs import LINKED_UNITS, CppProgram, get_prelude
from tests.support.differential import INPUT_FORMS, INPUTS
from tests.support.project import Project

BATCH_SIZE = 10


class Configuration(NamedTuple):
    is_fp64_demoted: bool
    has_mutable_globals: bool  # not supported by OpenCL C 1.2, so its runners are skipped
    input_form: tuple[str, str] | None  # clang and optimisation flag, or None for source files
    opt: int


def get_configuration(seed):
    """Return the configuration of the batch of `seed`, whose programs share a host and libraries."""
    index = seed // BATCH_SIZE
    forms = [None, *INPUT_FORMS]
    return Configuration(
        is_fp64_demoted=index % 2 == 1,
        has_mutable_globals=index % 3 == 2,
        input_form=forms[index // 2 % len(forms)],
        opt=(2, 2, 3, 1, 0)[index % 5],
    )


def write_library(project, seeds, configuration, runners):
    """Write the programs as one library. Return the names of its sources."""
    # clang 14 tests a weak address with an `icmp` constant expression, which LLVM 22 cannot parse.
    has_undefined_weak = not (
        configuration.input_form and configuration.input_form[0] == "clang-14"
    )
    options = {
        "demote": configuration.is_fp64_demoted,
        "mutable": configuration.has_mutable_globals,
    }
    programs = [CppProgram(seed, **options, undefined_weak=has_undefined_weak) for seed in seeds]
    fragments = {
        fragment_id: p.get_text(fragment_id) for p in programs for fragment_id in p.fragment_ids
    }
    units = {unit: "".join(p.get_text(unit) for p in programs) for unit in LINKED_UNITS}
    project.write({"prelude.h": get_prelude(demote=configuration.is_fp64_demoted)})
    project.write({f"{p.seed}.h": p.get_text("header") for p in programs})
    project.write({f"{name}.cpp": text for name, text in (units | fragments).items()})
    files = {name: f"{name}.cpp" for name in units | fragments}
    sources = list(files.values())
    if configuration.input_form:
        clang, level = configuration.input_form
        for name, source in files.items():
            files[name] = project.compile_to_ir(source, level, "-std=c++17", "-w", clang=clang)
    project.write_library(
        {"opt": configuration.opt} | ({"fp64": "demote"} if configuration.is_fp64_demoted else {}),
        host=files["host"],
        libraries=[files[unit] for unit in LINKED_UNITS[1:]],
        fragments={fragment_id: files[fragment_id] for fragment_id in fragments},
        slots="shade_{id}",
        kernels=[f"run{seed}" for seed in seeds],
        targets=sorted({runner.split("-")[0] for runner in runners}),
    )
    return sources


def check_batch(project, seeds, runners=devices.RUNNERS):
    """Return a description of the failure for each seed that is rejected or gives a wrong result."""
    configuration = get_configuration(seeds[0])
    runners = [
        r for r in runners if not (configuration.has_mutable_globals and r.startswith("opencl"))
    ]
    sources = write_library(project, seeds, configuration, runners)
    result = project.try_build()
    if not result.ok:
        return _bisect_failure(project, seeds, runners, f"rejected: {result.diagnostics[0]}")
    flags = ["-std=c++17", "-w", "-fPIC", "-ffp-contract=off", "-fno-gnu-unique"]
    compiler, inputs = "g++", sources
    if configuration.input_form and configuration.input_form[1] != "-O0":
        # The input is the IR, which may differ from the source: clang 22 miscompiles seed 116.
        compiler, flags = configuration.input_form[0], ["-w", "-fPIC"]
        inputs = [source.removesuffix("cpp") + "ll" for source in sources]
    tools.run_tool(compiler, "-c", *flags, *inputs, cwd=project.directory)
    launches = [(f"run{seed}", [INPUTS], INPUTS.shape, None) for seed in seeds]
    objects = [source.removesuffix("cpp") + "o" for source in sources]
    expected = project.run_native([*objects, "-lstdc++"], launches)
    failures = {}
    for runner in runners:
        artifact = project.get_artifact_path(runner.split("-")[0])
        try:
            if runner in ("spirv-intel", "cuda-ir", "opencl-intel"):
                devices.validate_artifact(artifact)
            outcome = devices.run_artifact(runner, artifact, launches)
        except AssertionError as error:
            runner_failures = _bisect_failure(
                project, seeds, [runner], f"failed on {runner}: {error}"[:900]
            )
        else:
            results = zip(seeds, outcome.arguments, expected.arguments, strict=True)
            runner_failures = {
                s: f"mismatch on {runner}" for s, a, b in results if (a[0] != b[0]).any()
            }
        for seed, description in runner_failures.items():
            failures[seed] = f"{failures[seed]}; {description}" if seed in failures else description
    return failures


def _bisect_failure(project, seeds, runners, description):
    """Find the seeds that make a batch fail, by checking each half separately."""
    if len(seeds) == 1:
        return {seeds[0]: description}
    failures = {}
    for half in (seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]):
        failures |= check_batch(Project(tempfile.mkdtemp(dir=project.directory)), half, runners)
    return failures or dict.fromkeys(seeds, f"only as a batch: {description}")


def main(first_seed, program_count, runners):
    failure_count, start_time, end_seed = 0, time.monotonic(), first_seed + program_count
    for batch_start in range(first_seed - first_seed % BATCH_SIZE, end_seed, BATCH_SIZE):
        seeds = list(range(max(batch_start, first_seed), min(batch_start + BATCH_SIZE, end_seed)))
        with tempfile.TemporaryDirectory() as directory:
            failures = check_batch(Project(f"{directory}/project"), seeds, runners)
        for seed, description in failures.items():
            print(f"seed {seed} {get_configuration(seed)}: {description}")
        failure_count += len(failures)
        elapsed_seconds = time.monotonic() - start_time
        print(
            f"{seeds[-1] + 1 - first_seed}/{program_count}: {failure_count} failed, {elapsed_seconds:.0f} s",
            flush=True,
        )
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or devices.RUNNERS))
