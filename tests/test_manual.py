"""The manual's examples run, the samples build, and the package installs."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from irtools import cli
from irtools.config.library import LibraryConfig, check_library
from irtools.config.target import TargetFile, load_target
from irtools.config.yaml_loader import Document
from irtools.diagnostics.codes import DEFAULT_HELP
from tests.support import devices, tools
from tests.support.project import ENVIRONMENT, IRTOOLS, SCONS
from tests.support.small_library import write_small_library

DOCS_DIRECTORY = tools.REPOSITORY_ROOT / "docs"
CODE_BLOCK_PATTERN = re.compile(r"^```(\w+) ?(.*)\n((?s:.*?))^```", re.MULTILINE)
PAGES_WITH_EXAMPLES = [
    page
    for page in sorted(DOCS_DIRECTORY.glob("*.md"))
    if re.search(r"^```(sh|yaml)", page.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_on_a_page_run_in_order(project, page, tmp_path_factory):
    tools.require_tool("clang-22")
    tools.require_tool("cmake")
    bin_directory = tmp_path_factory.mktemp("bin")
    for name, command in (("irtools", IRTOOLS), ("scons", SCONS)):
        (bin_directory / name).write_text(f'#!/bin/sh\nexec {" ".join(command)} "$@"\n')
        (bin_directory / name).chmod(0o755)
    environment = ENVIRONMENT | {
        "PATH": f"{bin_directory}:{os.environ['PATH']}",
        "SAMPLES": str(tools.REPOSITORY_ROOT / "samples"),
    }
    for language, block_attribute, text in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if block_attribute.startswith("file="):
            project.write({block_attribute.removeprefix("file="): text})
        elif language == "sh":
            project.run_command(["sh", "-ec", text], environment=environment)
        elif block_attribute == "run":
            project.run_command([sys.executable, "-c", text])
        elif block_attribute == "library":
            assert check_library(
                Document.read(project.write({"example.yaml": text}) / "example.yaml")
            ).name
        elif language == "yaml":
            assert load_target(
                "example", project.write({"configs/example.yaml": text}).directory
            ).options.backend


def test_the_reference_pages_are_complete_and_links_resolve():
    names_by_page = {
        "files.md": (
            *LibraryConfig.__struct_fields__,
            *TargetFile.__struct_fields__,
        ),
        "diagnostics.md": DEFAULT_HELP,
    }
    for page, names in names_by_page.items():
        assert not [
            name for name in names if f"`{name}`" not in (DOCS_DIRECTORY / page).read_text()
        ]
    assert all(
        f"`irtools {name}" in (DOCS_DIRECTORY / "cli.md").read_text() for name in cli.COMMANDS
    )
    for page in (*DOCS_DIRECTORY.glob("*.md"), tools.REPOSITORY_ROOT / "README.md"):
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                slugified_text = target.read_text().lower().replace(" ", "-").replace("#-", "# ")
                assert f"# {anchor}\n" in slugified_text, (page, anchor)


def test_the_workflow_passes_actionlint():
    assert not tools.run_tool("actionlint", tools.REPOSITORY_ROOT / ".github/workflows/samples.yml")


@pytest.fixture
def samples(project):
    ignore = shutil.ignore_patterns("build", ".*")
    shutil.copytree(
        tools.REPOSITORY_ROOT / "samples", project.directory, ignore=ignore, dirs_exist_ok=True
    )
    return project


@pytest.mark.parametrize("name", ["patterns", "materials"])
def test_a_sample_renders_the_same_image_on_each_runtime(samples, name):
    if name != "patterns":
        tools.require_tool("clang-22")
    samples.run_irtools("build", f"{name}/library.yaml")
    images = []
    for runtime in ("intel", "pocl"):
        environment = ENVIRONMENT | {"OCL_ICD_VENDORS": str(tools.get_opencl_driver(runtime))}
        samples.run_command(
            [sys.executable, "render.py"],
            f"{name}/build/spirv/{name}.spv",
            "out.png",
            "--side=32",
            environment=environment,
        )
        images.append(np.asarray(Image.open(samples / "out.png")).astype(int))
        assert len(np.unique(images[-1])) > 100
    assert abs(images[0] - images[1]).mean() < 0.1
    devices.validate_artifact(samples / f"{name}/build/cuda/{name}.ptx")


def test_the_other_samples_build_and_run(samples):
    tools.require_tool("clang-22")
    for name in ("bounds", "report", "embed"):
        samples.run_irtools("build", f"{name}/library.yaml")
    outcome = devices.run_artifact(
        "opencl-intel",
        samples / "report/build/opencl-fp32/report.cl",
        [("report", [np.float32([1, 2.5])], (1,), None)],
    )
    assert outcome.stdout == "pair 0 is wide: 1.50\n"
    tools.require_file("/usr/include/CL/cl.h", "Debian's ocl-icd-opencl-dev")
    tools.run_tool("gcc", "main.c", "-lOpenCL", cwd=samples / "embed")
    result = samples.run_command(
        ["embed/a.out"],
        environment=ENVIRONMENT | {"OCL_ICD_VENDORS": str(tools.get_opencl_driver("pocl"))},
    )
    assert result.stdout.startswith("..##..##..##..##\n##..##..##..##..\n")


def test_the_repository_sconstruct_builds_the_sample(project):
    for name in ("irtools", "configs", "site_scons", "samples/patterns"):
        shutil.copytree(
            tools.REPOSITORY_ROOT / name,
            project / name,
            ignore=shutil.ignore_patterns("build", ".*"),
        )
    shutil.copy(tools.REPOSITORY_ROOT / "SConstruct", project.directory)
    outputs = [
        project.run_command(SCONS[:4], environment=dict(os.environ)).stdout for _ in range(2)
    ]
    assert (
        "link      samples/patterns/build/cuda/patterns.ptx" in outputs[0]
        and "up to date" in outputs[1]
    )


def test_the_installed_package_is_found_by_scons(project):
    if not list(Path(sys.prefix).glob("lib/*/site-packages/SCons/Tool/irtools.py")):
        tools.report_missing_tool("irtools installed with pip")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    write_small_library(project).run_command(SCONS[:4], environment=environment)
    assert project.get_artifact_path("spirv").exists()
