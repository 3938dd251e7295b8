"""Kills builds at random times. Usage: python -m tests.support.kills COUNT"""

import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.support.project import ENVIRONMENT, IRTOOLS, SCONS, Project
from tests.support.small_library import build_clean_artifacts, make_fragment, write_small_library


def find_session_processes(session_id):
    """Return the /proc stat files of the non-zombie processes in session `session_id`."""
    stat_paths = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, process_session_id, *_ = path.read_text().rpartition(")")[2].split()
            if int(process_session_id) == session_id and state != "Z":
                stat_paths.append(path)
    return stat_paths


def write_fragments(project, scale):
    return project.write({f"shaders/{index}.ll": make_fragment(scale) for index in (0, 1)})


def kill_builds_at_random(project, build_count, rng):
    """Start and kill `build_count` builds. Return how many were killed before they finished."""
    write_small_library(project)
    clean_artifacts = [build_clean_artifacts(write_fragments(project, scale)) for scale in range(3)]
    killed_count = 0
    project.build()
    for _ in range(build_count):
        write_fragments(project, rng.randrange(3))
        command = rng.choice([[*SCONS, "-j2"], [*IRTOOLS, "build"]])
        with subprocess.Popen(
            command, cwd=project.directory, env=ENVIRONMENT, stdout=subprocess.PIPE
        ) as process:
            for _ in range(rng.randrange(18)):
                process.stdout.readline()
            time.sleep(rng.random() * 0.004)
            process.kill()
        if process.returncode < 0:
            killed_count += 1
        for name, content in project.read_artifacts().items():
            valid_contents = [artifacts[name] for artifacts in clean_artifacts]
            assert content in valid_contents, f"{name} is partially written"
        scale = rng.randrange(3)
        write_fragments(project, scale).build()
        assert project.read_artifacts() == clean_artifacts[scale]
    return killed_count


def main(build_count):
    with tempfile.TemporaryDirectory() as directory:
        rng = random.Random(build_count)
        killed_count = kill_builds_at_random(Project(directory), build_count, rng)
    print(killed_count, "killed; none stale or partial")


if __name__ == "__main__":
    main(int(sys.argv[1]))
