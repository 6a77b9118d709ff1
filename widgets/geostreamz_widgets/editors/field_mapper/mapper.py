"""Map the fields of one definition to those of another, beside rows before and after."""

from collections.abc import Callable, Mapping
from typing import Any

import geostreamz as gs
from geostreamz.extension import AnyFlow, AnyService, Pipeline, as_flow, cells
from geostreamz_widgets.editors.apply_target import ApplyTarget
from geostreamz_widgets.editors.draft_panel import DraftPanel
from geostreamz_widgets.editors.field_mapper.preview import MappingPreview
from geostreamz_widgets.editors.field_mapper.rules import formula_of, rules_of
from geostreamz_widgets.editors.field_mapper.suggestions import likely_sources
from geostreamz_widgets.shared import assets, texts

_PRIVATE_SERVICE = "geostreamz.widgets.mapper"


class FieldMapper(DraftPanel):
    """An editor of a `map_fields` step: each target field takes a source field, a constant or an expression.

    `value` is the `gs.steps.MapFields`, or None while it does not fit the source. Set it, or observe it.

    Parameters
    ----------
    source
        A flow, a streamz stream or a definition. The flow of a `map_fields` step, with no `target` or
        `fields`, edits that step.
    target
        The definition to map to. Unless set, you add target fields by name.
    fields
        The formulas to begin with, by target field.
    on_apply
        Called with the step by the Apply button. Unless set, Apply changes the step that is edited.

    Examples
    --------
    >>> mapper = FieldMapper(gs.Definition(fields={"SOG": "double"}), fields={"kmh": "SOG * 1.852"})
    >>> mapper.value
    MapFields(fields={'kmh': 'SOG * 1.852'})
    >>> mapper.close()
    """

    _esm = assets.module("editors/field_mapper/static/mapper.js")
    _css = assets.styles(
        "shared/static/parts.css", "editors/static/draft.css", "editors/field_mapper/static/mapper.css"
    )

    def __init__(
        self,
        source: Any,
        target: gs.Definition | None = None,
        *,
        fields: Mapping[str, str | float] | None = None,
        on_apply: Callable[[gs.steps.MapFields], object] | None = None,
        **traits: Any,
    ) -> None:
        if not isinstance(source := as_flow(source), AnyFlow | gs.Definition):
            raise gs.Error(f"source should be a flow, a stream or a definition, not {source!r:.80}.")
        if not isinstance(target, gs.Definition | None):
            raise gs.Error(f"target should be a definition, such as flow.definition, not {target!r:.80}.")
        step, apply_target = gs.steps.MapFields().copy(fields=fields or {}, to=target), None
        if isinstance(source, AnyFlow) and target is None and fields is None:
            found = ApplyTarget(source)
            if isinstance(found.logical.element, gs.steps.MapFields):
                step, apply_target, source = found.logical.element, found, _read_by(found)
        self._flow = source if isinstance(source, AnyFlow) else None
        definition = source.definition if isinstance(source, AnyFlow) else source
        if definition is None:
            raise gs.Error(f"{source.name} has no definition yet. Give its input one, with gw.DefinitionEditor.")
        self._source, self._source_name = definition, source.name
        draft = self.draft_of(step)
        super().__init__(on_apply, apply_target, **traits)
        self._preview: MappingPreview | None = None
        self.replace_draft(draft)
        self.update()
        cells.adopt(self)

    def draft_of(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, gs.steps.MapFields):
            raise gs.Error(f"the value should be a gs.steps.MapFields, not {value!r:.80}.")
        if value.to:
            for name in value.fields:
                value.to[name]  # raises, with the nearest name
        self._target = value.to
        self._likely = likely_sources(self._source, value.to) if value.to else {}
        return {"rules": rules_of(value.fields, self._source, value.to)}

    def assess(self) -> tuple[gs.steps.MapFields | None, dict[str, Any]]:
        preview = self._preview = self._preview or MappingPreview(self._source, self._flow)
        rules = self._draft["rules"]
        formulas, problems = self._formulas(rules)
        origins = self._step(formulas).origins(self._source)
        implied = self._step({}).origins(self._source)
        source_roles, target_roles = texts.roles(self._source), texts.roles(self._target) if self._target else {}
        rows = {}
        for rule in rules:
            name = rule["name"]
            origin = origins.get(name) if rule["id"] not in problems else None
            field = self._target[name] if self._target else origin and origin.field
            unmapped = rule["kind"] == "auto" and not (origin and origin.field)
            rows[rule["id"]] = {
                "type": field.label if field else "",
                "role": target_roles.get(name, ""),
                "reads": origin.reads if origin else (),
                "implied": implied[name].reads if name in implied else (),
                "problem": problems.get(rule["id"]) or (origin.problem if origin else ""),
                "loss": origin.loss if origin else "",
                "unmapped": unmapped,
                "suggestion": self._likely.get(name) if unmapped else None,
                "rejects": "",
            }
        step, tried = self._try(formulas, {rule["name"]: rows[rule["id"]] for rule in rules}, rows, preview)
        first = dict(zip(preview.before["columns"], next(iter(preview.before["rows"]), ()), strict=False))
        sources = [
            {"name": name, "type": field.label, "role": source_roles.get(name, "")}
            | {"example": "" if preview.made_up else first.get(name, "")}
            for name, field in self._source.fields.items()
        ]
        return step, tried | {
            "sourceName": self._source_name,
            "targetName": self._target.name if self._target else None,
            "sources": sources,
            "rows": rows,
            "before": preview.before,
            "sampleNote": preview.note,
            "reloads": bool(self._flow),
        }

    def receive(self, message: dict[str, Any]) -> None:
        if "reload" in message:
            self._preview = None
            self.update()
        else:
            super().receive(message)

    def put(self, service: AnyService, name: str) -> None:
        service.put(name, self.value)

    def _step(self, formulas: Mapping[str, str]) -> gs.steps.MapFields:
        options: dict[str, Any] = {"to": self._target} if self._target else {}
        return gs.steps.MapFields(fields=formulas, **options)

    def _formulas(self, rules: list[dict[str, Any]]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the formulas by name, and by row's id why it has none."""
        formulas, problems, seen = {}, {}, set()
        for rule in rules:
            name = rule["name"]
            try:
                if not self._target and (not name.strip() or name in seen):
                    raise gs.Error(f"another field is called {name!r}." if name.strip() else "a field needs a name.")
                seen.add(name)
                formula = formula_of(rule, self._source, self._target[name] if self._target else None)
                if formula is not None:
                    formulas[name] = formula
                elif not self._target:
                    raise gs.Error("choose what this field takes.")
            except gs.Error as error:
                problems[rule["id"]] = str(error)
        return formulas, problems

    def _try(
        self, formulas: dict[str, str], by_name: dict[str, Any], rows: dict[str, Any], preview: MappingPreview
    ) -> tuple[gs.steps.MapFields | None, dict[str, Any]]:
        if not rows or any(row["problem"] for row in rows.values()):
            return None, {}
        step = self._step(formulas)
        try:
            tables, reasons = preview.run(step)
        except gs.Error as error:
            text = str(error).removeprefix("mapping: ")
            name, _, reason = text.partition(": ")
            if name not in by_name:
                return None, {"problem": text}
            by_name[name]["problem"] = reason
            return None, {}
        for name, row in by_name.items():
            own = [reason.removeprefix(f"{name}: ") for reason in reasons if reason.startswith(f"{name}: ")]
            if own and not (preview.made_up and row["reads"]):
                row["rejects"] = f"Rejects {len(own):,} of the sample: {texts.as_text(own[0])}"
        return step, tables


def _read_by(apply_target: ApplyTarget) -> AnyFlow:
    """Return the flow that a step reads."""
    service = apply_target.flow.service
    if isinstance(service, Pipeline):
        return service[str(next(apply_target.logical.links))]
    if apply_target.name not in service.description:  # no output reads it yet
        service = gs.Service(_PRIVATE_SERVICE)
        service.description = apply_target.flow.description
    first, *others = (service[str(link)] for link in service.description[apply_target.name].links)
    return first.merge(*others) if others else first
