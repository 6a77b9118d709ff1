"""A generator that publishes into a live input of a running service."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from geostreamz.connectors.http.request_bodies import RefusalError
from geostreamz.contracts.input import GeneratedRecords
from geostreamz.events.batch import Integers
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, TypedRecords
from geostreamz.formats.frames import raw_frame
from geostreamz.inputs import Generator
from geostreamz.messages import Error, about, describe, notify
from geostreamz.runtime.sources.pacing import RateLimit
from geostreamz.server.state.services import Services

_MOST_AT_ONCE = 10_000
_LOOK_SECONDS = 0.005
SECONDS_TO_STOP = 5.0
Push = Callable[[str, str, str, TypedRecords], None]
"""Does `push_generated` in whichever process has the service."""


class Publisher:
    """A generator at work, which keeps its place when it stops. One thread at a time may change it."""

    def __init__(self, name: str, generator: Generator, service: str, input: str, push: Push) -> None:
        self.name, self.service, self.input = name, service, input
        self._declared, self._generator, self._push = generator, generator, push
        self._definition = generator.infer(name=name)
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._state: Literal["initialized", "started", "stopped", "finished", "failed"] = "initialized"
        self._error: str | None = None
        self._left: int | None = None
        """How many more records the present start asked for."""
        self._rewind()

    def summary(self) -> dict[str, Any]:
        """Return its state, its target, and the pace of its last start."""
        state, pacing = self._state, self._generator.pacing  # first, so that a finished one has its last count
        return {
            "name": self.name,
            "state": state,
            "error": self._error,
            "service": self.service,
            "input": self.input,
            "published": self._published,
            "rate": pacing.rate,
            "blocksize": pacing.blocksize,
            "pause": pacing.pause and round(pacing.pause.total_seconds() * 1000),
            "definition": self._definition.to_plain(),
        }

    def start(self, pace: Mapping[str, Any]) -> None:
        """Go on from its place. What `pace` leaves out is as declared, or stays as it is if it is running."""
        running, events = self._state == "started", pace.get("events")
        base = self._generator if running else self._declared
        generator = base.copy(**{**pace, "events": None if events else base.events})
        self._push(self.service, self.input, self.name, TypedRecords(self._definition.no_rows, np.empty(0, np.int64)))
        self.stop()
        if running and self._state == "finished" and not events:
            return
        self._left = events or (self._left if running else None)
        spent = self._ended or (self._state == "finished" and self._published >= (generator.events or 0))
        if not self._published or (generator.events and spent):  # `now` is the time of the start, not of the PUT
            self._rewind()
        self._generator, self._state, self._error = generator, "started", None
        self._stopping.clear()
        self._thread = threading.Thread(target=self._work, name=f"generator {self.name}", daemon=True)
        self._thread.start()

    def stop(self, *, wait: bool = True) -> None:
        """Publish no more. With `wait`, all that it has published is in the service when this returns."""
        self._stopping.set()
        if wait and self._thread:
            self._thread.join(SECONDS_TO_STOP)
            if self._thread.is_alive():
                raise RefusalError(409, f"{self.name} will stop once {self.service} has room for its last block.")

    def initialize(self) -> None:
        """Stop, and go back to the first event."""
        self.stop()
        self._rewind()
        self._generator, self._state, self._error = self._declared, "initialized", None

    def _rewind(self) -> None:
        self._origin = self._declared.new_origin()
        self._position = self._published = 0
        self._ended = False

    def _work(self) -> None:
        try:
            self._state = "finished" if self._publish() else "stopped"
        except Exception as error:  # noqa: BLE001 - it fails this generator, and nothing else
            if self._stopping.is_set():
                self._state = "stopped"
            else:
                self._error, self._state = describe(error), "failed"
                notify(f"the generator {self.name} failed: {self._error}")

    def _publish(self) -> bool:
        """Tell whether it came to its end."""
        throttle, before = RateLimit(), self._published
        throttle.change(self._generator.pacing, 0)
        for chunk in self._generator.make(self._definition, self._origin, after=self._position):
            positions, done = _positions_of(chunk), 0
            while done < len(chunk) and not self._stopping.is_set():
                due = throttle.quota(self._published - before)
                count = min(
                    len(chunk) - done, _MOST_AT_ONCE, *(limit for limit in (due, self._left) if limit is not None)
                )
                if count <= 0:
                    self._stopping.wait(_LOOK_SECONDS)
                    continue
                self._push(self.service, self.input, self.name, _part(chunk, positions[done : done + count]))
                done += count
                if isinstance(chunk, GeneratedRecords):
                    self._origin = chunk.origin
                self._position, self._published = int(positions[done - 1]), self._published + count
                if self._left is not None:
                    self._left -= count
                    if not self._left:
                        return True
            if self._stopping.is_set():
                return False
        self._ended = True
        return True


def _positions_of(chunk: TypedRecords) -> Integers:
    """Return the position of each record, malformed ones among them."""
    return np.sort(np.append(chunk.positions, np.array([reject.position for reject in chunk.refused], np.int64)))


def _part(chunk: TypedRecords, positions: Integers) -> TypedRecords:
    """Return the records at some consecutive positions, numbered from 1. It is a copy, since it may be pickled."""
    first, last = positions[0], positions[-1]
    rows = np.arange(*chunk.positions.searchsorted([first, last + 1]))
    refused = [
        replace(reject, position=int(positions.searchsorted(reject.position)) + 1)
        for reject in chunk.refused
        if first <= reject.position <= last
    ]
    return TypedRecords(chunk.data.take(rows), positions.searchsorted(chunk.positions[rows]) + 1, refused)


def push_generated(services: Services, service: str, input: str, generator: str, part: TypedRecords) -> None:
    """Hand records to a live input. With none, only check that it could take them."""
    served = services[service]
    target = served.live_input(input).definition
    if isinstance(target, CombinedDefinition):
        raise RefusalError(409, f"the input {input} has several definitions. Publish into one that has one.")

    def reading(definition: Definition | None) -> list[RawColumns]:
        return [replace(raw_frame(part.data, definition, 1), positions=part.positions, refused=list(part.refused))]

    chunk = RawChunk(reading, target, str)
    chunk.made = True
    if chunk.failure:
        with about(f"{generator} does not make what the input {input} needs"):
            raise Error(chunk.failure)
    if len(part):
        served.service.push(input, chunk)
