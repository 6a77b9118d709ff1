"""Some rows of the source, and what a mapping makes of them. No service of the user's is touched."""

from datetime import UTC, datetime
from typing import Any

import pandas as pd

import geostreamz as gs
from geostreamz.extension import AnyFlow
from geostreamz_widgets.editors.previews import preview
from geostreamz_widgets.shared import texts

_ROWS_SHOWN = 20
_EXAMPLES = {
    "boolean": True,
    "date": datetime(2025, 1, 31, 12, tzinfo=UTC),
    "geometry": "POINT Z (12 34 5)",
    "float": 12.5,
    "double": 12.5,
    "string": "7",  # which converts to most types
}


class MappingPreview:
    """The rows that a mapping is tried on: those of a flow, or one made-up row where there are none."""

    def __init__(self, definition: gs.Definition, flow: AnyFlow | None) -> None:
        self._source = gs.testing.source(definition)
        self.note = "There are no events yet, so this row is made up."
        rows = pd.DataFrame()
        try:
            rows = preview(flow) if flow else rows
        except gs.Error as error:
            self.note = f"This row is made up, since the flow gives none: {error}"
        self.made_up = rows.empty
        if self.made_up:
            harness = gs.testing.Harness(self._source)
            harness.feed({name: _example(field) for name, field in definition.fields.items()})
            rows = harness.rows()
        else:
            self.note = f"Tried on {texts.counted(len(rows), 'row')}."
        self._rows = rows
        self.before = texts.as_table(rows.head(_ROWS_SHOWN))

    def run(self, step: gs.steps.MapFields) -> tuple[dict[str, Any], list[str]]:
        """Return the tables of the step's rows and rejects, and every reason. It raises if the step does not fit."""
        harness = gs.testing.Harness(self._source.step(step, name="mapping"))
        harness.feed(self._rows)
        rejects = harness.rejects()
        tables = {
            "after": texts.as_table(harness.rows().head(_ROWS_SHOWN)),
            "rejects": texts.as_table(rejects[["reason", "record"]].head(_ROWS_SHOWN).rename(columns=str.title)),
            "rejected": len(rejects),
        }
        return tables, rejects["reason"].tolist()


def _example(field: gs.Field) -> Any:
    members = {name: _example(member) for name, member in (field.fields or {}).items()}
    value = members or _EXAMPLES.get(field.type, 12)
    return [value] if field.many else value
