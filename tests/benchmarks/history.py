"""What it costs to keep a history, and to ask it.

python -m tests.benchmarks.history [--rows N]. 10,000 tracks give 2,000,000 rows a day. Each question is asked in a new
process, after one small one that loads the code, in turns with a history a tenth as long. Figures are medians of five.
"""

import argparse
import gc
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import geostreamz as gs
from tests.benchmarks.wide.case import AIS, run

TRACKS, DAILY, START = 10_000, 2_000_000, pd.Timestamp("2024-01-01", tz="UTC")
IDS = pd.array(np.arange(367_000_000, 367_000_000 + TRACKS).astype(str), "string")


def day_of(day):
    rng = np.random.default_rng(day)
    tracks, seconds = rng.integers(TRACKS, size=DAILY), np.arange(DAILY) * 86_400 // DAILY + day * 86_400
    places = np.random.default_rng(0).uniform(-1, 1, (TRACKS, 2))[tracks] + rng.normal([-74, 40], 0.01, (DAILY, 2))
    columns = {"LON": places[:, 0].round(5), "LAT": places[:, 1].round(5), "SOG": rng.uniform(0, 20, DAILY).round(1)}
    return pd.DataFrame({"MMSI": IDS.take(tracks), "BaseDateTime": START + pd.to_timedelta(seconds, "s"), **columns})


def ask(path, question, days):
    past, noon = gs.History(path), START + pd.Timedelta(days=days - 1, hours=14)
    past.at(START, max_age="1s")
    questions = {
        "`at`": lambda: past.at(noon),
        '`at`, with `max_age="1h"`': lambda: past.at(noon, max_age="1h"),
        "One track's day": lambda: past.between(noon.floor("D"), noon.ceil("D"), track=IDS[7]),
    }
    gc.collect()  # or the collection that importing has made due falls in some of the timings
    began, rows = time.perf_counter(), len(questions[question]())
    assert rows > 100
    return time.perf_counter() - began, int(
        Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    ) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    days, spent, answers = parser.parse_args().rows // DAILY, {"history": 0.0, "file": 0.0}, {}
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        path = Path(folder, "history")
        for day in range(days):
            frame, outputs = day_of(day), {"history": gs.outputs.History(path)}
            for name, output in (
                outputs | ({"file": gs.outputs.File(f"{folder}/day.parquet")} if day < 5 else {})
            ).items():
                began = time.process_time()
                run(gs.inputs.Frame(frame), AIS, output=output)
                spent[name] += (time.process_time() - began) * (0 < day < 5)
            if day + 1 == days // 10:
                shutil.copytree(path, tenth := Path(folder, "tenth"))
        for question in ("`at`", '`at`, with `max_age="1h"`', "One track's day"):
            turns = [
                [pool.apply(ask, (own, question, length)) for own, length in ((tenth, days // 10), (path, days))]
                for _ in range(5)
            ]
            answers[question] = np.median(turns, axis=0)
        size = sum(part.stat().st_size for part in path.rglob("*.parquet")) / (days * DAILY)
    print(f"A history costs {spent['history'] / spent['file']:.2f} times a Parquet file, and {size:.0f} bytes a row.\n")
    print(f"| Question | Seconds, of {days * DAILY:,} rows | Times those of a tenth | Peak MB |\n|---|---|---|---|")
    for question, ((short, _), (seconds, peak)) in answers.items():
        print(f"| {question} | {seconds:.2f} | {seconds / short:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
