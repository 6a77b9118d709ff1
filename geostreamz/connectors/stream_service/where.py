"""Translates a subscriber's SQL where clause into an expression."""

import re
from collections import deque

from geostreamz.events.definition import Definition
from geostreamz.messages import Error, suggest

_LONGEST = 2_000
_TOKEN = re.compile(r"""\s*('(?:[^']|'')*'|"[^"]*"|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|\w+|<>|[<>!]=|[-+*/=<>(),])""")
_SAME = {"and", "or", "not", "in", "is", "upper", "lower", "abs", *"-+*/<>(),", "<=", ">=", "!="}
_OTHERWISE = {"=": "==", "<>": "!=", "null": "None"}
_WILDCARDS = {"%": ".*", "_": "."}


def as_expression(where: str, definition: Definition) -> str:
    """Comparisons, AND, OR, NOT, IN, IS NULL, BETWEEN and LIKE are known. Names match in any case.

    >>> as_expression("NAME like 'A%' and n between 1 and 5", Definition(fields={"name": "string", "n": "long"}))
    "matches(`name`, '(?s)A.*') and (1 <= `n` <= 5)"
    """
    tokens = deque(_TOKEN.findall(where[:_LONGEST]))
    if len(where) > _LONGEST or _TOKEN.sub("", where).strip():
        raise Error(f"it should be plain SQL, of at most {_LONGEST:,} characters.")
    names, words = {name.lower(): name for name in definition.fields}, list[str]()

    def term() -> str:
        token: str = tokens.popleft()
        if token.lower() in ("date", "timestamp") and tokens and tokens[0].startswith("'"):
            token = tokens.popleft()
        if token.startswith("'"):
            return repr(token[1:-1].replace("''", "'"))
        if token[0].isdigit() or token == "-":
            return token + (term() if token == "-" else "")
        if (name := token.strip('"')) not in definition and name.lower() not in names:
            raise Error(f"there is no field {name!r}. {suggest(name, definition.fields)}")
        return f"`{name if name in definition else names[name.lower()]}`"

    try:
        while tokens:
            word = tokens[0].lower()
            if word in ("like", "between"):
                tokens.popleft()
                negation = f"{words.pop()} " if words[-1] == "not" else ""
                subject = _last_operand(words)
                if word == "like":
                    if not tokens[0].startswith("'"):
                        raise Error(f"LIKE takes a pattern in single quotes, not {tokens[0]!r}.")
                    pattern = tokens.popleft()[1:-1].replace("''", "'")
                    pattern = "".join(_WILDCARDS.get(mark) or re.escape(mark) for mark in pattern)
                    words.append(f"{negation}matches({subject}, {'(?s)' + pattern!r})")
                else:
                    low, _, high = term(), tokens.popleft(), term()
                    words.append(f"{negation}({low} <= {subject} <= {high})")
            elif word in _SAME or word in _OTHERWISE:
                tokens.popleft()
                closes_a_list = word == ")" and "(" in words and words[: _open_bracket(words)][-1:] == ["in"]
                words.append(",)" if closes_a_list else _OTHERWISE.get(word, word))
            else:
                words.append(term())
    except IndexError:
        raise Error("it ends too soon, or lacks a part.") from None
    return " ".join(words)


def _open_bracket(words: list[str]) -> int:
    """Return the place of the bracket that is still open."""
    depth = 0
    for place in reversed(range(len(words))):
        depth += (words[place] in (")", ",)")) - (words[place] == "(")
        if depth < 0:
            return place
    raise IndexError


def _last_operand(words: list[str]) -> str:
    """Remove and return a field, or a call such as ``upper(name)``."""
    start = _open_bracket(words[:-1]) if words[-1] == ")" else len(words) - 1
    start -= bool(start) and words[start - 1] in ("upper", "lower", "abs")
    operand, words[start:] = " ".join(words[start:]), []
    return operand
