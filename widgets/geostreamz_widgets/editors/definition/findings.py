"""What a trial on the sample shows, put beside the rows of the form."""

import re
from collections import Counter
from typing import Any

import geostreamz as gs
from geostreamz_widgets.editors.definition.form import Form, by_path
from geostreamz_widgets.shared import texts

_MOST_REJECTS = 50
_CODE_ADVICE = re.compile(r" Give the field (?:a 'format'|'decimal' and 'thousands'), as in fields=(.*)", re.DOTALL)
_DATE_FORMAT = re.compile(r"'(%[^']+)'")


def findings(trial: gs.formats.Trial, form: Form) -> dict[str, Any]:
    """Return the problems and the warnings by row, and the rows that pass and that do not."""
    rows = by_path(form["fields"])
    problems = {rows[name]["id"]: _problem(text, rows[name]) for name, text in trial.problems.items()}
    if trial.crs_problem:
        place = "crs" if form["geometry"] == "xy" else form["geometry"]
        problems.setdefault(place, {"control": "crs", "text": trial.crs_problem})
    warnings = {rows[name]["id"]: "No record of the sample has this field, so it is null." for name in trial.absent}
    counts: Counter[str] = Counter()
    firsts: dict[str, str] = {}
    for refused in trial.refused:
        name, _, reason = refused.reason.partition(": ")
        counts[name] += 1
        firsts.setdefault(name, reason)
    by_column = {row.get("column") or name: row for name, row in rows.items()}
    for name in counts.keys() & by_column.keys():
        warnings[by_column[name]["id"]] = f"Rejects {counts[name]:,} of the sample: {texts.as_text(firsts[name])}"
    rejects = [
        [str(reject.position), reject.reason, texts.as_text(reject.record)] for reject in trial.refused[:_MOST_REJECTS]
    ]
    return {
        "problems": problems,
        "warnings": warnings,
        "unread": [name for name in trial.unread if name][:200],
        "rows": texts.as_table(trial.rows),
        "passed": trial.passed,
        "rejects": {"columns": ["Record", "Reason", "As it came"], "numeric": [True, False, False], "rows": rejects},
        "rejected": len(trial.refused),
    }


def _problem(text: str, row: Form) -> dict[str, Any]:
    """Put the engine's advice on what to write in Python as advice on what to choose."""
    if text.startswith(("there is no column", "no record has")):
        return {"control": "column" if row.get("column") else "name", "text": text}
    control = "format" if row["type"] == "date" else "marks"
    if not (advice := _CODE_ADVICE.search(text)):
        return {"control": control, "text": text}
    formats = list(dict.fromkeys(_DATE_FORMAT.findall(advice[1]))) if control == "format" else []
    ending = "Choose its format." if control == "format" else "Choose how its numbers are written."
    return {"control": control, "text": f"{text[: advice.start()]} {ending}", "formats": formats}
