"""Build times of 256 fragments for `spirv` and `cuda`, compared with Ninja and stock LLVM."""

from benchmarks.library import Library, create_irtools_library, create_peer_libraries
from benchmarks.measure import (
    IRTOOLS,
    NINJA,
    SCONS,
    make_build_timer,
    measure_interleaved,
    print_row,
    start_watcher,
    time_call,
    time_command,
)
from irtools.backends import link
from irtools.backends.spirv.assembler import get_spirv_module
from irtools.backends.unit import Unit
from irtools.config.target import load_target
from tests.support import tools

FRAGMENT_COUNT = 256


def run_suite(directory, round_count):
    default_library = create_irtools_library(directory / "default", FRAGMENT_COUNT)
    fused_library = create_irtools_library(
        directory / "fused", FRAGMENT_COUNT, fuse=True, copy_from=default_library
    )
    libraries = {"default": default_library, "fused": fused_library}
    peers = create_peer_libraries(directory / "ninja", FRAGMENT_COUNT)

    def measure_builds(setup, sample_count):
        """Time each build after `setup(library)`. Return all times, and the peers' subset."""
        timers = {}
        for name, library in libraries.items():
            timers[name] = make_build_timer(setup, SCONS, library)
        for name, peer in peers.items():
            timers[name] = make_build_timer(setup, NINJA, peer)
        timers["cli"] = make_build_timer(setup, [IRTOOLS, "build", "-s"], fused_library)
        times = measure_interleaved(sample_count, **timers)
        return times, {name: times[name] for name in peers}

    times, peer_times = measure_builds(Library.remove_outputs, round_count)
    print_row("clean build, fused", times["fused"], peer_times, "2x")
    print_row("clean build, default", times["default"], peer_times, "1.5x")
    print_row("clean build, fused, `irtools build`", times["cli"], peer_times)
    times, peer_times = measure_builds(Library.edit_fragment, 2 * round_count + 1)
    print_row("one edit, new `scons`, fused", times["fused"], peer_times, "1x")
    print_row("one edit, new `scons`, default", times["default"], peer_times, "0.5x")
    print_row("one edit, new `irtools build`, fused", times["cli"], peer_times)
    time_peer_rebuild = make_build_timer(Library.edit_fragment, NINJA, peers["separate"])
    for name, library in libraries.items():
        with start_watcher(library) as (_, time_save):
            times = measure_interleaved(
                4 * round_count + 1, irtools=time_save, separate=time_peer_rebuild
            )
        print_row(f"one save under `watch`, {name}", times.pop("irtools"), times, "4x")
    _benchmark_link(default_library.directory, round_count)


def _benchmark_link(directory, round_count):
    unit_paths = sorted(directory.glob("build/steps/lib/spirv/emit/*.unit"))
    target_options = load_target("spirv", directory).options
    for path in unit_paths:
        path.with_suffix(".spv").write_bytes(get_spirv_module(Unit.from_bytes(path.read_bytes())))

    def link_units():
        units = [Unit.from_bytes(path.read_bytes()) for path in unit_paths]
        (directory / "irtools.spv").write_bytes(link.link_units(units, target_options))

    spirv_link_command = [
        tools.require_tool("spirv-link"),
        *[path.with_suffix(".spv") for path in unit_paths],
        "-o",
        "spirv-link.spv",
    ]
    times = measure_interleaved(
        2 * round_count + 1,
        irtools=lambda: time_call(link_units),
        spirv_link=lambda: time_command(spirv_link_command, directory),
    )
    print_row(
        "linking 257 SPIR-V units from their files",
        times["irtools"],
        {"spirv-link": times["spirv_link"]},
        "5x",
    )
