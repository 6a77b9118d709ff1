"""Times that a source gives in two columns: a day, and a time of day."""

from collections.abc import Mapping

import pyarrow.compute as pc

from geostreamz.events.columns import trimmed
from geostreamz.events.field import Field
from geostreamz.formats.decode.chunks import Column, convert_raw

TIME_OF_DAY = r"^[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?[AaPp][Mm])?$"
_TEXT = Field("string")


def with_times_of_day(columns: Mapping[str, Column], fields: Mapping[str, Field]) -> Mapping[str, Column]:
    """Return the columns, with the text of its `time_of_day` after the day of each field that has one.

    A day that has a time already stays as it is, and one whose time of day is empty is null.
    """
    for name, field in fields.items():
        if field.time_of_day and name in columns and field.time_of_day in columns:
            days, clocks = (trimmed(convert_raw(columns[key], _TEXT)[0]) for key in (name, field.time_of_day))
            days = pc.replace_substring_regex(days, "T00:00:00Z?$", "")  # as a spreadsheet's own dates come
            whole = pc.binary_join_element_wise(days, pc.replace_substring_regex(clocks, "^([0-9]:)", r"0\1"), " ")
            columns = {**columns, name: pc.if_else(pc.match_substring(days, ":"), days, whole)}
    return columns
