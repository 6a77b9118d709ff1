"""What can be done to a running service without editing it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from geostreamz.connectors.python.streamz_input import copied_records
from geostreamz.contracts.input import GeneratedInput
from geostreamz.contracts.pacing import Pacing
from geostreamz.messages import Error, about, suggest
from geostreamz.runtime.loop_thread import EndedError
from geostreamz.runtime.run import Run
from geostreamz.service.model.draft import Draft
from geostreamz.service.readings import Readings
from geostreamz.service.resending import resend


class Controls(Readings):
    """The part of `Service` that steers a run."""

    _draft: Draft

    def stop(self, *, drain: bool = True) -> None:
        """Stop the inputs, and close the outputs. Rows on their way get through first, if `drain` is set."""
        self._deployment.stop(drain=drain)

    def pause(self) -> None:
        """Hold the inputs. Time while they are held does not count as silence, and fence edits still apply."""
        with self._running() as run:
            if run:
                run.pause(True)

    def resume(self) -> None:
        """Let the inputs go on after `pause`."""
        with self._running() as run:
            if run:
                run.pause(False)

    def set_speed(self, speed: float | None) -> None:
        """Replay the files and frames that have times at `speed`, or at full speed, until the next `start`."""
        if speed is not None and not (isinstance(speed, int | float) and 0 < speed < math.inf):
            raise Error(f"speed should be a number above 0, or None for full speed, not {speed!r}.")
        with self._running() as run:
            if run:
                run.set_speed(speed)

    def push(self, name: str, records: Any) -> None:
        """Hand a running live input a dict, a list of them, a DataFrame or an Arrow table.

        This waits for room and, with a state folder, until they are on the disk.
        """
        feed, records = self._active_run().live_feed(name), copied_records(records)
        if (taken := feed.offer(records)) < len(records):
            raise Error(f"the input {name} stopped after it had taken {taken:,} of {len(records):,} records.")
        with about(f"input {name}"):
            feed.kept().result()

    def resend(self, element: str, records: Any = None) -> int:
        """Have a running element try its rejects again, or mended `records` in their place. Return how many."""
        with contextlib.suppress(EndedError):
            return resend(self._active_run(), element, records)
        raise Error(f"the service {self.name} has ended.")

    def set_rate(self, name: str, rate: float | None, *, blocksize: int | None = None) -> None:
        """Have a running generator make `rate` events a second, or with None all it can, until the next `start`."""
        elements = self.started or self._draft.description
        generators = [each for each, logical in elements.items() if isinstance(logical.element, GeneratedInput)]
        if name not in generators:
            raise Error(f"there is no generator {name!r}. {suggest(name, generators)}")
        checked = Pacing(rate=rate, blocksize=1 if blocksize is None else blocksize)
        with self._running() as run:
            if run:
                run.set_rate(name, checked.rate, blocksize and checked.blocksize)

    def flush(self) -> None:
        """Wait until all that live inputs have received so far, and every fence edit, has reached the outputs."""
        with self._running() as run:
            if run:
                run.flush()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the run to end, for at most `timeout` seconds, and tell whether it has."""
        if (series := self._deployment.series) and series.is_on:
            series.join(timeout)
            return not series.is_alive()
        run = self._deployment.run
        return run.wait(timeout) if run else True

    def _active_run(self) -> Run:
        run = self._deployment.run
        if run is None or run.is_over:
            raise Error(f"the service {self.name} is not running. Start it first.")
        return run

    @contextlib.contextmanager
    def _running(self) -> Iterator[Run | None]:
        with contextlib.suppress(EndedError):
            yield self._deployment.run
