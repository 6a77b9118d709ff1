"""Peak memory of `geostreamz run` on a CSV file, and on one ten times as long.

python -m tests.benchmarks.memory
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

import geostreamz as gs
from tests.benchmarks import workload

# Linux's figure for a child begins at its parent's size, so a small process stands between the two.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_megabytes(millions, *, in_order):
    frame, table = workload.walks(1_000_000, 10_000)
    with tempfile.TemporaryDirectory() as folder:
        path, schema = Path(folder, "events.csv"), pa.Schema.from_pandas(frame)
        with pyarrow.csv.CSVWriter(path, schema) as writer:
            for million in range(millions):
                part = frame.assign(time=frame["time"] + pd.Timedelta(seconds=1000 * million))
                writer.write(pa.Table.from_pandas(part if in_order else part[::-1], schema))
        service = gs.Service("memory")
        events = service.input(gs.inputs.File(path), workload.EVENT)
        fences = workload.as_geofences(workload.small_fences(1_000, 50, 200))
        workload.transitions_of(events, table, fences).output(gs.outputs.File(Path(folder, "transitions.csv")))
        service.save(Path(folder, "service.yaml"))
        command = [sys.executable, "-m", "geostreamz", "run", os.fspath(Path(folder, "service.yaml"))]
        return int(subprocess.check_output([sys.executable, "-c", MEASURE, *command])) / 1024


if __name__ == "__main__":
    print("| File | 2,000,000 events, MB | 20,000,000 events, MB | Ratio |\n|---|---|---|---|")
    for in_order in (True, False):
        short, long = (peak_megabytes(millions, in_order=in_order) for millions in (2, 20))
        print(f"| {'in time order' if in_order else 'out of order'} | {short:.0f} | {long:.0f} | {long / short:.2f} |")
