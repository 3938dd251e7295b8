"""Measure time and memory, and print the results as a Markdown table.

A timer is a function without parameters that runs a scenario once and returns its time in seconds.
"""

import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from irtools.workers.pool import get_core_count

SCRIPTS_DIRECTORY = Path(sys.executable).parent
SCONS = [SCRIPTS_DIRECTORY / "scons", "-Q", "-s", f"-j{get_core_count()}"]
IRTOOLS = SCRIPTS_DIRECTORY / "irtools"
NINJA = ["ninja", "--quiet", f"-j{get_core_count()}"]


def time_call(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_command(command, directory):
    return time_call(
        lambda: subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    )


def make_build_timer(setup, command, library):
    """Return a timer that calls `setup(library)`, then times `command` in `library.directory`."""

    def time_build():
        setup(library)
        return time_command(command, library.directory)

    return time_build


def measure_interleaved(round_count, **timers):
    """Run `timers` round-robin, so that load changes affect all equally. Return times by name."""
    times = {name: [] for name in timers}
    for _ in range(round_count):
        for name, timer in timers.items():
            times[name].append(timer())
    return times


def format_times(times):
    """Format `times`, which are in seconds, as `median unit (minimum-maximum)`."""
    if min(times) > 1:
        scale, unit, precision = 1, "s", 2
    else:
        scale, unit = 1000, "ms"
        precision = 0 if statistics.median(times) * scale >= 10 else 1
    median, minimum, maximum = (
        f"{statistic(times) * scale:.{precision}f}" for statistic in (statistics.median, min, max)
    )
    return f"{median} {unit} ({minimum}-{maximum})"


def print_table_header(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def print_row(scenario, irtools_times, peer_times, goal=""):
    """Print a row that compares `irtools_times` with the fastest entry of `peer_times`."""
    fastest_peer = min(peer_times, key=lambda name: statistics.median(peer_times[name]))
    baseline_times = peer_times[fastest_peer]
    speedup = statistics.median(baseline_times) / statistics.median(irtools_times)
    print(
        f"| {scenario} | {format_times(irtools_times)} "
        f"| {fastest_peer}: {format_times(baseline_times)} | {speedup:.2f}x | {goal} |",
        flush=True,
    )


def get_process_tree_rss(pid):
    """Return the total resident set size of the process `pid` and its descendants, in MiB."""
    total_rss = 0
    with suppress(OSError):
        resident_page_count = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        total_rss = resident_page_count * os.sysconf("SC_PAGESIZE") / 2**20
        for children_path in Path(f"/proc/{pid}/task").glob("*/children"):
            total_rss += sum(map(get_process_tree_rss, children_path.read_text().split()))
    return total_rss


def measure_time_and_memory(command, directory):
    """Run `command`. Return its time in seconds, and its process tree's peak RSS in MiB."""
    start_time = time.perf_counter()
    peak_rss = 0
    with subprocess.Popen(command, cwd=directory) as process:
        while process.poll() is None:
            peak_rss = max(peak_rss, get_process_tree_rss(process.pid))
            time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start_time, peak_rss


@contextmanager
def start_watcher(library, artifacts=("spirv/lib.spv", "cuda/lib.ptx"), options=()):
    """Run `irtools watch`. Yield its process, and a timer from a save to replaced `artifacts`."""
    artifact_paths = [library.directory / "build" / name for name in artifacts]
    finished_builds = threading.Semaphore(0)
    with subprocess.Popen(
        [IRTOOLS, "watch", *options], cwd=library.directory, stdout=subprocess.PIPE, text=True
    ) as process:

        def count_finished_builds():
            for line in process.stdout:
                if line.startswith("irtools:"):
                    finished_builds.release()

        def time_save(delay_seconds=0.15):
            time.sleep(delay_seconds)
            previous_inodes = [path.stat().st_ino for path in artifact_paths]
            library.edit_fragment()
            start_time = time.perf_counter()
            for path, previous_inode in zip(artifact_paths, previous_inodes, strict=True):
                while path.stat().st_ino == previous_inode:
                    time.sleep(0.0005)
            elapsed_seconds = time.perf_counter() - start_time
            assert finished_builds.acquire(timeout=60)
            return elapsed_seconds

        threading.Thread(target=count_finished_builds, daemon=True).start()
        try:
            assert finished_builds.acquire(timeout=600)
            # Wait until the outputs' mtimes are no longer racy, so that they are not rehashed.
            time.sleep(2.5)
            yield process, time_save
        finally:
            process.terminate()
