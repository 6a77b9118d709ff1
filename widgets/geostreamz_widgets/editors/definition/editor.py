"""Make or change a definition, beside the records that it has to read."""

import contextlib
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import pandas as pd
import streamz

import geostreamz as gs
from geostreamz.extension import AnyFlow, AnyService, as_flow, as_pandas, cells
from geostreamz_widgets.editors.apply_target import ApplyTarget
from geostreamz_widgets.editors.definition.findings import findings
from geostreamz_widgets.editors.definition.form import definition_of, form_of
from geostreamz_widgets.editors.definition.sample import SUFFIXES, EditorSample
from geostreamz_widgets.editors.draft_panel import DraftPanel
from geostreamz_widgets.editors.previews import preview
from geostreamz_widgets.shared import assets, paths, texts

_ROWS_SHOWN = 50


class DefinitionEditor(DraftPanel):
    """An editor of a definition, which shows the rows that it gives and the records that it would reject.

    `value` is the `gs.Definition`, or None while the form does not make one. Set it, or observe it.

    Parameters
    ----------
    source
        A path, a DataFrame, a list of dicts, a definition, a live input to listen to for up to ten
        seconds, the flow of an input or a step, or a streamz stream.
    definition
        The definition to begin with. The source's own, or an inferred one, unless set.
    format
        The file's format, where its suffix does not tell it.
    on_apply
        Called with the definition by the Apply button. Unless set, Apply changes the input whose flow is `source`.

    Examples
    --------
    >>> editor = DefinitionEditor(gs.sample.AIS)
    >>> editor.value.track_id
    'MMSI'
    >>> editor.close()
    """

    _esm = assets.module("editors/definition/static/definition_editor.js")
    _css = assets.styles(
        "shared/static/parts.css", "editors/static/draft.css", "editors/definition/static/definition_editor.css"
    )
    lists_files = True
    _sample = EditorSample()

    def __init__(
        self,
        source: Any = None,
        *,
        definition: gs.Definition | None = None,
        format: Any = None,
        on_apply: Callable[[gs.Definition], object] | None = None,
        **traits: Any,
    ) -> None:
        source = _of_stream(source) if isinstance(source, streamz.Stream) else as_pandas(source)
        if isinstance(source, gs.inputs.LiveInput):
            source = source.sample()
        if not isinstance(source, str | os.PathLike | pd.DataFrame | list | tuple | gs.Definition | AnyFlow | None):
            kinds = "a path, a DataFrame, a list of dicts, a definition, a live input, a flow or a stream"
            raise gs.Error(f"source should be {kinds}, not {source!r:.80}.")
        self.draft_of(definition)
        format = None if format is None else gs.formats.as_format(format)
        self._flow = source if isinstance(source, AnyFlow) else None
        self._files: list[str] = paths.suggestions("", SUFFIXES)
        self._max_ahead = timedelta(minutes=10)
        self._uninferred = ""
        apply_target = None
        if isinstance(source, AnyFlow):
            apply_target = ApplyTarget(source)
            definition = definition or source.definition
            if apply_target.logical.kind != "input" or source.definition != apply_target.logical.definition:
                apply_target = None
        elif isinstance(source, gs.Definition):
            source, definition = None, definition or source
        super().__init__(on_apply, apply_target, **traits)
        self.replace_draft(form_of(definition))
        sample = (
            self._sample_of_flow(self._flow, format)
            if self._flow
            else EditorSample(source, format, label=_label(source))
        )
        self._use(sample, infer=definition is None)
        cells.adopt(self)

    @property
    def format(self) -> gs.formats.Format | None:
        """The format of the sample, with the options that were chosen or found. None if the suffix tells all."""
        return self._sample.format

    @property
    def python(self) -> str:
        """The code that rebuilds `value`, and `format` if there is one."""
        return "" if self.value is None else self._code(self.value)

    def close(self) -> None:
        """Remove the widget from the page."""
        self._sample.close()
        super().close()

    def draft_of(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, gs.Definition | None):
            raise gs.Error(f"the definition should be a gs.Definition or None, not {value!r:.80}.")
        return form_of(value)

    def assess(self) -> tuple[gs.Definition | None, dict[str, Any]]:
        definition, problems = definition_of(self._draft)
        specimen, trouble = self._sample.specimen, self._sample.problem or self._uninferred
        shown: dict[str, Any] = {"problems": problems, "warnings": {}, "values": {}, "unread": []}
        if specimen and not self._sample.problem:
            try:
                shown["values"] = dict(self._sample.values(self._draft["fields"]))
                if definition:
                    trial = specimen.trial(definition, rows=_ROWS_SHOWN, max_ahead=self._max_ahead)
                    shown |= findings(trial, self._draft)
            except gs.Error as error:
                trouble = str(error)
        sample = self._sample.shown() | {"problem": trouble, "open": bool(specimen), "reloads": bool(self._flow)}
        return definition, shown | {"sample": sample, "files": self._files}

    def receive(self, message: dict[str, Any]) -> None:
        untouched = self._draft["owner"].startswith("input:") or not self._draft["fields"]
        match message:
            case {"typing": str(typed)}:
                self._files = paths.suggestions(typed, SUFFIXES)
                self._content = self._content | {"files": self._files}
            case {"path": str(path)}:
                self._use(EditorSample(path.strip() or None), infer=untouched)
            case {"text": str(text)}:
                self._use(EditorSample(text=text, label="Pasted text"), infer=untouched)
            case {"format": dict(controls)}:
                self._use(self._sample.in_format(self._sample.format_of(controls)), infer=untouched)
            case {"reload": True} if self._flow:
                self._use(self._sample_of_flow(self._flow, None), infer=not self._draft["fields"])
            case {"infer": True}:
                self._use(self._sample, infer=True)
            case _:
                super().receive(message)

    def reads(self, file: gs.inputs.File) -> bool:
        """Tell whether the sample is this input's own file, so that `format` is about that file."""
        return self._sample.path == os.fspath(file.path)

    def put(self, service: AnyService, name: str) -> None:
        element = service.description[name].element
        if isinstance(element, gs.inputs.File) and self.reads(element):
            if self._sample.problem:
                raise gs.Error(self._sample.problem)
            element = element.copy(format=self.format)
        service.put(name, element, definition=self.value)

    def _code(self, value: Any) -> str:
        return "\n".join([gs.to_python(value), *(gs.to_python(self.format).splitlines()[2:] if self.format else [])])

    def _use(self, sample: EditorSample, *, infer: bool) -> None:
        if sample is not self._sample:
            self._sample.close()
        self._sample, self._uninferred = sample, ""
        if infer and self._sample.specimen:
            try:
                self.replace_draft(
                    form_of(self._sample.specimen.infer(self._apply_target.name if self._apply_target else None))
                )
            except gs.Error as error:
                self._uninferred = str(error)
        self.update()

    def _sample_of_flow(self, flow: AnyFlow, format: Any) -> EditorSample:
        if self._apply_target is None:
            try:
                return EditorSample(preview(flow), label=f"Rows of {flow.name}")
            except gs.Error as error:
                return EditorSample(label=str(error))
        name = self._apply_target.name
        element = flow.service.newest.description.get(name, self._apply_target.logical).element
        self._max_ahead = getattr(element, "max_ahead", self._max_ahead)
        if isinstance(element, gs.inputs.File):
            return EditorSample(element.path, format or element.format)
        if isinstance(element, gs.inputs.Frame):
            return EditorSample(element.frame.frame, label=_label(element.frame.frame))
        with contextlib.suppress(gs.Error):  # it has not run
            if records := flow.service.received(name):
                return EditorSample(records, label=f"The newest {texts.counted(len(records), 'record')} of {name}")
        return EditorSample(label=f"{name} has received nothing yet")


def _of_stream(stream: Any) -> Any:
    """Return the flow of a stream that has a definition. Of another, return the means to get its records."""
    with contextlib.suppress(gs.Error):
        return as_flow(stream)
    if stream.loop and not stream.asynchronous:  # it may emit while this cell waits
        return gs.inputs.Streamz(stream).sample() or _last_records(stream)
    return _last_records(stream)


def _last_records(stream: Any) -> Any:
    last = as_pandas(stream.current_value)
    return [last] if isinstance(last, Mapping) else last


def _label(source: Any) -> str:
    if isinstance(source, pd.DataFrame):
        return f"A DataFrame of {texts.counted(len(source), 'row')}"
    return f"A list of {texts.counted(len(source), 'record')}" if isinstance(source, list | tuple) else ""
