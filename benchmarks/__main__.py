"""python -m benchmarks [goals] [kernels] [widths] [scale] [--rounds N]"""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.measure import print_table_header

SUITE_NAMES = ("goals", "kernels", "widths", "scale")

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("suites", nargs="*", default=["goals"], help=f"any of {', '.join(SUITE_NAMES)}")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
for suite_name in options.suites:
    print_table_header(
        "scenario", "irtools: median (range)", "faster peer", "peer / irtools", "goal"
    )
    suite = importlib.import_module(f"benchmarks.{suite_name}")
    with tempfile.TemporaryDirectory() as directory:
        suite.run_suite(Path(directory), options.rounds)
