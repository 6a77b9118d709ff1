"""Clocks that leave out the time which a busy machine gives to others."""

import sys
import time
from pathlib import Path

_SCHEDULING = Path("/proc/thread-self/schedstat")


def cpu_seconds() -> float:
    """Return the seconds that this thread has had a core."""
    # Windows counts a thread's time in steps of 16 ms, which is longer than most batches take.
    return time.perf_counter() if sys.platform == "win32" else time.thread_time()


def elapsed_seconds() -> float:
    """Return the seconds that have passed, on Linux less those for which this thread has queued for a core."""
    try:
        queued = int(_SCHEDULING.read_bytes().split()[1]) / 1e9
    except OSError:
        queued = 0.0
    return time.perf_counter() - queued
