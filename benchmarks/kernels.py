"""Execution time of the materials sample's kernel, and latency from a save to the cubin."""

import os
import shutil
import warnings

import numpy as np

from benchmarks.library import create_irtools_library
from benchmarks.measure import (
    measure_interleaved,
    print_row,
    start_watcher,
    time_call,
    time_command,
)
from irtools import Workspace
from tests.support import tools

IMAGE_SIZE = 384
TILE_COUNT = 8


def _concatenate_sources(sample_directory):
    """Return the sample as a single OpenCL C source, which the driver compiles as the baseline."""
    sources = [
        (sample_directory / "lib/material.h").read_text(),
        (sample_directory / "lib/noise.c").read_text(),
    ]
    for path in sorted(sample_directory.glob("shaders/*.c")):
        sources.append(path.read_text().replace("shade(", f"material_{path.stem}("))
    sources.append((sample_directory / "host.cl").read_text())
    combined_source = "\n".join(
        line for source in sources for line in source.splitlines() if "#include" not in line
    )
    math_functions = "floor sqrt fmin fmax pow fabs sin hypot atan2 asin".split()
    macros = "".join(f"#define {name}f {name}\n" for name in math_functions)
    macros += "#define OCTAVES 5\n"
    return macros + combined_source.replace("static const Vec", "const Vec")


def _benchmark_kernel(sample_directory, round_count):
    os.environ["OCL_ICD_VENDORS"] = str(tools.get_opencl_driver("intel"))
    import pyopencl as cl

    warnings.simplefilter("ignore")
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    image_buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 12 * IMAGE_SIZE * IMAGE_SIZE)
    images = []

    def make_render_timer(program_code):
        """Build `program_code`, check its image against the first program's, and return a timer."""
        kernel = cl.Kernel(cl.Program(context, program_code).build(), "render")

        def render_tiles():
            for tile_index in range(TILE_COUNT):
                kernel(queue, (IMAGE_SIZE, IMAGE_SIZE), None, image_buffer, np.uint32(tile_index))
            queue.finish()

        render_tiles()
        images.append(np.empty(3 * IMAGE_SIZE * IMAGE_SIZE, np.float32))
        cl.enqueue_copy(queue, images[-1], image_buffer)
        assert np.abs(images[-1] - images[0]).mean() < 1e-3
        return lambda: time_call(render_tiles)

    times = measure_interleaved(
        5 * round_count,
        driver=make_render_timer(_concatenate_sources(sample_directory)),
        spirv=make_render_timer((sample_directory / "build/spirv/materials.spv").read_bytes()),
        opencl=make_render_timer((sample_directory / "build/opencl/materials.cl").read_text()),
    )
    for target in ("spirv", "opencl"):
        print_row(
            f"the sample's kernel as `{target}`",
            times[target],
            {"the driver's own build": times["driver"]},
            "0.95x",
        )


def _benchmark_cubin(directory, round_count):
    library = create_irtools_library(directory, 256, fuse=True, targets="cuda")
    (directory / "configs").mkdir()
    (directory / "configs/cuda.yaml").write_text("extends: cuda\nemit: [cubin]\n")
    ptxas = tools.require_tool("ptxas")
    ptxas_command = [ptxas, "-arch=sm_75", "build/cuda/lib.ptx", "-o", "baseline.cubin"]
    with start_watcher(library, ["cuda/lib.cubin"]) as (_, time_save):
        times = measure_interleaved(
            3 * round_count, irtools=time_save, ptxas=lambda: time_command(ptxas_command, directory)
        )
    print_row(
        "one save until the cubin, under `watch`",
        times["irtools"],
        {"ptxas on the whole PTX": times["ptxas"]},
        "20x",
    )


def run_suite(directory, round_count):
    sample_directory = shutil.copytree(
        tools.REPOSITORY_ROOT / "samples/materials",
        directory / "sample",
        ignore=shutil.ignore_patterns("build", ".*"),
    )
    assert Workspace(sample_directory / "library.yaml").build().ok
    _benchmark_kernel(sample_directory, round_count)
    _benchmark_cubin(directory / "cubin", round_count)
