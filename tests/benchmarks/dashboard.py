"""What an open Dashboard costs a service that runs flat out, in real JupyterLab.

python -m tests.benchmarks.dashboard
"""

import asyncio
import statistics
from pathlib import Path

from tests.benchmarks.frames import notebook

ROUNDS = 30
SECONDS = 2

SERVICE = f"""
import sys, time
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import geostreamz as gs, geostreamz_widgets as gw
from tests.benchmarks import workload

zones = workload.taxi_zones()
fences = workload.as_geofences(workload.small_fences(1_000, 200, 800) if zones is None else zones)
fences.current().prepare()
frame, table = workload.walks(2_000_000, 10_000, zones)
service = gs.Service("cost")
events = service.input(gs.inputs.Frame(frame, loop=True), workload.EVENT, name="events")
workload.transitions_of(events, table, fences).output(gs.outputs.Memory(last=1_000))
service.start()

def now():
    return int(service.stats().loc["events", "in"]), time.perf_counter()
"""
OPEN = 'dashboard = gw.Dashboard(service, color="knots", layers=[])\ndashboard'


async def rate(tab):
    """Return the events a second, with the kernel idle between the two readings."""
    await asyncio.sleep(1.5)  # for the page to settle
    await tab.python("(before := now())")
    await asyncio.sleep(SECONDS)
    return float(await tab.python("(lambda after: (after[0] - before[0]) / (after[1] - before[1]))(now())"))


async def main():
    async with notebook() as tab:
        await tab.run(SERVICE)
        closed, shown = [await rate(tab)], []
        for _ in range(ROUNDS):
            await tab.run(OPEN)
            shown.append(await rate(tab))
            assert await tab.evaluate("document.querySelectorAll('.gsz-link-rate').length") == 5, "nothing was drawn"
            await tab.run("dashboard.close()")
            closed.append(await rate(tab))
    # Each open spell is held against the closed ones before and after it, since the machine's speed drifts.
    costs = [
        1 - 2 * open_rate / (before + after)
        for open_rate, before, after in zip(shown, closed, closed[1:], strict=False)
    ]
    print(f"closed: {statistics.median(closed):,.0f} events/s; open: {statistics.median(shown):,.0f} events/s")
    print(f"cost: {statistics.mean(costs):.1%}, with a standard error of {statistics.stdev(costs) / ROUNDS**0.5:.1%}")


if __name__ == "__main__":
    asyncio.run(main())
