"""Peak memory of each tutorial's kernel and all that it starts, when it is run twice and then left running.

python -m tests.benchmarks.tutorials
"""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.tutorials import TUTORIALS, run_twice

LIMIT_MB = 1_750  # Binder gives 2 GB, and JupyterLab's server needs some
SECONDS = {"07_load": 25, "09_scaling_out": 45}  # long enough for a surge


def megabytes():
    total = 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += child.memory_info().rss
    return total / 1e6


def peak_megabytes(tutorial):
    linger = f"import time; time.sleep({SECONDS.get(tutorial.stem, 5)})"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        running, peak = pool.submit(run_twice, tutorial, Path(folder), linger), 0
        while not running.done():
            peak = max(peak, megabytes())
            time.sleep(0.1)
        running.result()
    return peak


if __name__ == "__main__":
    peaks = []
    for tutorial in TUTORIALS:
        peaks.append(peak_megabytes(tutorial))
        print(f"{tutorial.stem:20} {peaks[-1]:6,.0f} MB", flush=True)
    sys.exit(max(peaks) > LIMIT_MB)
