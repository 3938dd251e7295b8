"""Writing an output corrupts no other file, and a glob never matches an output."""

import json
import os
import resource
import signal
import stat
import subprocess
import sys

import pytest

from irtools.config.output_filter import OutputFilter
from irtools.config.paths import expand_glob
from irtools.diagnostics import Error
from irtools.support.files import write_files_atomically
from tests.support.small_library import write_small_library


def test_a_fifo_is_written_to_directly_and_through_a_symbolic_link(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("fifo")
    with open(tmp_path / "fifo", "r+b", buffering=0) as reader:
        for name in ("fifo", "link"):
            write_files_atomically({str(tmp_path / name): name.encode()})
            assert reader.read(16) == name.encode()
    assert (tmp_path / "fifo").is_fifo() and (tmp_path / "link").is_symlink()


def test_a_symbolic_link_is_followed_and_permissions_are_kept(tmp_path):
    link, file = tmp_path / "link", tmp_path / ("f" * 255)
    link.symlink_to(file.name)
    write_files_atomically({str(link): b"first"})
    file.chmod(0o600)
    (tmp_path / "backup").hardlink_to(file)
    write_files_atomically({str(link): b"second"})
    assert link.is_symlink() and file.read_bytes() == b"second"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert (tmp_path / "backup").read_bytes() == b"first"
    assert len(os.listdir(tmp_path)) == 3


def test_redirected_standard_output_is_appended_to(tmp_path):
    (tmp_path / "log").write_text("before\n")
    (tmp_path / "link").symlink_to("/dev/fd/1")
    script = (
        "from irtools.support.files import write_files_atomically\n"
        "write_files_atomically({'link': b'after'})"
    )
    with (tmp_path / "log").open("a") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, cwd=tmp_path, check=True)
    assert (tmp_path / "log").read_text() == "before\nafter"


def test_a_temporary_file_never_overwrites_another_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "urandom", bytes)
    existing = tmp_path / f".{'0' * 16}-output.new"
    existing.write_text("user file")
    with pytest.raises(Error):
        write_files_atomically({str(tmp_path / "output"): b"data"})
    assert existing.read_text() == "user file"


def test_a_failed_write_leaves_every_original_intact(project):
    project.write({"small": "old", "large": "old"})
    names = sorted(os.listdir(project.directory))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(Error, match=r"large: error\[file\]: cannot write"):
            write_files_atomically(
                {str(project / "small"): b"new", str(project / "large"): bytes(200)}
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [(project / name).read_text() for name in ("small", "large")] == ["old", "old"]
    assert sorted(os.listdir(project.directory)) == names


@pytest.mark.parametrize("output_name", ["build", "."])
def test_a_glob_matches_sources_and_no_outputs(project, output_name):
    def match_sources(output_directory, library_name):
        output_filter = OutputFilter(os.path.normpath(project / output_directory), library_name)
        return set(expand_glob(project.directory, "**/*.*", output_filter))

    write_small_library(project, out=output_name, targets=["opencl"], name="lib")
    project.write({"configs/opencl.yaml": "extends: opencl\nemit: [ll]"})
    names = ["opencl/noise.cl", "opencl/lib.c", "steps/blur/x.ll", "data/a.ll", "data/a.json"]
    project.write({f"{output_name}/{name}": "{}" for name in names})
    sources = set(expand_glob(project.directory, "**/*.*"))
    project.build()
    assert len(expand_glob(project.directory, "**/*.*")) > len(sources)
    assert match_sources(output_name, "lib") == match_sources(output_name, "another") == sources
    assert match_sources("renamed", "lib") == sources
    record = {"files": {"removed/other.cl": {}}}
    project.write(
        {
            f"{output_name}/removed/other.cl": "",
            f"{output_name}/steps/other/outputs.json": json.dumps(record),
        }
    )
    assert match_sources(output_name, "lib") == sources
