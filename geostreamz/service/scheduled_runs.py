"""A service that is run again and again, on a schedule."""

import threading
import time
from collections.abc import Callable

from geostreamz.cluster.dask_workers import DaskWorkers
from geostreamz.cluster.options import Cluster
from geostreamz.cluster.schedule import Schedule
from geostreamz.messages import describe
from geostreamz.runtime.run import Run


class ScheduledRuns(threading.Thread):
    """The thread that begins each run after the first. A run that fails is reported, and the next begins all the same.

    It alone changes `failure` and the schedule.
    """

    def __init__(
        self,
        name: str,
        schedule: Schedule,
        begin: Callable[[Cluster | None], None],
        last_run: Callable[[], tuple[Run, DaskWorkers | None]],
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(name=f"geostreamz schedule: {name}", daemon=True)
        self.schedule, self._begin, self._last_run, self._notify = schedule, begin, last_run, notify
        self.failure: str | None = None
        """Why the last run failed or could not start, until one succeeds."""
        self._ended, self._beginning = threading.Event(), threading.Lock()
        self._began = time.monotonic()

    @property
    def is_on(self) -> bool:
        """Whether more runs will come."""
        return not self._ended.is_set()

    def end(self) -> None:
        """Begin no more runs. One that is being begun has begun when this returns."""
        self._ended.set()
        with self._beginning:
            pass

    def run(self) -> None:
        began = True
        while True:
            failure = self._outcome() if began else self.failure
            if not self.is_on:
                return
            self._note(failure)
            self._ended.wait(self.schedule.seconds_to_wait())
            if self.is_on:
                self._outcome()  # a run that was begun by hand is not cut short
            with self._beginning:
                if not self.is_on:
                    return
                began = self._begin_next()

    def _begin_next(self) -> bool:
        self._began = time.monotonic()
        try:
            self._begin(self.schedule.cluster)
        except Exception as error:  # noqa: BLE001 - such as a folder that is empty for now
            self.failure = f"a scheduled run could not start: {describe(error)}"
            return False
        return True

    def _outcome(self) -> str | None:
        """Wait for the run to end, and return why it failed, if it did."""
        run, _ = self._last_run()
        run.wait(None)
        reasons = [
            f"{name}: {meter.error or 'every record was rejected.'}"
            for name, meter in run.meters.items()
            if meter.failed
        ]
        reason = describe(run.crashed) if run.crashed else next(iter(reasons), None)
        return reason and f"a scheduled run failed: {reason}"

    def _note(self, failure: str | None) -> None:
        self.failure, (_, dask_workers) = failure, self._last_run()
        if failure:
            self._notify(failure)
            self.schedule.note_failure()
        else:
            most_workers = max(change.after for change in dask_workers.pool.changes) if dask_workers else 0
            self.schedule.note_run(time.monotonic() - self._began, most_workers)
