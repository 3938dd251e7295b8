"""Time and memory with 2,560 fragments, and after 1,000 saves under `irtools watch`."""

from benchmarks.library import Library, create_irtools_library, create_peer_libraries
from benchmarks.measure import (
    NINJA,
    SCONS,
    get_process_tree_rss,
    make_build_timer,
    measure_interleaved,
    measure_time_and_memory,
    print_row,
    start_watcher,
    time_command,
)


def _benchmark_repeated_saves(library, baseline_library):
    """Save a fragment of `library` 1,000 times. Return the RSS after 50 saves and after all.

    The last 50 saves are interleaved with the first 50 under a new watcher of `baseline_library`.
    """
    with start_watcher(library) as (process, time_save):
        for save_count in range(1, 951):
            time_save(delay_seconds=0.01)
            if save_count == 50:
                initial_rss = get_process_tree_rss(process.pid)
        with start_watcher(baseline_library) as (_, time_baseline_save):
            times = measure_interleaved(50, last=time_save, first=time_baseline_save)
        print_row(
            "the last 50 of 1,000 saves", times["last"], {"the first 50": times["first"]}, "1x"
        )
        return initial_rss, get_process_tree_rss(process.pid)


def run_suite(directory, round_count):
    small_library = create_irtools_library(directory / "small", 256)
    large_library = create_irtools_library(directory / "large", 2560)
    small_seconds, small_peak_rss = measure_time_and_memory(SCONS, small_library.directory)
    large_seconds, large_peak_rss = measure_time_and_memory(SCONS, large_library.directory)
    peer = create_peer_libraries(directory / "ninja", 2560)["separate"]
    print_row(
        "clean build of 2,560", [large_seconds], {"separate": [time_command(NINJA, peer.directory)]}
    )
    time_peer_rebuild = make_build_timer(Library.edit_fragment, NINJA, peer)
    with start_watcher(large_library) as (process, time_save):
        save_times = [time_save() for _ in range(5 * round_count)]
        peer_times = {"separate": [time_peer_rebuild()]}  # One sample, since it takes a minute.
        watcher_rss = get_process_tree_rss(process.pid)
    print_row("one save of 2,560 under `watch`", save_times, peer_times, "8x")
    baseline_library = create_irtools_library(directory / "fresh", 256, copy_from=small_library)
    initial_rss, final_rss = _benchmark_repeated_saves(small_library, baseline_library)
    print(
        f"\nFrom 256 to 2,560: {large_seconds / small_seconds:.1f}x the time, "
        f"and {large_peak_rss / small_peak_rss:.1f}x the memory (goal: 12x)."
    )
    print(
        f"At 2,560 all processes peak at {large_peak_rss:.0f} MB, "
        f"and hold {watcher_rss:.0f} MB under `watch` (goal: 1 GB)."
    )
    print(
        f"After 1,000 saves they hold {final_rss:.0f} MB, "
        f"{final_rss / initial_rss:.2f}x of that after 50 (goal: 1.2x)."
    )
