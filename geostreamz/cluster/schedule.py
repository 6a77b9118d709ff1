"""When each run of a series begins, and with how many workers."""

import math
import time
from collections.abc import Callable
from datetime import timedelta

from geostreamz.cluster.options import Cluster

_NEAR, _AIM, _AMPLE = 0.7, 0.5, 0.2  # shares of the interval


class Schedule:
    """A timetable of runs, at whole intervals from the first.

    One that is overdue begins at once, so none is skipped.
    """

    def __init__(self, every: timedelta, cluster: Cluster | None, notify: Callable[[str], None]) -> None:
        self.given = {"every": every, "cluster": cluster}
        """The options of `Service.start` that made it."""
        self.cluster = cluster
        """What the next run should be given."""
        self._every, self._notify = every.total_seconds(), notify
        self._due = time.monotonic()

    def seconds_to_wait(self) -> float:
        """Return how long it is until the next run."""
        return max(self._due - time.monotonic(), 0.0)

    def note_failure(self) -> None:
        """Note that a run failed, or could not start. Its time says nothing of the workers needed."""
        self._due += self._every

    def note_run(self, seconds: float, most_workers: int) -> None:
        """Note how long a run took, and the most workers that it came to have."""
        self._due += self._every
        share, cluster = seconds / self._every, self.cluster
        took = f"the last run took {seconds:.0f} s, and one is due every {self._every:g} s"
        if cluster and cluster.workers and cluster.scales and not _AMPLE <= share <= _NEAR:
            (least, most), began_with = cluster.workers, cluster.start_with or cluster.workers[0]
            needed = math.ceil((most_workers if share > _NEAR else began_with) * share / _AIM)
            if (count := min(max(needed, least), most)) != began_with:
                self.cluster = cluster.copy(start_with=count)
                self._notify(f"cluster: the next run starts with {count} workers, because {took}.")
                return
        if share > 1:
            self._notify(f"the schedule is falling behind: {took}.")
