"""What the editors share: a draft that the browser edits, the value that it stands for, and Apply."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import traitlets

import geostreamz as gs
from geostreamz.extension import Pipeline
from geostreamz_widgets.editors.apply_target import ApplyTarget
from geostreamz_widgets.editors.previews import kept_notices
from geostreamz_widgets.shared import texts, timer
from geostreamz_widgets.shared.panel import Panel, Snapshot
from geostreamz_widgets.shared.starter import Starter


class DraftPanel(Panel):
    """An editor. static/draft.js is the other end.

    The browser owns the draft while a person types, and sends it whole. It takes ours only when
    `replace_draft` has begun a new generation, or another view has edited it.
    """

    value = traitlets.Any(None)
    begins_at_once = False

    def __init__(
        self, on_apply: Callable[[Any], object] | None, apply_target: ApplyTarget | None, **traits: Any
    ) -> None:
        self._on_apply, self._apply_target = on_apply, apply_target
        self._draft: dict[str, Any] = {}
        self._content: dict[str, Any] = {}
        self._generation = self._revision = 0
        self._outcome = {"note": "", "refusal": ""}
        self._publishing = self._starting = False
        self._starter = Starter()
        super().__init__(**traits)

    @property
    def python(self) -> str:
        """The code that rebuilds `value`."""
        return "" if self.value is None else gs.to_python(self.value)

    def assess(self) -> tuple[Any, dict[str, Any]]:
        """Return the value of the draft, or None, and what to show beside it."""
        raise NotImplementedError

    def draft_of(self, value: Any) -> dict[str, Any]:
        """Return the draft of a value that was assigned, or raise if it is of the wrong kind."""
        raise NotImplementedError

    def put(self, service: Any, name: str) -> None:
        """Put the value in the service."""
        raise NotImplementedError

    def replace_draft(self, draft: dict[str, Any]) -> None:
        """Make every view drop what it has for `draft`."""
        self._draft = draft
        self._generation += 1

    def update(self, author: str = "") -> None:
        """Work out the value again, and tell its observers."""
        old, code = self.value, self.python
        value = self._review(author)
        self._publishing = True
        try:
            self.value = value
            if old == value and code != self.python:  # equality takes no note of the order of fields
                self._notify_trait("value", old, value)
        finally:
            self._publishing = False

    def snapshot(self) -> Snapshot:
        can_apply = bool(self._on_apply or self._apply_target)
        return Snapshot({**self._content, **self._outcome, "canApply": can_apply, "applying": self._starting})

    def receive(self, message: dict[str, Any]) -> None:
        if "draft" in message and message["generation"] == self._generation:
            self._draft = message["draft"]
            self.update(message.get("author", ""))
        elif "apply" in message:
            self._apply()

    @traitlets.validate("value")
    def _assigned(self, proposal: Any) -> Any:
        if self._publishing:
            self._publishing = False  # an observer may assign
            return proposal["value"]
        self.replace_draft(self.draft_of(proposal["value"]))
        return self._review("")

    def _review(self, author: str) -> Any:
        with kept_notices():
            value, shown = self.assess()
        self._revision += 1
        self._outcome = {"note": "", "refusal": ""}
        self._content = shown | {
            "draft": self._draft,
            "generation": self._generation,
            "revision": self._revision,
            "author": author,
            "valid": value is not None,
            "python": "" if value is None else self._code(value),
        }
        self.hurry()
        if self._revision == 1:
            timer.add(self.refresh)
        return value

    def close(self) -> None:
        """Remove the widget from the page."""
        if self.comm:
            self._starter.close()
        super().close()

    def _unread_inputs(self) -> list[str]:
        """Return the inputs to run though no output reads them."""
        return []

    def _code(self, value: Any) -> str:
        return gs.to_python(value)

    def _apply(self) -> None:
        if self.value is None or self._starting:
            return
        with self._reporting("Applied."):
            if self._on_apply:
                self._on_apply(self.value)
            elif self._apply_target:
                service = self._apply_target.service()
                self.put(service, self._apply_target.name)
        if self._on_apply or not self._apply_target or self._outcome["refusal"]:
            return
        if isinstance(service, Pipeline):
            self._outcome = {"note": "Applied to the pipeline, until its cell is run again.", "refusal": ""}
            return
        if problem := next(iter(service.problems().items()), None):
            self._outcome = {
                "note": "",
                "refusal": "Applied, but the service cannot start until this is mended. {}: {}".format(*problem),
            }
        elif service.status in ("running", "paused", "failing"):
            self._starting = True
            # A start may wait for a slow output, and the kernel must not.
            threading.Thread(target=self._start, args=[service], name="geostreamz apply", daemon=True).start()
        else:
            self._outcome = {"note": "Applied, from the next start.", "refusal": ""}

    def _start(self, service: gs.Service, note: str = "Applied to the running service.") -> None:
        with self._reporting(note):
            self._starter.start(service, self._unread_inputs())
        self._starting = False

    @contextlib.contextmanager
    def _reporting(self, note: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - no cell is there to show it
            self._outcome = {"note": "", "refusal": f"Could not apply: {texts.reason(error)}"}
        else:
            self._outcome = {"note": note, "refusal": ""}
