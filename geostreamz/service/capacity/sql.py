"""Say as much of a condition as can be said in a source's SQL."""

import ast
import re

from geostreamz.events.definition import Definition
from geostreamz.expressions.syntax import ExpressionText

_SIGNS: dict[type[ast.cmpop], str] = {
    ast.Eq: "=",
    ast.NotEq: "<>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "IN",
    ast.NotIn: "NOT IN",
    ast.Is: "IS",
    ast.IsNot: "IS NOT",
}
_PLAIN_TYPES = ("string", "short", "integer", "long", "float", "double")


def as_sql(condition: str, definition: Definition) -> str | None:
    """Return a clause that keeps every row that the condition keeps, and perhaps more.

    >>> ships = Definition(fields={"SOG": "double", "name": "string"})
    >>> as_sql("SOG > 5 and len(name) > 3", ships)
    'SOG > 5'
    """
    source = ExpressionText(condition)

    def clause(node: ast.expr) -> str | None:
        match node:
            case ast.BoolOp(op, values):
                parts = list(map(clause, values))
                said = [f"({part})" if " OR " in part else part for part in parts if part]
                if isinstance(op, ast.And):
                    return " AND ".join(said) or None
                return " OR ".join(said) if all(parts) else None
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return " AND ".join(filter(None, (comparison(*pair) for pair in pairs))) or None
        return None

    def comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> str | None:
        turned = not isinstance(left, ast.Name)
        name, other = (right, left) if turned else (left, right)
        field = definition.fields.get(source.name(name.id)) if isinstance(name, ast.Name) else None
        if field is None or not isinstance(name, ast.Name) or field.label not in _PLAIN_TYPES or field.nulls:
            return None
        column, sign = field.column or source.name(name.id), _SIGNS[type(op)]
        if not re.fullmatch(r"[A-Za-z_]\w*", column) or (turned and sign[0] not in "=<>"):
            return None
        # A database may ignore case, so only a test of equality is sure to lose no text.
        if field.label == "string" and sign not in ("=", "IN", "IS", "IS NOT"):
            return None
        value = _literal(other, sign, field.label == "string")
        return value and (f"{value} {sign} {column}" if turned else f"{column} {sign} {value}")

    return clause(source.tree)


def _literal(node: ast.expr, sign: str, text: bool) -> str | None:
    try:
        value = ast.literal_eval(node)
    except ValueError:
        return None
    if sign.startswith("IS"):
        return "NULL" if value is None else None
    listed = sign.endswith("IN")
    if listed != isinstance(value, list | tuple | set):
        return None
    values = list(value) if listed else [value]
    if not values or not all(isinstance(item, str if text else int | float) for item in values):
        return None
    texts = ["'" + item.replace("'", "''") + "'" if text else repr(item) for item in values]
    return f"({', '.join(texts)})" if listed else texts[0]
