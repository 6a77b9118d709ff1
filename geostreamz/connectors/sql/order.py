"""The order in which an input reads a column. A database sorts text letter by letter, so '10' would come before '9'."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from geostreamz.messages import Error

Order = Literal["value", "time", "count", "text"]
"""As the database has it, or text that is read as ISO times, as ids that count up, or letter by letter."""

_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-]\d\d:\d\d)?)?")
_COUNT = re.compile(r"[A-Za-z_-]*\d+")
_DOES_NOT_RISE = re.compile(
    r"(?i)\s*(\d{1,4}[/.:-]\d\d?([/.: -]|$)|\d+\.\d+$)"  # other dates and times, and decimals
    r"|(\w+,? |\d+[ -]?)*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ .-]+\d+[ ,-]"
    r"|[\da-f]{8}-[\da-f]{4}-[1-5][\da-f]{3}-"  # UUIDs that are not in the order of time
)


def order_of(by: str, values: Iterable[Any], known: Order | None) -> Order | None:
    """Return the order that these values of the column `by` need, if any tells. Refuse one that does not fit it."""
    for value in values:
        if known == "value":
            break
        if value in (None, "") or (known == "time" and isinstance(value, str) and _TIME.fullmatch(value)):
            continue
        found = _order_for(value)
        if not found or (known and found != known and (known, found) != ("text", "count")):
            raise Error(
                f"incremental: the column {by!r} has the value {value!r:.60}, which the database cannot put in order "
                "with the others, so rows would be missed. Poll by a column of rising numbers or of times such as "
                "2024-09-30T10:00:00+02:00, convert this one in the query, or leave 'incremental' out."
            )
        known = known or found
    return known


def _order_for(value: Any) -> Order | None:
    if not isinstance(value, str):
        return "value"
    if _TIME.fullmatch(value):
        return "time"
    return "count" if _COUNT.fullmatch(value) else None if _DOES_NOT_RISE.match(value) else "text"


def in_order(sqlalchemy: Any, dialect: str, statement: Any, by: str, order: Order | None, since: Any) -> Any:
    """Return a SELECT of the rows from `since` on. Values that fit no order are among them, to be refused."""
    column, func = sqlalchemy.column(sqlalchemy.quoted_name(by, quote=True)), sqlalchemy.func
    start = sqlalchemy.bindparam("geostreamz_since", since, sqlalchemy.types.NullType())

    def rank(text: Any) -> Any:
        if order == "time" and dialect == "sqlite":
            return func.julianday(text)
        if order == "time" and dialect == "postgresql":
            return sqlalchemy.cast(func.nullif(text, ""), sqlalchemy.TIMESTAMP(timezone=True))
        return func.char_length(text) if order == "count" else None

    ranked, later = rank(column), column >= start
    if ranked is not None:
        later = (ranked > rank(start)) | ((ranked == rank(start)) & later)
    if dialect == "sqlite" and order == "time":
        # These bounds let an index serve. No zone is 15 hours behind, and '1/2/2024' sorts before any recent year.
        near = (column >= func.date(start, "-15 hours")) | (column < "2000")
        later = near & (later | (ranked.is_(None) & (column != "")))
    elif dialect == "sqlite" and order == "text":
        later |= column < ""  # numbers
    statement = statement.where(column.is_not(None) if since is None else later)
    return statement.order_by(column) if ranked is None else statement.order_by(ranked, column)
