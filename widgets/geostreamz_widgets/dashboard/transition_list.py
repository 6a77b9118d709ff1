"""The list of transitions beside a Dashboard's map."""

from typing import Any

from geostreamz_widgets.map.data.transitions import TransitionLog
from geostreamz_widgets.shared import assets
from geostreamz_widgets.shared.panel import Panel, Snapshot

_LISTED = 20


class TransitionList(Panel):
    """The latest transitions, newest first."""

    _esm = assets.module("dashboard/static/transition_list.js")
    _css = assets.styles()
    seconds_between = 0.25

    def __init__(self, transitions: TransitionLog, **traits: Any) -> None:
        self._transitions = transitions
        super().__init__(**traits)

    def snapshot(self) -> Snapshot:
        latest = reversed(self._transitions.read()[-_LISTED:])
        return Snapshot(
            {"rows": [[transition.time, transition.kind, transition.track, transition.fence] for transition in latest]}
        )
