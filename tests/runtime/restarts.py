"""Services that are stopped, or dropped as in a crash, and built again on the same state folder."""

import json
import threading

import geostreamz as gs
from tests.scenes import FIX, until


class Restarts:
    """Each `start` builds a new service. `build` is given its input's flow, and returns the flow to collect."""

    def __init__(self, name, state):
        self.name, self.state, self.service = name, state, None

    def start(self, build=lambda flow: flow, source=None, definition=FIX, **options):
        self.service = service = gs.Service(self.name, state=self.state, **options)
        self.told = len(service.notices())
        flow = build(service.input(source or gs.inputs.Push(), definition, name="feed"))
        self.memory = flow.output(gs.outputs.Memory(last=10_000_000), name="seen")
        service.start()
        return service

    def push(self, *records):
        self.service.push("feed", list(records))

    def rows(self):
        """Return what this start has given."""
        self.service.flush()
        return self.memory.to_pandas()

    def notices(self):
        return "\n".join(self.service.notices()[self.told :])

    def crash(self):
        """End it with no last checkpoint."""
        self.service.stop(drain=False)

    def checkpoint(self):
        saved = json.loads((self.state / "checkpoint.json").read_text())["content"]
        return {each["name"]: each for each in saved["elements"]}

    def wait_for_checkpoint(self, records):
        until(lambda: self.checkpoint()["feed"]["seq"] >= records)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Flaky(gs.inputs.LiveInput):
    """An input whose `SourceContext` a test works by hand."""

    type: str = "flaky"

    def listen(self, intake):
        INTAKES.append(intake)
        return lambda: None


INTAKES = []


def stop_after(runs, rows, **options):
    """Start, and stop at a checkpoint once so many more records have been handed on."""

    def build(flow):
        seen = []

        def count(batch):
            seen.append(len(batch))
            if sum(seen) >= rows > sum(seen[:-1]):
                threading.Thread(target=flow.service.stop).start()

        watches.append(flow.watch(count))
        return flow

    watches = []
    runs.start(build, **options).wait()
    watches[0].close()
    return runs.memory.to_pandas()
