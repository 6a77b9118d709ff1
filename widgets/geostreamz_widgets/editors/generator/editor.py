"""Edit a generator's fields and pace beside its first rows, and change its rate while it runs."""

import threading
from collections.abc import Callable
from typing import Any

import geostreamz as gs
from geostreamz.extension import LogicalNode, cells
from geostreamz_widgets.editors.apply_target import ApplyTarget
from geostreamz_widgets.editors.draft_panel import DraftPanel
from geostreamz_widgets.editors.generator.live_rate import LiveRate
from geostreamz_widgets.editors.generator.trial import try_draft
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.panel import Snapshot

_OPTIONS = ("seed", "events", "blocksize", "rate", "pause")


class GeneratorPanel(DraftPanel):
    """An editor of a generator's fields, seed and pace. Its other options, such as `movers`, stay as they are.

    `value` is the `gs.inputs.Generator`, or None while the form has a mistake. Set it, or observe it.

    Parameters
    ----------
    source
        A generator, or the flow of a generator input, whose rate can then be changed while it runs.
        Unless set, a small example.
    on_apply
        Called with the generator by the Apply button. Unless set, Apply changes the input that is edited.

    Examples
    --------
    >>> panel = GeneratorPanel()
    >>> list(panel.value.fields)
    ['n', 'price']
    >>> panel.close()
    """

    _esm = assets.module("editors/generator/static/generator.js")
    _css = assets.styles(
        "shared/static/parts.css", "editors/static/draft.css", "editors/generator/static/generator.css"
    )
    seconds_between = 0.25
    _live: LiveRate | None = None

    def __init__(
        self,
        source: gs.inputs.Generator | gs.Flow | None = None,
        *,
        on_apply: Callable[[gs.inputs.Generator], object] | None = None,
        **traits: Any,
    ) -> None:
        apply_target = ApplyTarget(source) if isinstance(source, gs.Flow) else None
        start: object = apply_target.logical.element if apply_target else source
        if start is None:
            start = gs.inputs.Generator(fields={"n": "event_number()", "price": "random(0, 100)"}, rate=10, seed=1)
        draft = self.draft_of(start)
        self._live = LiveRate(apply_target) if apply_target else None
        super().__init__(on_apply, apply_target, **traits)
        self.replace_draft(draft)
        self.update()
        cells.adopt(self)

    def draft_of(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, gs.inputs.Generator):
            raise gs.Error(f"the generator should be a gs.inputs.Generator or the flow of one, not {value!r:.80}.")
        self._base = value
        form = gs.catalog.to_form(value)
        return {
            "fields": [{"id": name, "name": name, "text": text} for name, text in value.fields.items()],
            "options": {name: form[name] or "" for name in _OPTIONS},
        }

    def assess(self) -> tuple[gs.inputs.Generator | None, dict[str, Any]]:
        generator, shown = try_draft(self._base, self._draft)
        hints = {option.name: option.description for option in gs.catalog.options_of(type(self._base))}
        movers = self._base.movers
        return generator, shown | {
            "hints": {name: hints[name] for name in _OPTIONS},
            "movers": f"{', '.join(movers.fields)} come from {texts.counted(movers.count, 'mover')}." if movers else "",
        }

    def snapshot(self) -> Snapshot:
        return Snapshot({**super().snapshot().content, "live": self._live and self._live.shown()})

    def receive(self, message: dict[str, Any]) -> None:
        if "rate" in message and self._live:
            with self._reporting("The rate is changed."):
                self._live.change(message["rate"], message.get("move"))
            self.hurry()
        elif "run" in message and self._apply_target and not self._starting:
            self._run(self._apply_target, message["run"])
        else:
            super().receive(message)

    def _run(self, target: ApplyTarget, command: str) -> None:
        """Start the service with the generator as it is shown, or stop it."""
        if command == "start":
            self._apply()
        if command == "stop" or not (self.value is None or self._starting or self._outcome["refusal"]):
            self._starting = True
            work, given = (self._stop, ()) if command == "stop" else (self._start, ("Started.",))
            threading.Thread(target=work, args=[target.service(), *given], name="geostreamz apply", daemon=True).start()

    def _stop(self, service: gs.Service) -> None:
        with self._reporting("Stopped."):
            service.stop()
        self._starting = False

    def _unread_inputs(self) -> list[str]:
        return [self._apply_target.name] if self._apply_target else []

    def put(self, service: gs.Service, name: str) -> None:
        old = service.description[name]
        definition = self.value.infer(name=old.definition.name if old.definition else name)
        service.put(name, self.value, definition=_with_roles(definition, old))


def _with_roles(definition: gs.Definition, logical: LogicalNode) -> gs.Definition:
    """Keep each role that the input was given besides its generator's own, while its fields have the same types."""
    old = logical.definition
    if old is None or not isinstance(logical.element, gs.inputs.Generator):
        return definition
    own = logical.element.infer()
    roles: dict[str, list[Any]] = {
        "track_id": [old.track_id],
        "time": [old.time],
        "geometry": list(old.geometry_fields),
    }
    kept = {
        role: getattr(old, role)
        for role, names in roles.items()
        if getattr(old, role) != getattr(own, role)
        and all(name and name in definition and definition[name].type == old[name].type for name in names)
    }
    return definition.copy(**kept)
