"""A row of the mapper, and the formula that it stands for.

A row's `kind` is ``auto`` (left to the step), ``empty``, ``field``, ``constant`` or ``expression``.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any

import geostreamz as gs

Rule = dict[str, Any]

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?")


def rules_of(formulas: Mapping[str, str], source: gs.Definition, target: gs.Definition | None) -> list[Rule]:
    """Return a row for each target field."""
    return [
        {"id": f"t{number}", "name": name, **_rule(formulas.get(name), source, target[name] if target else None)}
        for number, name in enumerate(target.fields if target else formulas)
    ]


def formula_of(rule: Rule, source: gs.Definition, field: gs.Field | None) -> str | None:
    """Return a row's formula, or None if it is left to the step. `field` is the target's, if it has a type."""
    text: str = rule["text"]
    match rule["kind"]:
        case "field":
            return text
        case "empty":
            formula = "None"
        case "constant":
            formula = _literal(text, field)
        case "expression":
            if not text.strip():
                raise gs.Error("write an expression.")
            return text.strip()
        case _:
            return None
    # The step takes a formula that is the name of a field for that field.
    return f"({formula})" if formula in source else formula


def _literal(text: str, field: gs.Field | None) -> str:
    if field is None and text in ("True", "False"):
        return text
    return text if _NUMBER.fullmatch(text) and not (field and field.type == "string") else repr(text)


def _rule(formula: str | None, source: gs.Definition, field: gs.Field | None) -> Rule:
    if formula is None:
        return {"kind": "auto", "text": ""}
    if formula in source:
        return {"kind": "field", "text": formula}
    if formula == "None":
        return {"kind": "empty", "text": ""}
    try:
        text = str(ast.literal_eval(formula))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        text = None
    if text is not None and _literal(text, field) == formula:
        return {"kind": "constant", "text": text}
    return {"kind": "expression", "text": formula}
