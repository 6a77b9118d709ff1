"""List the incidents of a service, and work them."""

import contextlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Batch, as_dates, as_microseconds
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.formats.to_frames import to_pandas
from geostreamz.loop_thread import EndedError
from geostreamz.messages import Error
from geostreamz.resources.actions import ACTIONS, Action
from geostreamz.service.deployment import Deployment
from geostreamz.steps.incident.rows import starts_of

ALERT = Definition(
    "alert",
    fields={
        **dict.fromkeys(("step", "id", "name", "trackId", "status", "alertType"), "string"),
        **dict.fromkeys(("start", "timestamp"), "date"),
        "dismissed": "boolean",
        **dict.fromkeys(("assignedTo", "note"), "string"),
    },
    track_id="trackId",
    time="timestamp",
)


class UnknownIncidentError(Error):
    """The error for an id that no step knows."""


class AlertMethods:
    """The methods with which a service, or any of its flows, works its incidents."""

    def _work(self, action: Action) -> None:
        raise NotImplementedError

    def acknowledge(self, incident: str, *, by: str | None = None, note: str | None = None) -> None:
        """Set an incident's ``dismissed``, so that it does not escalate. `by` goes in ``assignedTo``.

        Each change goes downstream as a row. With a state folder, it is on the disk when this returns.
        """
        self._work(Action.on(incident, acknowledges=True, assignee=by, note=note))

    def assign(self, incident: str, to: str, *, note: str | None = None) -> None:
        """Set an incident's ``assignedTo``."""
        self._work(Action.on(incident, assignee=to, note=note))

    def annotate(self, incident: str, note: str) -> None:
        """Set an incident's ``note``."""
        self._work(Action.on(incident, note=note))


def alert_rows(deployment: Deployment, last: int | None = None) -> Batch:
    """Return the incidents that can be worked: those that nobody has acknowledged first, and the newest of each."""
    parts = [ALERT.no_rows]
    for step, rows in _incidents(deployment).items():
        own = {"step": pa.repeat(step, len(rows)), "start": as_dates(starts_of(rows))}
        parts.append(rows.with_columns(ALERT, own).data)
    data = pa.concat_batches(parts)
    order = np.lexsort((~as_microseconds(data["start"]), flags(data["dismissed"])))[:last]
    return Batch.of_rows(ALERT, data.take(order))


def alerts_frame(rows: Batch) -> pd.DataFrame:
    """Return those rows as users get them."""
    return to_pandas(rows.data, ALERT)


def work(deployment: Deployment, action: Action) -> None:
    """Give an action to each step that has its incident."""
    with contextlib.suppress(EndedError):
        if run := deployment.active_run:
            incidents = _incidents(deployment).items()
            if not (steps := [step for step, rows in incidents if pc.equal(rows["id"], action.incident).true_count]):
                raise UnknownIncidentError(f"no incident {action.incident[:80]!r} is open, or has ended lately.")
            for step in steps:
                run.call(run.dataflow.act, step, action)
            return
    raise Error(f"the service {deployment.name} is not running, so its incidents cannot change. Start it first.")


def _incidents(deployment: Deployment) -> dict[str, Batch]:
    plan = run.plan if (run := deployment.run) else {}
    return {name: deployment.held(name, closed_too=True) for name, node in plan.items() if ACTIONS in node.resources}
