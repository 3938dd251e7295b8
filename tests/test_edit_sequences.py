"""After any sequence of edits, the entire output directory equals a clean build's."""

import random
import shutil

import pytest

from irtools import Workspace
from tests.support.project import ENVIRONMENT, Project
from tests.support.small_library import HOST, make_fragment

SCONSTRUCT = """
env = Environment(tools=["irtools", "textfile"])
for template in Glob("templates/*"):
    env.Substfile(f"generated/{template.name}", template)
env.ShaderLibrary("library.yaml")
"""
C_FRAGMENT = """
#include "scale.h"
#include <offset.h>
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
#ifndef QUALITY
#define QUALITY 1
#endif
void shade(float u, float v, float *rgb) { *rgb = u * SCALE + v * QUALITY + OFFSET + OPTIONAL; }
"""


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() if path.is_file() else None
        for path in directory.rglob("*")
    }


class ProjectEditor:
    def __init__(self, project, rng, monkeypatch):
        self.project, self.rng, self.monkeypatch = project, rng, monkeypatch
        self.needs_scons = False
        self.keys = {
            "name": "lib",
            "host": "host.ll",
            "fragments": "shaders/*",
            "include": ["generated", "linked"],
            "targets": ["spirv", "opencl"],
        }
        files = {"host.ll": HOST, "shaders/0.ll": make_fragment(1), "shaders/2.c": C_FRAGMENT}
        for index in (0, 1):
            files[f"scales{index}/scale.h"] = f"#define SCALE {index + 2}\n"
            files[f"offsets{index}/offset.h"] = f"#define OFFSET {index + 4}\n"
        project.write(files | {"SConstruct": SCONSTRUCT, "library.yaml": self.keys})
        self.change_symbolic_link()
        self.change_environment()

    def set_key(self, key, *choices):
        self.keys[key] = self.rng.choice(
            [value for value in choices if value != self.keys.get(key)]
        )
        self.project.write({"library.yaml": self.keys})

    def change_fragment(self):
        self.project.write(
            {f"shaders/{self.rng.randrange(2)}.ll": make_fragment(self.rng.randrange(4))}
        )

    def remove_or_rename_fragment(self):
        for path in sorted(self.project.directory.glob("shaders/*.ll"))[:1]:
            if self.rng.random() < 0.5:
                path.unlink()
            else:
                path.replace(path.with_stem(str(1 - int(path.stem))))

    def break_fragment(self):
        self.project.write({"shaders/1.ll": "define nonsense"})

    def change_host(self):
        self.project.write({"host.ll": HOST.replace("0.5", self.rng.choice(["0.75", "0.25"]))})

    def change_header(self):
        text = f"#define SCALE {self.rng.randrange(9)}\n"
        self.project.write({f"scales{self.rng.randrange(2)}/scale.h": text})

    def toggle_optional_header(self):
        path = self.project / "linked/optional.h"
        if path.exists():
            path.unlink()
        else:
            path.write_text("#define OPTIONAL 7\n")

    def change_environment(self):
        self.search_path = str(self.project / f"offsets{self.rng.randrange(2)}")
        self.monkeypatch.setenv("CPATH", self.search_path)

    def change_symbolic_link(self):
        (self.project / "linked").unlink(missing_ok=True)
        (self.project / "linked").symlink_to(f"scales{self.rng.randrange(2)}")

    def change_generated_header(self):
        """Generate a header that shadows one later in the include path."""
        name = self.rng.choice(["scale", "offset"])
        text = f"#define {name.upper()} {self.rng.randrange(10, 20)}"
        self.project.write({f"templates/{name}.h": text})
        self.needs_scons = True

    def change_targets(self):
        self.set_key("targets", ["spirv", "opencl"], ["spirv"], ["cuda", "spirv"], ["cpu"])

    def change_variants(self):
        self.set_key("variants", {}, {"QUALITY": [1, 2]}, {"QUALITY": [2, 3]})

    def change_name(self):
        self.set_key("name", "lib", "other")

    def change_fuse(self):
        self.set_key("fuse", True, False)

    def change_target_file(self):
        name = self.rng.choice(self.keys["targets"])
        settings = {
            "extends": name,
            "opt": self.rng.choice([0, 2]),
            "emit": self.rng.choice([[], ["h"], ["ll"], ["h", "ll"]]),
        }
        self.project.write({f"configs/{name}.yaml": settings})

    def corrupt_intermediate_file(self):
        paths = sorted(self.project.directory.glob("build/steps/*/*/**/*.*"))
        self.rng.choice(paths).write_text("corrupt")


EDITS = [
    edit
    for name, edit in vars(ProjectEditor).items()
    if callable(edit) and name not in ("__init__", "set_key")
]


def build_clean_copy(project, directory):
    ignore = shutil.ignore_patterns("build", ".*")
    shutil.copytree(project.directory, directory, symlinks=True, ignore=ignore)
    Project(directory).build()
    return read_tree(directory / "build")


@pytest.mark.parametrize("seed", range(4))
def test_output_directory_equals_a_clean_build(project, seed, monkeypatch, tmp_path_factory):
    rng = random.Random(seed)
    editor = ProjectEditor(project, rng, monkeypatch)
    workspace = Workspace(project / "library.yaml")
    assert workspace.build().ok
    edits = rng.sample(EDITS, len(EDITS))
    while edits:
        previous_artifacts = project.read_artifacts()
        for _ in range(min(rng.randint(1, 2), len(edits))):
            edits.pop()(editor)
        broken_paths = [
            path for path in project.directory.glob("shaders/*") if "nonsense" in path.read_text()
        ]
        if editor.needs_scons or rng.random() < 0.2:
            environment = ENVIRONMENT | {"CPATH": editor.search_path}
            project.run_scons("-j2", status=2 if broken_paths else 0, environment=environment)
            editor.needs_scons &= bool(broken_paths)
        else:
            result = workspace.build_if_stale()
            assert (result is None or result.ok) == (not broken_paths)
        if broken_paths:
            assert project.read_artifacts() == previous_artifacts
            for path in broken_paths:
                path.write_text(make_fragment(5))
        else:
            expected = build_clean_copy(project, tmp_path_factory.mktemp("clean") / "project")
            assert read_tree(project / "build") == expected
