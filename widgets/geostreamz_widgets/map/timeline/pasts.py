"""The histories that a timeline shows, and what lies along their length."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import geostreamz as gs
from geostreamz.extension import AnyFlow, as_history, histories_in, is_incident, own_pasts, past_at, starts_of
from geostreamz_widgets.map.data import summaries
from geostreamz_widgets.map.data.layer_data import current_description
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.shared import texts

_BINS, _MOST_ALERTS, _PLACES_FOR_ALERTS = 200, 2_000, 150
_SEVERITIES = ("Notification", "Warning", "Urgent")


class AlertMark(NamedTuple):
    """The start of an incident."""

    microseconds: int
    track: str
    severity: str
    name: str


class Extent(NamedTuple):
    """The whole length of the past, at one look."""

    tracks: dict[str, Any]
    """The histories of positions, by name."""
    range: tuple[int, int] | None = None
    counts: Sequence[int] = ()
    alerts: Sequence[AlertMark] = ()
    note: str = ""


class Pasts:
    """The histories that were given, or else those of the services on a map. Only `is_known` never waits."""

    def __init__(self, sources: Sequence[Any], given: Any) -> None:
        """`given` is a map's `timeline` option."""
        services = (source.service if isinstance(source, AnyFlow) else source for source in sources)
        self._services = list({own.name: own for own in services if isinstance(own, gs.Service | RemoteCache)}.values())
        several = [] if given is None or given is True else given if isinstance(given, list | tuple) else [given]
        self._given: list[tuple[Any, gs.Definition | None]] = [(past_at(past), None) for past in several]
        if given is True and not self.is_known:
            for own in (current_description(service) for service in self._services if isinstance(service, gs.Service)):
                self._given += [(past, own[name].definition) for name, past in own_pasts(own).items()]
            if not self._given and not any(isinstance(service, RemoteCache) for service in self._services):
                raise gs.Error("timeline: there is no past to show. Add a history output, or name a history or a file.")
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._made: dict[str, Any] = {}

    @property
    def is_known(self) -> bool:
        """Whether there is any."""
        return bool(self._given or self._kept())

    def survey(self) -> Extent:
        """Read their range, their activity and their alerts."""
        definitions, problems, histories = {}, [], self._histories()
        for name, history in histories.items():
            try:
                definitions[name] = history.definition
            except gs.Error as error:
                problems.append(str(error))
        placed = [name for name, own in definitions.items() if own.geometry and not is_incident(own)]
        tracks = {name: histories[name] for name in placed if _has_positions(definitions[name])}
        tracks = tracks or {name: histories[name] for name, own in definitions.items() if own.geometry}
        spans = [span for history in tracks.values() if (span := history.activity(_BINS))[2].any()]
        if not spans:
            is_new = not self._given and all("there is no history" in problem for problem in problems)
            return Extent({}, note="The history has no positions yet." if is_new or not problems else problems[0])
        first, last = min(span[0] for span in spans), max(span[1] for span in spans)
        counts = sum(
            np.histogram(np.linspace(low, high, 2 * _BINS + 1)[1::2], _BINS, (first, last + 1), weights=own)[0]
            for low, high, own in spans
        )
        alerts = self._alerts([histories[name] for name, own in definitions.items() if is_incident(own)])
        return Extent(tracks, (first, last), np.asarray(counts, np.int64).tolist(), _thinned(alerts, first, last))

    def close(self) -> None:
        """Remove the histories that were made of files."""
        if self._folder:
            self._folder.cleanup()

    def _kept(self) -> dict[str, Any]:
        return {
            name: history
            for service in self._services
            for name, history in (
                service.histories() if isinstance(service, RemoteCache) else histories_in(current_description(service))
            ).items()
        }

    def _histories(self) -> dict[str, Any]:
        for number, (past, definition) in list(enumerate(self._given))[len(self._made) :]:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="geostreamz-", ignore_cleanup_errors=True)
            name = past.hint or past.type
            history = as_history(past, Path(self._folder.name, str(number)), definition)
            self._made[name + f" ({number + 1})" * (name in self._made)] = history
        return self._made or self._kept()

    def _alerts(self, histories: Sequence[Any]) -> list[AlertMark]:
        marks: dict[str, AlertMark] = {}
        for rows in (history.batch_of_firsts("id", _MOST_ALERTS) for history in histories):
            columns = (rows[name].fill_null("").to_pylist() for name in ("trackId", "alertType", "name"))
            marks |= zip(rows["id"].to_pylist(), map(AlertMark, starts_of(rows).tolist(), *columns), strict=True)
        for service in self._services:
            with contextlib.suppress(gs.Error):  # the run was edited or ended meanwhile
                for row in service.alerts(last=_MOST_ALERTS).dropna(subset="start").to_dict("records"):
                    marks[row["id"]] = mark_of(row)
        return list(marks.values())


def mark_of(alert: dict[Any, Any]) -> AlertMark:
    """Return the start of a row of `Service.alerts`."""
    return AlertMark(pd.Timestamp(alert["start"]).value // 1000, alert["trackId"], alert["alertType"], alert["name"])


def _has_positions(definition: gs.Definition) -> bool:
    return not summaries.is_summary(definition) and not any(name.endswith("transition") for name in definition.fields)


def _thinned(alerts: Sequence[AlertMark], first: int, last: int) -> list[AlertMark]:
    """Return one mark for those that would lie on each other: the gravest, which says how many more there are."""
    places: dict[int, list[AlertMark]] = {}
    for alert in sorted(alert for alert in alerts if first <= alert.microseconds <= last):
        places.setdefault((alert.microseconds - first) * _PLACES_FOR_ALERTS // (last + 1 - first), []).append(alert)
    marks = []
    for close in places.values():
        alert = max(close, key=lambda alert: _SEVERITIES.index(alert.severity) if alert.severity in _SEVERITIES else 0)
        more = f" and {len(close) - 1:,} more" * (len(close) > 1)
        marks.append(alert._replace(name=f"{texts.as_text(alert.name)}: {texts.as_text(alert.track)}{more}"))
    return marks
