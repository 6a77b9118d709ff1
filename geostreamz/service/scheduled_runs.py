"""A service that is run again and again, on a schedule."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from geostreamz.cluster.options import Cluster
from geostreamz.cluster.schedule import Schedule
from geostreamz.messages import describe

if TYPE_CHECKING:
    from geostreamz.service.deployment import Deployment


class Series(threading.Thread):
    """It takes over once the first run has begun. A run that fails is told of, and the next is made all the same."""

    def __init__(self, deployment: "Deployment", schedule: Schedule, begin: Callable[[Cluster | None], object]) -> None:
        super().__init__(name=f"geostreamz schedule: {deployment.name}", daemon=True)
        self._deployment, self.schedule, self._begin = deployment, schedule, begin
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
        run = self._deployment.run
        assert run is not None
        run.wait(None)
        reasons = [
            f"{name}: {meter.error or 'every record was rejected.'}"
            for name, meter in run.meters.items()
            if meter.failed
        ]
        reason = describe(run.crashed) if run.crashed else next(iter(reasons), None)
        return reason and f"a scheduled run failed: {reason}"

    def _note(self, failure: str | None) -> None:
        self.failure, placing = failure, self._deployment.placing
        if failure:
            self._deployment.notify(failure)
            self.schedule.note_failure()
        else:
            most_workers = max(each.after for each in placing.pool.changes) if placing else 0
            self.schedule.note_run(time.monotonic() - self._began, most_workers)
