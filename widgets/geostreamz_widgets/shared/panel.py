"""A widget that shows snapshots: whole pictures of a moment, of which the browser needs only the newest."""

import contextlib
import logging
import math
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import anywidget
import traitlets

from geostreamz.extension import cells
from geostreamz_widgets.shared import paths, texts, timer
from geostreamz_widgets.shared.frame_limiter import FrameLimiter

_MOST_UNACKNOWLEDGED = 10  # the browser acknowledges every fifth
_BLIND_SECONDS = 0.5
_HEARTBEAT_SECONDS = 1.0
_log = logging.getLogger("geostreamz")


class Snapshot(NamedTuple):
    """The whole of what a panel shows at one moment."""

    content: dict[str, Any]
    buffers: Sequence[bytes] = ()


class Panel(anywidget.AnyWidget):
    """A widget that sends its `snapshot` when that changes. static/snapshots.js is the other end.

    Snapshots are messages and not widget state, so a saved notebook holds none. Between them it sends a
    heartbeat, by whose absence the browser knows that what it shows is no longer live.
    """

    own_id = traitlets.Unicode().tag(sync=True)
    """Its `model_id`, which anywidget does not tell a module."""

    seconds_between = 0.09
    """The least time from one snapshot to the next."""
    begins_at_once = True
    """Whether it has a snapshot as soon as it is made. If not, it joins the timer itself when it has."""
    lists_files = False
    """Whether it answers static/file_browser.js."""

    def __init__(self, **traits: Any) -> None:
        own_id = uuid.uuid4().hex
        super().__init__(model_id=own_id, own_id=own_id, **traits)
        self._shown: Snapshot | None = None
        self._number = self._acknowledged = 0
        self._taken_at = self._sent_at = self._beat_at = -math.inf
        self._has_view = False
        self._limiter = FrameLimiter()
        self.on_msg(self._on_message)
        if self.begins_at_once:
            timer.add(self.refresh)

    def snapshot(self) -> Snapshot:
        """Return what to show now. It is called in the timer's thread."""
        raise NotImplementedError

    def receive(self, message: dict[str, Any]) -> None:
        """Act on a message from the browser."""

    def rest(self) -> None:
        """Do what cannot wait, while snapshots are skipped for the sake of a busy service."""

    def hurry(self) -> None:
        """Take the next snapshot at the next tick."""
        self._taken_at = -math.inf

    def close(self) -> None:
        """Stop refreshing, and remove the widget from the page."""
        if self.comm:  # the garbage collector calls this again, in any thread, and must then take no lock
            timer.remove(self.refresh)
            cells.release(self, self.layout)
        super().close()

    def _on_message(self, _: object, message: dict[str, Any], buffers: object) -> None:
        if "hello" in message:
            self._has_view, self._shown, self._acknowledged = True, None, self._number
            self._beat_at = time.monotonic()
            self.hurry()
        elif "acknowledge" in message:
            self._acknowledged = message["acknowledge"]
        elif "browse" in message and self.lists_files:
            self.send({"listing": paths.listing(message["browse"]), "to": message["from"]})
        else:
            self.receive(message)

    def refresh(self) -> None:
        """Send a snapshot if one is due. The timer calls this."""
        now = time.monotonic()
        if now - self._taken_at < self.seconds_between:
            return
        try:
            if self._has_view and now - max(self._sent_at, self._beat_at) >= _HEARTBEAT_SECONDS:
                self._beat_at = now
                self.send({"heartbeat": self._number})
            if not self._limiter.due() and self._taken_at > -math.inf:
                self.rest()
                return
            self._taken_at = now
            with self._limiter.drawing():
                self._offer(self.snapshot(), now)
        except Exception as error:  # noqa: BLE001 - one widget's fault must not stop the others
            _log.debug("A widget could not be refreshed.", exc_info=True)
            with contextlib.suppress(Exception):  # the fault may be in sending
                self._offer(Snapshot({"fault": texts.reason(error)}), now)

    def _offer(self, snapshot: Snapshot, now: float) -> None:
        # While a cell is busy the kernel may receive nothing from the browser, neither a new view's
        # hello nor an acknowledgement. So silence slows the snapshots down, and never stops them.
        overdue = now - self._sent_at >= _BLIND_SECONDS
        if snapshot == self._shown:
            due = overdue and not self._has_view
        else:
            due = overdue or self._number - self._acknowledged < _MOST_UNACKNOWLEDGED
        if due:
            self._shown, self._sent_at = snapshot, now
            self._number += 1
            self.send({**snapshot.content, "number": self._number}, list(snapshot.buffers))
