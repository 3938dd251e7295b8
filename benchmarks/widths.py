"""Workloads other than that of `goals`: other input sizes, languages, targets and commands."""

import sys

from benchmarks.library import (
    PEER_CLANG_FLAGS,
    PTX_FLAGS,
    UNOPTIMISED_IR_FLAGS,
    CompileJob,
    Library,
    compile_sources,
    create_irtools_library,
    create_peer_libraries,
)
from benchmarks.measure import (
    IRTOOLS,
    NINJA,
    SCONS,
    make_build_timer,
    measure_interleaved,
    print_row,
    start_watcher,
    time_command,
)
from tests.support import materials, programs, tools

IR_LINES_PER_PROGRAM = 1700


def _make_peer_timers(setup, peers):
    return {name: make_build_timer(setup, NINJA, peer) for name, peer in peers.items()}


def _compare_builds(scenario, library, peers, setup, round_count):
    """Print the row for `scenario`. Call `setup` on `library` or a peer before each build."""
    times = measure_interleaved(
        round_count,
        irtools=make_build_timer(setup, SCONS, library),
        **_make_peer_timers(setup, peers),
    )
    print_row(scenario, times.pop("irtools"), times)


def _edit_host(library):
    library.edit_count += 1
    if library.edit_count == 1:
        previous_constant = "1.250000e-01"
    else:
        previous_constant = repr(0.125 + (library.edit_count - 1) / 4096)
    next_constant = repr(0.125 + library.edit_count / 4096)
    for path in library.directory.glob("**/host.ll"):
        if "build" not in path.parts:
            path.write_text(path.read_text().replace(previous_constant, next_constant))


def _edit_header(library):
    library.edit_count += 1
    limit = 0.99 - library.edit_count / 4096
    (library.directory / "shared.h").write_text(f"#define LIMIT {limit}f\n")


def _edit_header_and_remove_outputs(library):
    _edit_header(library)
    library.remove_outputs()


def _generate_large_fragment(ir_line_count):
    """Return C source of about `ir_line_count` IR lines, whose `shade` calls random programs."""
    definitions, calls = [programs.PRELUDE], []
    for seed in range(ir_line_count // IR_LINES_PER_PROGRAM):
        program = programs.Program(seed, first_name=1000 * seed, wide=False)
        definitions.append(
            "\n".join(program.top_level_lines).replace(
                "u64 shade(", f"static __attribute__((noinline)) u64 part{seed}("
            )
        )
        calls.append(f"h = part{seed}(h);")
    definitions.append(
        f"void shade(float u, float v, float *rgb) {{ u64 h = u; {' '.join(calls)} *rgb = h; }}"
    )
    return "\n".join(definitions)


def _benchmark_small_library(directory, round_count):
    library = create_irtools_library(directory / "few", 4)
    peers = create_peer_libraries(directory / "few-ninja", 4)
    _compare_builds("4 fragments, clean", library, peers, Library.remove_outputs, round_count)
    _compare_builds(
        "4 fragments, one edit, new `scons`", library, peers, Library.edit_fragment, round_count
    )
    with start_watcher(library) as (_, time_save):
        times = measure_interleaved(
            3 * round_count, irtools=time_save, **_make_peer_timers(Library.edit_fragment, peers)
        )
    print_row("4 fragments, one save under `watch`", times.pop("irtools"), times)


def _benchmark_large_fragment(directory, round_count):
    library = create_irtools_library(directory / "large", 1, targets="cuda")
    peer = create_peer_libraries(directory / "large-ninja", 1)["separate"]
    source = _generate_large_fragment(100_000)
    fragment_path = library.directory / "shaders/0.ll"
    peer_flags = [*PTX_FLAGS, "-w", "-Dshade=asl_shade0_"]
    compile_sources(
        [
            CompileJob(source, ["-x", "c", "-w"], fragment_path),
            CompileJob(source, peer_flags, peer.directory / "ptx/0.ll"),
        ]
    )
    line_count = fragment_path.read_text().count("\n")
    times = measure_interleaved(
        round_count,
        irtools=make_build_timer(Library.remove_outputs, SCONS, library),
        separate=make_build_timer(Library.remove_outputs, [*NINJA, "build/lib.ptx"], peer),
    )
    print_row(f"one fragment of {line_count:,} lines, `cuda`", times.pop("irtools"), times)


def _benchmark_c_sources(directory, round_count):
    source_count = 64
    library = create_irtools_library(directory / "c", source_count, fuse=True)
    peer = create_peer_libraries(directory / "c-ninja", source_count)["separate"]
    for index in range(source_count):
        material_source = materials.generate_material(index).replace("0.999f", "LIMIT")
        for project_directory in (library.directory, peer.directory):
            (project_directory / f"{index}.c").write_text('#include "shared.h"\n' + material_source)
    config_path = library.directory / "library.yaml"
    config_path.write_text(config_path.read_text().replace("shaders/*.ll", '"*.c"'))
    clang = tools.require_tool("clang-22")
    with (peer.directory / "build.ninja").open("a") as ninja_file:
        ninja_file.write(
            "rule cc\n"
            f"  command = {clang} {' '.join(UNOPTIMISED_IR_FLAGS)} $flags -MD -MF $out.d $in -o $out\n"
            "  depfile = $out.d\n"
            "  deps = gcc\n"
        )
        for target, clang_flags in PEER_CLANG_FLAGS.items():
            for index in range(source_count):
                ninja_file.write(
                    f"build {target}/{index}.ll: cc {index}.c\n"
                    f"  flags = {' '.join(clang_flags)} -Dshade=asl_shade{index}_\n"
                )
    for scenario, setup in (
        ("64 C sources, clean", _edit_header_and_remove_outputs),
        ("64 C sources, an edit to the header of all", _edit_header),
        ("64 C sources, nothing to do", lambda _: None),
    ):
        _compare_builds(scenario, library, {"separate": peer}, setup, round_count)


def _benchmark_host_edit(directory, library, round_count):
    peer = create_peer_libraries(directory / "ninja", 256)["separate"]
    time_command(SCONS, library.directory)
    time_command(NINJA, peer.directory)
    _compare_builds(
        "256 fragments, an edit to the host", library, {"separate": peer}, _edit_host, round_count
    )


def _benchmark_opencl_target(directory, library, round_count):
    timers = {}
    for target in ("opencl", "spirv"):
        target_library = create_irtools_library(
            directory / target, 256, fuse=True, targets=target, copy_from=library
        )
        timers[target] = make_build_timer(Library.remove_outputs, SCONS, target_library)
    times = measure_interleaved(round_count, **timers)
    print_row(
        "256 fragments for `opencl`, clean",
        times["opencl"],
        {"irtools for `spirv`": times["spirv"]},
    )


def _benchmark_cache(directory, library, round_count):
    build_command = [IRTOOLS, "build", "-s"]
    time_cached_build = make_build_timer(
        Library.remove_outputs, [*build_command, "--cache", directory / "cache"], library
    )
    time_cached_build()  # Populate the cache.
    times = measure_interleaved(
        round_count,
        cached=time_cached_build,
        uncached=make_build_timer(Library.remove_outputs, build_command, library),
    )
    print_row(
        "256 fragments, fresh checkout, warm cache",
        times["cached"],
        {"irtools without": times["uncached"]},
        "3x",
    )


def _generate_offload_bundle():
    """Return a textual clang offload bundle whose three sections each define 256 slots."""
    extra_parameters = ", ".join(f"float p{index}" for index in range(14))
    slot_definitions = "".join(
        line + "\n" for line in materials.generate_host(256).splitlines() if "weak" in line
    ).replace("float *rgb", f"float *rgb, {extra_parameters}")
    section_triples = {
        "sycl-spir64_gen": "spir64",
        "sycl-spir64_x86_64": "spir64",
        "host-x86_64-pc-windows-msvc": "x86_64-pc-windows-msvc",
    }
    bundle_text = ""
    for section_name, triple in section_triples.items():
        module_text = tools.run_tool(
            "clang-14",
            "-x",
            "c++",
            "-",
            f"--target={triple}",
            "-S",
            "-emit-llvm",
            "-fno-discard-value-names",
            "-o",
            "-",
            input=slot_definitions,
        )
        bundle_text += (
            f"\n; __CLANG_OFFLOAD_BUNDLE____START__ {section_name}\n"
            f"{module_text}\n"
            f"; __CLANG_OFFLOAD_BUNDLE____END__ {section_name}\n"
        )
    return bundle_text


def _benchmark_splice(library, round_count):
    bundle_text = _generate_offload_bundle()
    (library.directory / "bundle.ll").write_text(bundle_text)
    splice_command = [IRTOOLS, "splice", "shaders", "bundle.ll", "-o", "out.ll"]
    opt_command = ["sh", "-c", "for f in shaders/*.ll; do opt-22 $f -o /dev/null; done"]
    times = measure_interleaved(
        round_count,
        irtools=lambda: time_command(splice_command, library.directory),
        opt=lambda: time_command(opt_command, library.directory),
    )
    print_row(
        f"`irtools splice` of 256 into {len(bundle_text) / 1e6:.1f} MB",
        times["irtools"],
        {"`opt` reading each fragment": times["opt"]},
    )


def _benchmark_preview(library, round_count):
    times = measure_interleaved(
        round_count,
        preview=make_build_timer(Library.remove_outputs, [IRTOOLS, "preview", "-s"], library),
        build=make_build_timer(Library.remove_outputs, [IRTOOLS, "build", "-s"], library),
    )
    print_row("a preview of 256, clean", times["preview"], {"a clean build": times["build"]}, "1x")
    with start_watcher(library) as (_, time_save):
        rebuild_times = [time_save() for _ in range(5 * round_count)]
    with start_watcher(library, ["../preview.png"], ["--preview"]) as (_, time_save):
        preview_times = [time_save() for _ in range(5 * round_count)]
    print_row("one save until its preview", preview_times, {"a plain save": rebuild_times}, "0.5x")


def _benchmark_startup(directory, round_count):
    times = measure_interleaved(
        3 * round_count,
        irtools=lambda: time_command([IRTOOLS, "--help"], directory),
        python=lambda: time_command([sys.executable, "-c", "import argparse"], directory),
    )
    print_row("`irtools --help`", times["irtools"], {"Python importing argparse": times["python"]})


def run_suite(directory, round_count):
    _benchmark_small_library(directory, round_count)
    _benchmark_large_fragment(directory, round_count)
    _benchmark_c_sources(directory, round_count)
    library = create_irtools_library(directory / "many", 256, fuse=True)
    _benchmark_host_edit(directory, library, round_count)
    _benchmark_opencl_target(directory, library, round_count)
    _benchmark_cache(directory, library, round_count)
    _benchmark_splice(library, round_count)
    _benchmark_preview(library, round_count)
    _benchmark_startup(directory, round_count)
