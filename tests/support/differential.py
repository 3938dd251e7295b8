"""Checks generated programs on every back end against gcc.

Usage: python -m tests.support.differential FIRST COUNT [RUNNER ...]
"""

import sys
import tempfile

import numpy as np

from tests.support import devices, gpu, tools
from tests.support.programs import Program
from tests.support.project import Project

# A program's seed selects its input form: C source (None), or the IR of a clang and -O level.
INPUT_FORMS = [
    None,
    ("clang-14", "-O0"),
    ("clang-14", "-O2"),
    ("clang-22", "-O0"),
    ("clang-22", "-O2"),
]
BATCH_SIZE = 10
INPUTS = np.random.default_rng(1).integers(0, 1 << 64, 16, np.uint64)


def _generate_host(seeds):
    lines = ["typedef unsigned long long u64;", "unsigned long get_global_id(unsigned);"]
    for seed in seeds:
        lines.append(f"u64 asl_shade{seed}_(u64);")
        lines.append(
            f"void run{seed}(u64 *io) {{ io += get_global_id(0); *io = asl_shade{seed}_(*io); }}"
        )
    return "\n".join(lines)


def check_batch(project, seeds, runners=devices.RUNNERS):
    """Return the diagnostics of the rejected seeds, and descriptions of the failed ones."""
    fragments = {}
    for seed in seeds:
        source, form = f"{seed}.c", INPUT_FORMS[seed % len(INPUT_FORMS)]
        project.write({source: str(Program(seed))})
        if form:
            clang, opt_flag = form
            fragments[str(seed)] = project.compile_to_ir(source, opt_flag, "-w", clang=clang)
        else:
            fragments[str(seed)] = source
        tools.run_tool(
            "gcc",
            "-c",
            "-fPIC",
            "-w",
            "-ffp-contract=off",
            f"-Dshade=asl_shade{seed}_",
            source,
            cwd=project.directory,
        )
    rejections, failures = {}, {}
    while seeds:
        project.write({"host.c": _generate_host(seeds)})
        remaining_fragments = {str(seed): fragments[str(seed)] for seed in seeds}
        project.write_library(
            host="host.c",
            fragments=remaining_fragments,
            kernels=[f"run{seed}" for seed in seeds],
            target={},
            targets=sorted({runner.split("-")[0] for runner in runners}),
        )
        result = project.try_build(keep_going=True)
        if result.ok:
            break
        for diagnostic in result.diagnostics:
            seed = next(seed for seed in seeds if diagnostic.file.endswith(fragments[str(seed)]))
            if diagnostic.code == "crash":
                failures[seed] = str(diagnostic)
            else:
                rejections[seed] = str(diagnostic)
        seeds = [seed for seed in seeds if seed not in rejections | failures]
    launches = [(f"run{seed}", [INPUTS], INPUTS.shape, None) for seed in seeds]
    expected = project.run_native(["host.c", *[f"{seed}.o" for seed in seeds]], launches)
    for runner in runners:
        target = runner.split("-")[0]
        if runner == "cuda-cubin":
            artifact = gpu.build_cubin(project)
        else:
            artifact = project.get_artifact_path(target)
        try:
            if runner in ("spirv-intel", "cuda-ir", "opencl-intel"):
                devices.validate_artifact(artifact)
            outcome = devices.run_artifact(runner, artifact, launches)
        except AssertionError as error:
            failures[tuple(seeds), runner] = str(error)[-600:]
            continue
        for seed, (actual_output,), (expected_output,) in zip(
            seeds, outcome.arguments, expected.arguments, strict=True
        ):
            if (actual_output == expected_output).all():
                continue
            failures[seed] = failures.get(seed, "mismatch on") + " " + runner
            if runner in devices.OPENCL_RUNNERS:
                launch = (f"run{seed}", [INPUTS], INPUTS.shape, None)
                unoptimised_outcome = devices.launch_kernels(
                    runner.split("-")[1], "opencl", artifact, [launch], "-cl-opt-disable"
                )
                if (unoptimised_outcome.arguments[0][0] == expected_output).all():
                    failures[seed] += " (correct with -cl-opt-disable)"
    return rejections, failures


def main(first_seed, seed_count, runners):
    rejection_count = failure_count = 0
    end_seed = first_seed + seed_count
    for batch_start in range(first_seed, end_seed, BATCH_SIZE):
        with tempfile.TemporaryDirectory() as directory:
            seeds = list(range(batch_start, min(batch_start + BATCH_SIZE, end_seed)))
            rejections, failures = check_batch(Project(f"{directory}/project"), seeds, runners)
        rejection_count += len(rejections)
        failure_count += len(failures)
        for seed, description in [*rejections.items(), *failures.items()]:
            print(seed, description, flush=True)
        print(
            f"up to {batch_start + BATCH_SIZE - 1}: {rejection_count} rejected, {failure_count} failed",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or devices.RUNNERS)
