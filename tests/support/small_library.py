"""A small library in IR, which needs no compiler."""

import shutil
import tempfile

from tests.support.project import Project

HOST = """\
target triple = "spir64-unknown-unknown"

define spir_func void @asl_shade0_(float %u, float %v, ptr %rgb) {
  store float 1.0, ptr %rgb
  ret void
}

define spir_func void @asl_shade1_(float %u, float %v, ptr %rgb) {
  store float 2.0, ptr %rgb
  ret void
}

define spir_func void @asl_shade2_(float %u, float %v, ptr %rgb) {
  store float 3.0, ptr %rgb
  ret void
}

declare spir_func i64 @_Z13get_global_idj(i32)

define spir_kernel void @run(ptr addrspace(1) %out) {
  %rgb = alloca float
  %id = call spir_func i64 @_Z13get_global_idj(i32 0)
  %u = uitofp i64 %id to float
  switch i64 %id, label %two [i64 0, label %zero i64 1, label %one]
zero:
  call spir_func void @asl_shade0_(float %u, float 0.5, ptr %rgb)
  br label %done
one:
  call spir_func void @asl_shade1_(float %u, float 0.5, ptr %rgb)
  br label %done
two:
  call spir_func void @asl_shade2_(float %u, float 0.5, ptr %rgb)
  br label %done
done:
  %colour = load float, ptr %rgb
  %address = getelementptr float, ptr addrspace(1) %out, i64 %id
  store float %colour, ptr addrspace(1) %address
  ret void
}
"""


def make_fragment(scale):
    """Return the IR of a fragment that computes `u + v * scale`."""
    return f"""\
target triple = "x86_64-pc-linux-gnu"

define void @shade(float %u, float %v, ptr %rgb) {{
  %scaled = fmul float %v, {float(scale)}
  %sum = fadd float %u, %scaled
  store float %sum, ptr %rgb
  ret void
}}
"""


def write_small_library(project, **keys):
    """Write a library whose kernel outputs 5, 11 and 3."""
    project.write(
        {"host.ll": HOST, "shaders/0.ll": make_fragment(10), "shaders/1.ll": make_fragment(20)}
    )
    return project.write_library(
        **{"host": "host.ll", "fragments": "shaders/*.ll", "targets": ["spirv", "cuda"]} | keys
    )


def build_clean_artifacts(project):
    """Return the artifacts of a clean build of `project`'s sources in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(
            project.directory,
            directory,
            ignore=shutil.ignore_patterns("build", ".*"),
            dirs_exist_ok=True,
        )
        project_copy = Project(directory)
        project_copy.build(jobs=1)
        return project_copy.read_artifacts()
