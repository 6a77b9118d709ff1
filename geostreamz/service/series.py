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
        self._deployment, self._schedule, self._begin = deployment, schedule, begin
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
        deployment, schedule = self._deployment, self._schedule
        while True:
            if deployment.run:
                deployment.run.wait(None)
            if not self.is_on:
                return
            changes = deployment.placing.crew.changes if deployment.placing else ()
            schedule.note_run(time.monotonic() - self._began, max((each.after for each in changes), default=0))
            self._ended.wait(schedule.seconds_to_wait())
            with self._beginning:
                if not self.is_on:
                    return
                self._began = time.monotonic()
                try:
                    self._begin(schedule.cluster)
                except Exception as error:  # noqa: BLE001 - such as a folder that is empty for now
                    deployment.notify(f"a scheduled run could not start: {describe(error)}")
