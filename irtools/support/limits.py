"""Limits that several packages enforce."""

STEP_TIMEOUT_SECONDS = 600  # also for one run of an external program
# A file modified within this interval may change again without a change of its timestamps.
RACY_INTERVAL_NANOSECONDS = 2 * 10**9
