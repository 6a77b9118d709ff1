"""What can be read of whatever runs under a service's name."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from geostreamz.cluster.worker_pool import Change
from geostreamz.contracts.description import Description, Link
from geostreamz.events.batch import Batch
from geostreamz.messages import describe
from geostreamz.runtime.run import Status
from geostreamz.service.deployment import Deployment
from geostreamz.service.inspect import reports
from geostreamz.service.watch import Watch


class Readings:
    """The part of `Service` that changes nothing."""

    name: str
    _deployment: Deployment

    @property
    def started(self) -> Description:
        """The elements as the last `start` or `run` under this name found them."""
        return self._deployment.committed

    @property
    def sending(self) -> bool:
        """Whether the last `start` or `run` under this name was given `send`."""
        return self._deployment.sending

    @property
    def started_with(self) -> dict[str, Any]:
        """The `cluster` and `every` of the last `start` or `run` under this name, as keywords for `start`."""
        series, placing = self._deployment.series, self._deployment.placing
        return dict(series.schedule.given) if series else {"every": None, "cluster": placing and placing.pool.options}

    @property
    def error(self) -> str | None:
        """Why it is failing, why the last scheduled run failed, or else what ended the run if no one element did."""
        run, series = self._deployment.run, self._deployment.series
        if series and series.failure:
            return series.failure
        if run and not run.is_over and (failed := run.failed_steps):
            return f"the step {failed[0]} has failed. Start the service again to go on from its last good state."
        return describe(run.crashed) if run and run.crashed else None

    @property
    def status(self) -> Status:
        """One of new, running, paused, failing, finished, stopped, failed and scheduled."""
        run, series = self._deployment.run, self._deployment.series
        status = run.status if run else "new"
        if run and status == "running" and run.failed_steps:
            return "failing"
        if series is None or status in ("running", "paused"):
            return status
        return "scheduled" if series.is_on else "stopped" if status == "finished" else status

    def stats(self) -> pd.DataFrame:
        """Return each element's counts, its `rate` in events a second, and the `seconds` that it has spent.

        For each, `in` equals `accepted` + `filtered` + `late` + `rejected`.
        """
        return reports.stats_frame(self._deployment.meters)

    def rejects(self, element: str | None = None, *, last: int | None = None) -> pd.DataFrame:
        """Return the rejects of one element or of all, each with its reason and its record.

        With `last`, only that many of each element's newest.
        """
        return reports.rejects_frame(self._deployment.meters, element, last)

    def latest(self, element: str, port: str | None = None) -> pd.DataFrame:
        """Return the newest 50 rows that have left an element, or one of its ports. ``in`` gives those that came."""
        return reports.latest_frame(self._deployment.meters, element, port)

    def links(self) -> pd.DataFrame:
        """Return each running link: its `source`, `port` and `target`, and the `rows` that it has carried."""
        run = self._deployment.run
        return reports.links_frame(run.plan if run else {}, self._deployment.meters)

    def received(self, name: str) -> list[Any]:
        """Return the newest records of a live input as they came, 1,000 at most, to infer a definition from."""
        return reports.received(self._deployment.meters, name)

    def withheld(self) -> pd.DataFrame:
        """Return the newest of what outputs would have sent, had the service been started with `send`."""
        return reports.withheld_frame(self._deployment.meters)

    def workers(self) -> list[str]:
        """Return the addresses of the workers that it runs on now. There are none without a cluster."""
        run, placing = self._deployment.run, self._deployment.placing
        return list(placing.pool.workers) if run and placing and not run.is_over else []

    def scaling(self) -> pd.DataFrame:
        """Return each change in the number of workers: its `time`, how many `before` and `after`, and the `reason`."""
        placing = self._deployment.placing
        return pd.DataFrame(list(placing.pool.changes.copy()) if placing else [], columns=list(Change._fields))

    def notices(self) -> list[str]:
        """Return what the service has told the user, oldest first."""
        return list(self._deployment.notices.copy())

    def watch(
        self,
        name: str,
        on_batch: Callable[[Batch], None],
        *,
        on_restart: Callable[[], None] | None = None,
        all_removals: bool = False,
    ) -> Watch:
        """Like `Flow.watch`, for whichever element has this name at each `start`."""
        link, deployment = Link.parse(name), self._deployment
        return deployment.watch(
            Watch(
                on_batch,
                on_restart,
                link.port,
                None,
                self,
                deployment.unwatch,
                wanted=link.name,
                all_removals=all_removals,
            )
        )

    def follow(self, on_start: Callable[[Description], None], *, on_restart: Callable[[], None] | None = None) -> Watch:
        """Hear of each `start` or `run` under this name, in time to `watch` its elements from their first row.

        `on_start` is called twice, in the thread that starts: with the description that is about to
        run, and then with `started`, which is the old one if the start failed.
        """
        deployment = self._deployment
        return deployment.watch(
            Watch(lambda batch: None, on_restart, None, None, self, deployment.unwatch, on_start=on_start)
        )
