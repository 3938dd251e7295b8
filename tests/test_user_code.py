"""A user's pass is tracked with the modules that it imports, and a preview is isolated."""

import os

from irtools import Workspace
from irtools.scons.graph.preview import PreviewRequest
from irtools.scons.workspace.workspace import PREVIEW_TARGET
from irtools.workers.pool import POOL, get_core_count
from tests.support.project import ENVIRONMENT
from tests.support.small_library import write_small_library

CRASHING_FRAGMENT = """
define void @shade(float %u, float %v, ptr %rgb) {
  store volatile float %u, ptr inttoptr (i64 8 to ptr)
  ret void
}
"""
SCALING_PASS = """
from irtools.ir.values import get_float_constant
from irtools.passes import Pass

class Scale(Pass):
    name = "scale"
    def apply(self, module):
        {statement}
        for function in module.definitions:
            for instruction in function.instructions():
                if instruction.opcode == "fmul":
                    instruction.operands[1] = get_float_constant(instruction.type, tuning.FACTOR)
"""


def write_library_with_pass(project, statement):
    keys = {"passes": {"scale": "passes/scale.py"}, "target": {"passes": ["scale"]}}
    write_small_library(project, targets=["opencl"], cache="cache", **keys)
    return project.write({"passes/scale.py": SCALING_PASS.format(statement=statement)})


def test_an_edit_to_an_imported_module_reruns_the_pass(project):
    write_library_with_pass(project, "import tuning")
    project.write({"passes/tuning/__init__.py": "from .values import FACTOR"})
    project.write({"passes/tuning/values.py": "from factor import FACTOR"})
    workspace = Workspace(project / "library.yaml")
    for factor in (31, 32):
        project.write({"passes/factor.py": f"FACTOR = {factor}"})
        os.utime(project / "passes/factor.py", (1e9, 1e9))
        assert workspace.build().ok
        assert f"{factor}.0f" in project.get_artifact_path("opencl").read_text()


def test_an_untracked_import_is_rejected(project):
    write_library_with_pass(project, "tuning = __import__('tun' + 'ing')")
    project.write({"modules/tuning.py": "FACTOR = 33"})
    environment = ENVIRONMENT | {"PYTHONPATH": f"{ENVIRONMENT['PYTHONPATH']}:{project / 'modules'}"}
    stderr = project.run_irtools("build", status=1, environment=environment).stderr
    assert "error[pass]" in stderr and "`import tuning`" in stderr
    write_library_with_pass(project, "import numpy, tuning").run_irtools(
        "build", environment=environment
    )
    assert "33.0f" in project.get_artifact_path("opencl").read_text()


def test_a_preview_does_not_run_in_the_worker(project):
    """A worker that ran the crashing fragment would be replaced."""
    write_small_library(project).write({"shaders/1.ll": CRASHING_FRAGMENT})
    POOL.close()
    POOL.start_workers(get_core_count())
    workers = set(POOL._workers)
    workspace = Workspace(
        project / "library.yaml", preview=PreviewRequest(str(project / "preview.png"))
    )
    (diagnostic,) = workspace.build([PREVIEW_TARGET]).diagnostics
    assert diagnostic.message == "the fragment `1` crashes (segmentation fault)"
    assert workers == POOL._workers
