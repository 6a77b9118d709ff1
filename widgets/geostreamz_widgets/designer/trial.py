"""Try the Designer's changes on the past, before they are applied."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import geostreamz as gs
from geostreamz.extension import Description, own_pasts, past_at
from geostreamz_widgets.editors.previews import kept_notices
from geostreamz_widgets.shared import texts

_COLUMNS = {"old": "Now", "new": "With the changes", "added": "Added", "removed": "Removed", "altered": "Altered"}


class PastTrial:
    """The comparison of what runs with what would, made in a thread. It stands until either changes."""

    def __init__(self, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self._of: tuple[Description, Description] | None = None
        self._note, self._is_busy = "", False
        self.comparison: gs.Comparison | None = None

    def begin(self, service: gs.Service, path: str, span: str) -> None:
        """Compare on the last `span` of the past at `path`, or with no path of each input's own."""
        if not self._is_busy:
            self._of, self.comparison = (service.started, service.description), None
            self._note, self._is_busy = "Running both versions on the past…", True
            threading.Thread(
                target=self._compare, args=[*self._of, path, span], name="geostreamz preview", daemon=True
            ).start()

    def snapshot(self, service: gs.Service) -> dict[str, Any]:
        """Return what its drawer shows."""
        own = ", ".join(str(getattr(past, "path", past.type)) for past in own_pasts(service.started).values())
        if self._of != (service.started, service.description):
            return {"own": own, "busy": self._is_busy, "note": ""}
        summary = made.summary[list(_COLUMNS)].rename(columns=_COLUMNS) if (made := self.comparison) else None
        table = None if summary is None else texts.as_table(summary.rename_axis("Output").reset_index())
        return {"own": own, "busy": self._is_busy, "note": self._note, "table": table}

    def _compare(self, old: Description, new: Description, path: str, span: str) -> None:
        try:
            with kept_notices():
                replay: Any = {name: _last(past, span) for name, past in own_pasts(old).items()}
                replay = _last(past_at(path), span) if path else replay
                if not replay:
                    raise gs.Error("name a history, a recording or a file. No input has a history or a recording.")
                self.comparison, self._note = gs.compare(old, new, replay=replay), ""
        except Exception as error:  # noqa: BLE001 - no cell is there to show it
            self._note = f"It could not be tried: {texts.reason(error)}"
        finally:
            self._is_busy = False
            self._on_ready()


def _last(past: gs.inputs.StoredInput, span: str) -> gs.inputs.StoredInput:
    """Return the end of a history or a recording. A file is replayed whole."""
    if not span or not isinstance(past, gs.History | gs.inputs.Recording):
        return past
    end = past.activity(1)[1] / 1e6 if isinstance(past, gs.History) else time.time()
    return past.copy(start=datetime.fromtimestamp(end, UTC) - timedelta(hours=float(span)))
