"""`strptime` formats as patterns that take a whole column apart at once.

Arrow's own ``strptime`` turns 31 February into March, lacks ``%f`` and differs between platforms.
"""

import re
from functools import lru_cache

from geostreamz.messages import Error

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = (
    "(?P<month_name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_FRACTION = "(?:[.,](?P<fraction>[0-9]+))?"
_ZONE = r"(?P<zone>z|utc|gmt|(?:utc|gmt)?[+-][0-9]{2}(?::?[0-9]{2})?)"
_SHORTHANDS = {"%T": "%H:%M:%S", "%R": "%H:%M", "%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%e": "%d"}
_TWO_DIGITS = {"%m": "month", "%d": "day", "%H": "hour", "%I": "hour12", "%M": "minute", "%S": "second"}
_CODES = {
    "%Y": "(?P<year>[0-9]{4})",
    "%y": "(?P<short_year>[0-9]{2})",
    "%j": "(?P<day_of_year>[0-9]{1,3})",
    "%f": "(?P<fraction>[0-9]+)",
    "%p": "(?P<half>[ap]m)",
    "%b": _MONTH_NAME,
    "%B": _MONTH_NAME,
    "%a": _WEEKDAY,
    "%A": _WEEKDAY,
    "%z": _ZONE,
    "%Z": _ZONE,
    "%%": "%",
}

ISO_PATTERN = (
    r"(?i)^(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})"
    r"(?:(?:t|\s+)(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})"
    rf"(?::(?P<second>[0-9]{{2}}){_FRACTION})?)?\s*(?P<half>[ap]m)?\s*{_ZONE}?)?$"
)
"""ISO 8601, and other spellings that begin with the year and so have one meaning."""


@lru_cache(maxsize=1024)
def pattern_for(format: str) -> str:
    """Return an RE2 pattern with a named group for each part of the date."""
    spelt_out = re.sub("%.", lambda code: _SHORTHANDS.get(code[0], code[0]), format.strip())
    tokens = re.findall(r"%.?|\s+|.", spelt_out)
    parts = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token in _TWO_DIGITS:
            # With nothing between two numbers, only their widths tell them apart.
            packed = any(neighbour in (*_TWO_DIGITS, "%Y", "%y") for neighbour in (before, after))
            parts.append(f"(?P<{_TWO_DIGITS[token]}>[0-9]{{{'2' if packed else '1,2'}}})")
            if token == "%S" and "%f" not in tokens and not after.startswith((".", ",")):
                parts.append(_FRACTION)
        elif token in _CODES:
            parts.append(_CODES[token])
        elif token.startswith("%"):
            raise Error(f"{token!r} is not a date code. Choose from: {' '.join([*_TWO_DIGITS, *_CODES])}.")
        elif token.isspace():
            parts.append(r"[\s\x{a0}\x{202f}]" + ("*" if after in ("%p", "%z", "%Z") else "+"))
        else:
            parts.append(token if token.isalnum() else rf"\x{{{ord(token):x}}}")
    pattern = "".join(parts)
    groups = re.findall(r"<(\w+)>", pattern)
    if len(set(groups)) < len(groups):
        raise Error(f"the date format {format!r} has a code twice. %m is the month and %M the minute.")
    if not {"year", "short_year"} & set(groups):
        raise Error(f"the date format {format!r} has no year. Write it in codes, such as '%d/%m/%Y %H:%M'.")
    if "hour12" in groups and "half" not in groups:
        raise Error(f"the date format {format!r} has %I without %p. Use %H for a 24-hour clock.")
    return f"(?i)^{pattern}$"
