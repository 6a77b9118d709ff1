"""Lists the engine's files and classes whose code runs for one event: from a socket, through a geofence, to a file.

python -m tests.benchmarks.trace
"""

import contextlib
import json
import socket
import sys
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

import geostreamz as gs
from tests.scenes import boxes, until
from tests.servers import free_port


def event(number):
    return {"id": f"ship {number}", "t": f"2026-01-01T00:00:0{number}Z", "x": 0.5, "y": 0.5}


def trace():
    """Return the classes of each file, for the third event, so that nothing that is done once counts."""
    engine, found, is_on = Path(gs.__file__).parent, defaultdict(set), threading.Event()

    def note(frame, event, _):
        if is_on.is_set() and event == "call" and (path := Path(frame.f_code.co_filename)).is_relative_to(engine):
            owner = frame.f_code.co_qualname.partition(".")[0]
            found[path.relative_to(engine).as_posix()].update([owner] if owner.lstrip("_")[0].isupper() else [])

    threading.setprofile(note)
    service, visits = gs.Service("trace", state=False), Path("visits.csv")
    source = gs.inputs.Tcp(port=free_port(), format="jsonl")
    definition = gs.Definition.infer([event(0)], track_id="id", time="t", x="x", y="y")
    service.input(source, definition).geofence(boxes(A=0)).output(gs.outputs.File(visits))
    service.start()
    with socket.create_connection(("127.0.0.1", source.port)) as sender:
        for number in range(3):
            if number == 2:
                service.flush()
                is_on.set()
            sender.sendall(json.dumps(event(number)).encode() + b"\n")
            until(lambda lines=number + 2: visits.exists() and visits.read_text().count("\n") == lines)
    is_on.clear()
    service.stop()
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        classes = trace()
    for file, names in sorted(classes.items()):
        print(file, *sorted(names))
    print(f"{len(classes)} files and {sum(map(len, classes.values()))} classes", file=sys.stderr)
