"""The records that the editor tries its definition on, and the controls that choose them."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz_widgets.editors.definition.form import Form, as_list, listed
from geostreamz_widgets.shared import texts

_OPTIONS = ("encoding", "delimiter", "skip", "columns", "records", "sheet", "layer", "file")
SUFFIXES = tuple(
    suffix
    for model in vars(gs.formats).values()
    if isinstance(model, type) and issubclass(model, gs.formats.Format)
    for suffix in model.suffixes
)
_LONGEST_PASTE = 2_000_000


class EditorSample:
    """A source, opened in a format. If it cannot be, `problem` says why."""

    def __init__(self, source: Any = None, format: Any = None, *, text: str | None = None, label: str = "") -> None:
        self.source, self.text, self.label = source, text, label
        self.path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        self.format: gs.formats.Format | None = None
        self.specimen: gs.formats.Specimen | None = None
        self.places: list[Any] = []
        self.problem = ""
        self._given = format
        self._values: dict[tuple[str, ...], list[str]] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        try:
            self._open(format)
        except gs.Error as error:
            self.problem = str(error)

    def in_format(self, format: Any) -> "EditorSample":
        """Return the same source in another format."""
        return EditorSample(self.source, format, text=self.text, label=self.label)

    def values(self, rows: list[Form], *within: str) -> Iterator[tuple[str, list[str]]]:
        """Yield the id of each row of a form, members too, with some of its values."""
        for row in rows:
            path = (*within, row.get("column") or row["name"])
            if path not in self._values and self.specimen:
                self._values[path] = [texts.as_text(value) for value in self.specimen.values(*path)]
            yield row["id"], self._values.get(path, [])
            yield from self.values(row.get("members", []), *path)

    def close(self) -> None:
        """Remove the file that holds pasted text."""
        if self._folder:
            self._folder.cleanup()

    def shown(self) -> dict[str, Any]:
        """Return what static/definition_sample.js shows."""
        format = self.specimen.format if self.specimen else self.format
        given = self._given if isinstance(self._given, dict) and not self.format else self._format_options()
        options = {name: "" if given.get(name) is None else given[name] for name in _OPTIONS}
        options["columns"] = as_list(options["columns"])
        options["delimiter"] = options["delimiter"].replace("\t", "\\t")
        return {
            "path": self.path,
            "label": self.label,
            "hasFormat": bool(self.path) or self.text is not None,
            "format": {"type": given.get("type", "")} | {name: str(value) for name, value in options.items()},
            "type": format.type if format else given.get("type", ""),
            "places": [{"keys": place.keys, "records": place.records} for place in self.places],
        }

    def format_of(self, controls: dict[str, str]) -> dict[str, Any] | None:
        """Return the format that the controls stand for. Options that its type lacks are left out."""
        kind = controls.get("type") or self.shown()["type"]
        if not kind or not (any(controls.values()) or (controls and self.places)):
            return None
        known = type(gs.formats.as_format(kind)).model_fields
        options: dict[str, Any] = {name: controls[name] for name in _OPTIONS if name in known and controls.get(name)}
        if "records" in known and self.places and controls.get("records") == "" and kind == self.shown()["type"]:
            options["records"] = ""  # the whole document, which is not the same as leaving it to be found
        if "columns" in options:
            options["columns"] = listed(options["columns"]) or None
        if "delimiter" in options:
            options["delimiter"] = options["delimiter"].replace("\\t", "\t")
        # Those that have no control stay as they are.
        others = self._format_options() if self.format and self.format.type == kind else {}
        return {name: value for name, value in others.items() if name not in _OPTIONS} | {"type": kind, **options}

    def _format_options(self) -> dict[str, Any]:
        return self.format.model_dump(exclude_defaults=True) if self.format else {}

    def _open(self, format: Any) -> None:
        source = self.source
        if self.text is not None:
            if len(self.text) > _LONGEST_PASTE:
                raise gs.Error(f"the text is longer than {_LONGEST_PASTE:,} characters. Save it as a file.")
            format = format or _likely_format(self.text.strip())
            self._folder = tempfile.TemporaryDirectory(prefix="geostreamz-")
            source = Path(self._folder.name) / "pasted"
            source.write_bytes(self.text.encode(errors="replace"))
        self.format = None if format is None else gs.formats.as_format(format)
        if source is not None:
            self.specimen = gs.formats.Specimen(source, self.format)
            self.places = self.specimen.record_paths()
            if (found := self.specimen.format) and (self.format or found != type(found).model_validate({})):
                self.format = found


def _likely_format(text: str) -> str:
    first, _, rest = text.partition("\n")
    if first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{"):
        return "jsonl"
    return "json" if text.startswith(("[", "{")) else "csv"
