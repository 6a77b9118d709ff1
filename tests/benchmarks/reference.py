"""Geofencing in geostreamz and in its peers, on the same events, on one core, in CPU time. Then the hard cases.

pip install -r tests/benchmarks/requirements.txt
python -m tests.benchmarks.reference [peers] [files] [hard] [--events N] [--repeats N] [--chart FILE]
"""

import argparse
import gc
import os
import time

import numpy as np

import geostreamz as gs
from tests.benchmarks import hard_cases, peers, workload
from tests.benchmarks.hard_cases import service_of, timed

COUNTED, BUILT = "geostreamz", "geostreamz, index built beforehand"


def ours(frame, table, shapes, *, built):
    """Return what times the whole of `Service.run`, with its counts and rejects on.

    The fences are read beforehand, as the peers' are. Unless `built`, their index is made within the time.
    """
    ready = hard_cases.indexed(shapes) if built else None

    def run():
        fences = ready if built else workload.as_geofences(shapes)
        service, rows = service_of(gs.inputs.Frame(frame), table, fences, gs.outputs.Memory())
        seconds, _ = timed(service.run, time.process_time)
        fences.current().prepare()  # or a build would go on into the next round
        return seconds, rows.to_pandas()

    return run


def compare(shapes, within, events, tracks, repeats):
    """Return the number of transitions, which must be the same for all, and each program's seconds in each round."""
    frame, table = workload.walks(events, tracks, within)
    programs = {COUNTED: ours(frame, table, shapes, built=False), BUILT: ours(frame, table, shapes, built=True)}
    expected = peers.as_counts(programs[BUILT]()[1])  # this pays for imports, and GEOS's own preparation of each fence
    seconds = {name: [] for name in (*programs, *peers.INSTALLED)}
    for _ in range(repeats):
        for name, peer in peers.INSTALLED.items():
            run = peer(frame, table, shapes)
            gc.freeze()  # or the collector would walk a million dicts while it runs
            took, found = timed(run, time.process_time)
            assert peers.as_counts(found) == expected, f"{name} gave other transitions"
            del run, found
            gc.unfreeze()
            gc.collect()
            seconds[name].append(took)
            # Ours is short, so it is run after each peer, and meets the same moods of the machine.
            for name_of_ours, program in programs.items():
                seconds[name_of_ours].append(_checked(program, expected))
    return len(expected), seconds


def _checked(program, expected):
    seconds, found = program()
    assert peers.as_counts(found) == expected
    return seconds


def _rounded(rate):
    return f"{float(format(rate, '.3g')):,.0f}"


def print_peers(rates):
    """`rates` has each fence set's events a second, by program."""
    print(f"\n| Events a CPU second | {' | '.join(rates)} |\n|---{'|---' * len(rates)}|")
    for name in next(iter(rates.values())):
        print(f"| {name} | {' | '.join(_rounded(each[name]) for each in rates.values())} |")
    for title, name, others in [
        ("Times the fastest peer, index build counted", COUNTED, peers.INSTALLED),
        ("Times the fastest peer, our index built beforehand", BUILT, peers.INSTALLED),
        ("Times plain streamz, both indexes built beforehand", BUILT, ["plain streamz"]),
    ]:
        ratios = [each[name] / max(each[other] for other in others) for each in rates.values()]
        print(f"| **{title}** | {' | '.join(f'**{each:.1f}**' for each in ratios)} |")


def draw(rates, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.6), layout="constrained")
    for axes, (title, each) in zip(
        figure.subplots(1, len(rates), sharey=True, sharex=True), rates.items(), strict=True
    ):
        colours = ["#1f6feb" if name == COUNTED else "#79b0ff" if name == BUILT else "#8b949e" for name in each]
        axes.bar_label(axes.barh(list(each), [rate / 1e6 for rate in each.values()], color=colours), fmt=" %.2f")
        axes.set(title=title, xlabel="Million events a CPU second", ylim=(len(each) - 0.4, -0.6))
        axes.margins(x=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "files", "hard"])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart")
    options, zones = parser.parse_args(), workload.taxi_zones()
    sets = {} if zones is None else {"263 zones": zones}
    sets["10,000 fences"] = workload.small_fences(10_000, 50, 200, zones)
    sets["100,000 fences"] = workload.small_fences(100_000, 20, 60, zones)
    first, events, rates = next(iter(sets.values())), options.events, {}
    if "peers" in options.parts:
        for title, shapes in sets.items():
            transitions, seconds = compare(shapes, zones, events, 10_000, options.repeats)
            rates[title] = {name: events / np.median(each) for name, each in seconds.items()}
            print(f"{title}: {transitions:,} transitions, in {min(seconds[BUILT]):.2f} to {max(seconds[BUILT]):.2f} s")
        print_peers(rates)
        print(f"Not installed: {', '.join(peers.MISSING) or 'none'}")
        if options.chart:
            draw(rates, options.chart)
    cases = [hard_cases.files(first, zones, 10 * events)] if "files" in options.parts else []
    if "hard" in options.parts:
        cases += [
            hard_cases.world(zones, events),
            hard_cases.countries(events),
            hard_cases.growth(first, zones, events),
        ]
        cases += [hard_cases.batches(first, zones), hard_cases.edits(zones, events)]
    print("\n| Measure | Result | Target |\n|---|---|---|")
    for row in (row for case in cases for row in case):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # threads begun from here on inherit it
    main()
