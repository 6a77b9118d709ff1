"""Every input, format, step and output as users call it, beside a library that does the bare job. The worst come first.

python -m tests.benchmarks.wide [GROUP ...] [--only TEXT] [--most EVENTS] [--repeats N]
"""

import argparse
import contextlib
import gc
import importlib
import logging
import os
import sys
import tempfile
import time

from tests.benchmarks.wide.case import CpuSeconds

GROUPS = ("reading", "writing", "steps", "geometry", "connections", "commands")
MOST_TIMES_THE_FLOOR = 5
_FIXED_COST = "Starting and ending a run takes some milliseconds."


def cpu_seconds(job):
    gc.collect()
    began = time.process_time()
    measured = job()
    return measured if isinstance(measured, CpuSeconds) else time.process_time() - began


def measure(case, count, repeats):
    """Return the least CPU time of geostreamz and of the floor, which take turns. The first turn pays for imports."""
    prepared = contextlib.contextmanager(case.prepare)(count)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), prepared as jobs:
        turns = [[cpu_seconds(job) for job in jobs] for _ in range(repeats)]
    return [max(min(seconds), 1e-6) for seconds in zip(*turns, strict=True)]


def print_table(title, rows):
    print(f"\n{title}\n\n| Job | Events | ms | Times its floor | Floor | Why |\n|---|---|---|---|---|---|")
    for ratio, case, count, seconds, why in sorted(rows, key=lambda row: -row[0]):
        why = why if ratio > MOST_TIMES_THE_FLOOR else ""
        print(f"| {case.name} | {count:,} | {seconds * 1000:,.1f} | {ratio:,.2f} | {case.floor} | {why} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS)
    parser.add_argument("--only", default="", help="Run only the jobs whose names hold this text.")
    parser.add_argument("--most", type=int, default=sys.maxsize, help="Give no job more events than this.")
    parser.add_argument("--repeats", type=int, default=2)
    options, largest, smaller = parser.parse_args(), [], []
    logging.disable(logging.WARNING)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for group in options.groups:
        for case in importlib.import_module(f"tests.benchmarks.wide.{group}").CASES:
            sizes = sorted({min(size, options.most) for size in case.sizes}) if options.only in case.name else []
            for count in sizes:
                ours, floor = measure(case, count, options.repeats)
                print(f"{case.name}, {count:,}: {ours * 1000:,.1f} ms, {ours / floor:.2f}", file=sys.stderr, flush=True)
                rows, why = (largest, case.reason) if count == sizes[-1] else (smaller, _FIXED_COST)
                rows.append((ours / floor, case, count, ours, why))
    print_table("At each job's largest size", largest)
    print_table("At the smaller sizes", smaller)


if __name__ == "__main__":
    main()
