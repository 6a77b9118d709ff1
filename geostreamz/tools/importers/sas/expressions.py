"""Translates one expression of SAS's, which is nothing but calls, values, ``$names`` and ``#resources``."""

import math
import re
from collections import deque
from collections.abc import Mapping

from geostreamz.messages import Error, about, suggest
from geostreamz.tools.importers.sas.functions import FUNCTIONS, SasValue

_LONGEST = 10_000
_LONGEST_NUMBER = 400
_DEEPEST = 40
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[(),]|[^\s(),'"]+|\S""")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def translate(text: str, names: Mapping[str, SasValue]) -> SasValue:
    """`names` holds what each ``$name`` and ``#name`` stands for.

    >>> translate("i64(sum($n, 1))", {"$n": SasValue("n", "whole")})
    SasValue(text='(n + 1)', kind='whole', keys=None)
    """
    if len(text) > _LONGEST:
        raise Error(f"it is longer than {_LONGEST:,} characters.")
    if "(" not in text and not re.match(r"""[$#'"]""", text.strip()):
        return _bare(text.strip())
    tokens = deque(_TOKEN.findall(text))
    try:
        part = _part(tokens, names, 0)
    except IndexError:
        raise Error("a bracket is not closed.") from None
    if tokens:
        raise Error(f"{tokens[0]!r} follows the end of the expression.")
    return part


def _bare(word: str) -> SasValue:
    if not _NUMBER.fullmatch(word) or re.match(r"0\d", word):  # a code such as 007 keeps its zeros
        return SasValue(repr(word), "text")
    if math.isinf(float(word)) or len(word) > _LONGEST_NUMBER:
        raise Error(f"the number {word[:40]} is too large. If it is text, put it in quotes.")
    return SasValue(str(int(word)), "whole") if word.lstrip("+-").isdecimal() else SasValue(repr(float(word)), "double")


def _part(tokens: deque[str], names: Mapping[str, SasValue], depth: int) -> SasValue:
    token = tokens.popleft()
    if depth > _DEEPEST:
        raise Error(f"it is nested more than {_DEEPEST} deep.")
    if token in ("(", ")", ",", "'", '"'):
        raise Error(f"a value should stand where {token!r} does.")
    if token[0] in "'\"":
        return SasValue(repr(token[1:-1]), "text")
    if token[0] in "$#":
        if token not in names:
            what = "resource" if token[0] == "#" else "init value or earlier field"
            raise Error(f"there is no {what} {token}. {suggest(token, names)}")
        return names[token]
    if not tokens or tokens[0] != "(":
        return _bare(token)
    if token not in FUNCTIONS:
        raise Error(f"there is no function {token!r}. {suggest(token, FUNCTIONS)}")
    tokens.popleft()
    arguments: list[SasValue] = []
    while tokens[0] != ")":
        if arguments and (mark := tokens.popleft()) != ",":
            raise Error(f"a comma should stand before {mark!r}.")
        arguments.append(_part(tokens, names, depth + 1))
    tokens.popleft()
    least, most, build = FUNCTIONS[token]
    with about(token):
        if len(arguments) < least or (most is not None and len(arguments) > most):
            wanted = least if least == most else f"{least} or more" if most is None else f"{least} or {most}"
            raise Error(f"it takes {wanted} arguments, not {len(arguments)}.")
        return build(*arguments)
