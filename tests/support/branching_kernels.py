"""Generates kernels whose variables take uniform values under divergent control flow.

Usage: python -m tests.support.branching_kernels FIRST COUNT [RUNNER ...]
"""

import random
import sys
import tempfile

import numpy as np

from tests.support import devices
from tests.support.project import Project

BATCH_SIZE = 20
WORK_ITEM_COUNT = 32
VARIABLE_TYPES = {"a": "unsigned", "b": "unsigned", "c": "unsigned char", "f": "float"}
PARAMETERS = "unsigned x, unsigned *t, unsigned u"


class KernelGenerator:
    """`x` is divergent, `u` is uniform, and `t` is the work-item's column of a table."""

    def __init__(self, seed):
        self.rng, self.seed, self.callees = random.Random(seed), seed, []

    def generate_condition(self):
        bit = self.rng.randrange(8)
        return self.rng.choice([f"x >> {bit} & 1"] * 4 + [f"u >> {bit} & 1", "a & 2", "b > a"])

    def generate_value(self):
        constant = self.rng.randrange(2, 99)
        return self.rng.choice([f"{constant}", f"u * {constant}", "a * 3 + u", f"b ^ {constant}"])

    def generate_block(self, depth, is_in_loop=False):
        statement_count = self.rng.randint(1, 3)
        return (
            "{ "
            + " ".join(self.generate_statement(depth, is_in_loop) for _ in range(statement_count))
            + " }"
        )

    def generate_statement(self, depth, is_in_loop):
        kinds = ["assign"] * 3 + ["store", "select"]
        if is_in_loop:
            kinds.append("exit")
        if depth:
            kinds += ["if", "if_else", "if_else", "if_else", "loop", "loop", "switch", "call"]
        variable, condition = self.rng.choice(list(VARIABLE_TYPES)), self.generate_condition()
        value = f"({self.generate_value()}) & 0xffff"

        def generate_arm():
            return self.generate_block(depth - 1, is_in_loop)

        match self.rng.choice(kinds):
            case "assign":
                return f"{variable} = {value};"
            case "select":
                return f"{variable} = {condition} ? {value} : {self.rng.randrange(99)};"
            case "store":
                return f"t[{WORK_ITEM_COUNT * self.rng.randrange(8)}] += x;"
            case "exit":
                return f"if ({condition}) {self.rng.choice(['break', 'continue'])};"
            case "if":
                return f"if ({condition}) {generate_arm()}"
            case "if_else":
                return f"if ({condition}) {generate_arm()} else {generate_arm()}"
            case "switch":
                cases = [f"{label}: {generate_arm()} break;" for label in ("case 0", "case 2")]
                return (
                    f"switch (x >> {depth} & 3) {{ {' '.join(cases)} default: {generate_arm()} }}"
                )
            case "loop":
                limit = self.rng.choice(["3", "u % 7", "x >> 9 & 3"])
                body = self.generate_block(depth - 1, is_in_loop=True)
                return f"for (unsigned i = 0; i < ({limit}); i++) {body}"
            case _:
                body = self.generate_body(depth - 1)
                name = f"callee_{self.seed}_{len(self.callees)}"
                prototype = f"unsigned {name}({PARAMETERS}, unsigned initial)"
                self.callees.append((prototype, f"{{ {body} return a + b + c + (unsigned)f; }}"))
                return f"{variable} = {name}(x, t, u, a) & 0xffff;"

    def generate_body(self, depth):
        declarations = " ".join(
            f"{type} {name} = initial & 63;" for name, type in VARIABLE_TYPES.items()
        )
        body = self.generate_block(depth)
        if self.rng.random() < 0.5:
            variable, arms = (
                self.rng.choice(list(VARIABLE_TYPES)),
                (body, self.generate_block(depth)),
            )
            then_arm, else_arm = (
                f"{arm} {variable} = ({self.generate_value()}) & 255;" for arm in arms
            )
            body = f"if (x >> 8 & 1) {{ {then_arm} }} else {{ {else_arm} }}"
        return f"{declarations} {body}"

    def generate_kernel(self):
        return f"""void run{self.seed}(unsigned *io, unsigned *table, unsigned u) {{
            unsigned long id = get_global_id(0);
            unsigned x = io[id], *t = table + id, initial = 1;
            {self.generate_body(2)}
            io[id] = a * a + b / u + c * u + (unsigned)(f * 0.5f);
        }}"""


def find_wrong_results(project, seeds, runners=devices.OPENCL_RUNNERS):
    """Return the (seed, runner) pairs whose results differ from gcc's."""
    generators = [KernelGenerator(seed) for seed in seeds]
    kernels = [generator.generate_kernel() for generator in generators]
    callees = [callee for generator in generators for callee in generator.callees]
    prototypes = [
        "unsigned long get_global_id(unsigned);",
        *[f"{prototype};" for prototype, _ in callees],
    ]
    project.write(
        {
            "host.c": "\n".join(prototypes + kernels),
            "callees.c": "\n".join(prototypes + [prototype + body for prototype, body in callees]),
        }
    )
    project.write_library(
        host="host.c",
        libraries=["callees.c"],
        kernels=[f"run{seed}" for seed in seeds],
        targets=sorted({runner.split("-")[0] for runner in runners}),
    ).build()
    rng = np.random.default_rng(0)
    buffers = [
        rng.integers(0, 1 << 32, row_count * WORK_ITEM_COUNT, np.uint32) for row_count in (1, 8)
    ]
    cases = [(seed, uniform) for seed in seeds for uniform in (0x5A, 0xA5)]
    launches = [
        (f"run{seed}", [*buffers, np.uint32(uniform)], (WORK_ITEM_COUNT,), None)
        for seed, uniform in cases
    ]
    expected = project.run_native(["host.c", "callees.c"], launches).arguments
    mismatches = set()
    for runner in runners:
        actual = devices.run_artifact(
            runner, project.get_artifact_path(runner.split("-")[0]), launches
        ).arguments
        for (seed, _), actual_arguments, expected_arguments in zip(
            cases, actual, expected, strict=True
        ):
            if not all(map(np.array_equal, actual_arguments, expected_arguments, strict=True)):
                mismatches.add((seed, runner))
    return sorted(mismatches)


def main(first_seed, seed_count, runners):
    for batch_start in range(first_seed, first_seed + seed_count, BATCH_SIZE):
        seeds = range(batch_start, min(batch_start + BATCH_SIZE, first_seed + seed_count))
        with tempfile.TemporaryDirectory() as directory:
            mismatches = find_wrong_results(Project(directory), seeds, runners)
        print(f"seeds {seeds[0]} to {seeds[-1]}: wrong results: {mismatches}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or devices.OPENCL_RUNNERS)
