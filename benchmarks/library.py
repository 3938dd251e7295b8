"""Generate the benchmark library, as an irtools project and as Ninja projects (the peers)."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support import materials, tools

UNOPTIMISED_IR_FLAGS = [
    "-S",
    "-emit-llvm",
    "-O2",
    "-Xclang",
    "-disable-llvm-passes",
    "-fno-discard-value-names",
]
SPIRV_FLAGS = ["--target=spirv64v1.2", "-x", "cl", "-cl-std=CL1.2", "-Dconst=constant"]
PTX_FLAGS = ["--target=nvptx64", "-march=sm_75", "-x", "c"]
PEER_CLANG_FLAGS = {"spirv": SPIRV_FLAGS, "ptx": PTX_FLAGS}
_PEER_LLC_FLAGS = {"spirv": "-O0 -filetype=obj", "ptx": "-O2 -mcpu=sm_75"}
_PTX_HOST_PRELUDE = """
#define kernel __attribute__((nvptx_kernel))
#define global
#define get_global_id(axis) (__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
"""


class CompileJob(NamedTuple):
    source: str
    clang_flags: list[str]
    output_path: Path


def compile_sources(jobs):
    """Compile each of `jobs` to unoptimised IR, in parallel."""

    def run_job(job):
        job.output_path.parent.mkdir(parents=True, exist_ok=True)
        clang = tools.require_tool("clang-22")
        subprocess.run(
            [clang, *UNOPTIMISED_IR_FLAGS, *job.clang_flags, "-", "-o", job.output_path],
            input=job.source.encode(),
            check=True,
        )

    with ThreadPoolExecutor() as executor:
        list(executor.map(run_job, jobs))


class Library:
    """A generated project. Each of `fragment_patterns` formats a fragment index as a path."""

    def __init__(self, directory, fragment_patterns):
        self.directory = Path(directory)
        self.fragment_patterns = fragment_patterns
        self.edit_count = 0

    def edit_fragment(self, fragment_index=1):
        """Change the first constant that the fragment stores to `%weight`, and save the file."""
        self.edit_count += 1
        weight = 0.25 + self.edit_count / 4096
        for pattern in self.fragment_patterns:
            path = self.directory / pattern.format(fragment_index)
            prefix, store, suffix = path.read_text().partition("store float ")
            while "%weight" not in suffix.partition("\n")[0]:
                skipped_text, store, suffix = suffix.partition("store float ")
                prefix += store + skipped_text
            path.write_text(f"{prefix}{store}{weight!r},{suffix.partition(',')[2]}")

    def remove_outputs(self):
        """Delete `build` and the build tools' state files, so that the next build is clean."""
        shutil.rmtree(self.directory / "build", ignore_errors=True)
        for path in self.directory.glob(".*"):
            path.unlink()


def create_irtools_library(
    directory, fragment_count, *, fuse=False, targets="spirv, cuda", copy_from=None
):
    """Create a library of x86 fragments and a SPIR host.

    If `copy_from` is a `Library`, copy its IR instead of compiling the sources again.
    """
    directory = Path(directory)
    if copy_from:
        shutil.copytree(
            copy_from.directory, directory, ignore=shutil.ignore_patterns("build", ".*")
        )
    else:
        jobs = []
        for index in range(fragment_count):
            source = materials.generate_material(index)
            jobs.append(CompileJob(source, ["-x", "c"], directory / f"shaders/{index}.ll"))
        host_source = materials.generate_host(fragment_count)
        jobs.append(CompileJob(host_source, ["-x", "cl", "--target=spir64"], directory / "host.ll"))
        compile_sources(jobs)
    (directory / "library.yaml").write_text(
        f"name: lib\nhost: host.ll\nfragments: shaders/*.ll\ntargets: [{targets}]\nfuse: {fuse}\n"
    )
    (directory / "SConstruct").write_text(
        'Environment(tools=["irtools"]).ShaderLibrary("library.yaml")\n'
    )
    return Library(directory, ["shaders/{}.ll"])


def create_peer_libraries(directory, fragment_count):
    """Return a Ninja project for each pipeline, by name. Their IR is already target-specific."""
    directory = Path(directory)
    host_source = (
        materials.generate_host(fragment_count)
        .replace("__attribute__((weak)) ", "")
        .replace(" { rgb[0] = 1; }", ";")
    )
    jobs = [
        CompileJob(host_source, SPIRV_FLAGS, directory / "spirv/host.ll"),
        CompileJob(_PTX_HOST_PRELUDE + host_source, PTX_FLAGS, directory / "ptx/host.ll"),
    ]
    for index in range(fragment_count):
        source = materials.generate_material(index)
        for target, target_flags in PEER_CLANG_FLAGS.items():
            clang_flags = [*target_flags, f"-Dshade=asl_shade{index}_"]
            jobs.append(CompileJob(source, clang_flags, directory / f"{target}/{index}.ll"))
    compile_sources(jobs)
    peers = {}
    for pipeline, ninja_text in _generate_ninja_files(fragment_count).items():
        peer_directory = directory.with_name(f"{directory.name}-{pipeline}")
        shutil.copytree(directory, peer_directory)
        (peer_directory / "build.ninja").write_text(ninja_text)
        peers[pipeline] = Library(peer_directory, ["spirv/{}.ll", "ptx/{}.ll"])
    return peers


def _generate_ninja_files(fragment_count):
    """Return `build.ninja` for separate compilation and for whole-program code generation."""
    opt, llc, llvm_link, spirv_link = map(
        tools.require_tool, ("opt-22", "llc-22", "llvm-link-22", "spirv-link")
    )
    rules = f"""
rule opt
  command = {opt} -O2 $in -o $out
rule unit
  command = {opt} -O2 $in | {llc} $flags -o $out
rule whole
  command = {llvm_link} @$out.rsp | {llc} $flags -o $out
  rspfile = $out.rsp
  rspfile_content = $in
rule spirv
  command = {spirv_link} --allow-pointer-mismatch $in -o $out
rule ptx
  command = cat $in > $out
"""
    separate_lines, whole_program_lines = [rules], [rules]
    for target, llc_flags in _PEER_LLC_FLAGS.items():
        stems = [f"{target}/{unit}" for unit in ["host", *range(fragment_count)]]
        for stem in stems:
            separate_lines.append(f"build build/{stem}.o: unit {stem}.ll\n  flags = {llc_flags}")
            whole_program_lines.append(f"build build/{stem}.bc: opt {stem}.ll")
        object_paths = " ".join(f"build/{stem}.o" for stem in stems)
        bitcode_paths = " ".join(f"build/{stem}.bc" for stem in stems)
        separate_lines.append(f"build build/lib.{target}: {target} {object_paths}")
        whole_program_lines.append(
            f"build build/lib.{target}: whole {bitcode_paths}\n  flags = {llc_flags}"
        )
    return {
        "separate": "\n".join(separate_lines) + "\n",
        "whole": "\n".join(whole_program_lines) + "\n",
    }
