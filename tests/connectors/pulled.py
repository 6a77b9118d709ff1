"""Runs an input that polls, and waits for whole polls."""

import geostreamz as gs
from tests.scenes import until

ROW = gs.Definition("row", fields={"id": "string", "n": "long"})


def started(service, source, definition=ROW):
    memory = service.input(source, definition, name="feed").output(gs.outputs.Memory(last=1_000_000))
    service.start()
    return memory


def values(memory, *names):
    frame = memory.to_pandas()
    if not len(frame):
        return []
    return frame[names[0]].tolist() if len(names) == 1 else list(frame[list(names)].itertuples(index=False, name=None))


def more(requests, count=3):
    """Wait for so many further requests."""
    wanted = len(requests) + count
    until(lambda: len(requests) >= wanted)


def trouble(service, name="feed"):
    return until(lambda: service.stats().fillna({"last_error": ""}).loc[name, "last_error"])
