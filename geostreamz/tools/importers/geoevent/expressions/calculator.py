"""Translates the Field Calculator's expressions, with Java's precedence and arithmetic."""

import ast
import re

from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.expressions.operands import Kind, Operand, Operands

_TOKEN = re.compile(
    r"""\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"""
    r"""|[$\w]+(?:\.\w+|\[\d+\])*|&&|\|\||[<>=!]=|\S)""",
    re.DOTALL,
)
_LEVELS = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="), ("+", "-"), ("*", "/", "%"), ("^",))
_BINDING = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs}
_DEEPEST = 50
_LONGEST = 10_000
_ONE = "acos asin atan cbrt cos cosh exp expm1 log log10 log1p sin sinh sqrt tan tanh ulp"
# Each has a letter for each argument (a number, a string, a whole number, anything), a translation, and its kind.
_FUNCTIONS: dict[str, tuple[str, str, Kind | None]] = {
    **{name: ("n", f"{name}({{}})", "double") for name in _ONE.split()},
    **{name: ("nn", f"{name}({{}}, {{}})", "double") for name in ("atan2", "hypot")},
    "abs": ("n", "abs({})", None),
    "max": ("nn", "max({}, {})", None),
    "min": ("nn", "min({}, {})", None),
    "E": ("", "e()", "double"),
    "PI": ("", "pi()", "double"),
    "ceil": ("n", "float(ceil({}))", "double"),
    "floor": ("n", "float(floor({}))", "double"),
    "rint": ("n", "float(round({}))", "double"),
    "round": ("n", "floor(({}) + 0.5)", "whole"),
    "signum": ("n", "float(sign({}))", "double"),
    "pow": ("nn", "pow(float({}), {})", "double"),
    "copySign": ("nn", "copysign({}, {})", "double"),
    "getExponent": ("n", "exponent({})", "whole"),
    "IEEEremainder": ("nn", "remainder({}, {})", "double"),
    "nextAfter": ("nn", "nextafter({}, {})", "double"),
    "nextUp": ("n", "nextafter({}, 1e308)", "double"),
    "scalb": ("nw", "ldexp({}, {})", "double"),
    "toDegrees": ("n", "degrees({})", "double"),
    "toRadians": ("n", "radians({})", "double"),
    "length": ("s", "len({})", "whole"),
    "isEmpty": ("s", "(({}) == '')", "boolean"),
    "isNull": ("a", "(({}) is None)", "boolean"),
    "toLowerCase": ("s", "lower({})", "string"),
    "toUpperCase": ("s", "upper({})", "string"),
    "trim": ("s", "strip({})", "string"),
    "valueOf": ("a", "str({})", "string"),
    "equals": ("ss", "({} == {})", "boolean"),
    "equalsIgnoreCase": ("ss", "(lower({}) == lower({}))", "boolean"),
    "compareTo": ("ss", "compare({}, {})", "whole"),
    "compareToIgnoreCase": ("ss", "compare(lower({}), lower({}))", "whole"),
    "startsWith": ("ss", "startswith({}, {})", "boolean"),
    "endsWith": ("ss", "endswith({}, {})", "boolean"),
    "concat": ("ss", "({} + {})", "string"),
    "matches": ("ss", "matches({}, {})", "boolean"),
    "contains": ("ss", "({1} in {0})", "boolean"),
    "indexOf": ("ssw", "find({}, {}, {})", "whole"),
    "lastIndexOf": ("ssw", "rfind({0}, {1}, 0, {2} + len({1}))", "whole"),
    "substring": ("sww", "substring({}, {}, {})", "string"),
    "replace": ("sss", "replace({}, {}, {})", "string"),
    "replaceAll": ("sss", "replace_all({}, {}, {})", "string"),
    "replaceFirst": ("sss", "replace_first({}, {}, {})", "string"),
    "receivedTime": ("", "received_time()", "date"),
    "currentTime": ("", "received_time()", "date"),
}
_DIFFERENCES = {
    "currentTime": "currentTime() is the time at which the event was received.",
    **dict.fromkeys(("compareTo", "compareToIgnoreCase"), "A comparison of texts gives only -1, 0 or 1."),
}


def translate(text: str, operands: Operands, notes: list[str]) -> Operand:
    """Return an expression as ours, and add to `notes` where its results differ."""
    if len(text) > _LONGEST:
        raise Error(f"its expression has more than {_LONGEST:,} characters.")
    parser = _CalculatorParser(text, operands, notes)
    part = parser.expression(0, 0)
    parser.expect("")
    return part


def split_list(text: str) -> list[str]:
    """Split at the commas that are in no brackets or quotes.

    >>> split_list("a, , concat(b, ','),c")
    ['a', '', "concat(b, ',')", 'c']
    """
    items, depth = [""], 0
    for token in _TOKEN.finditer(text):
        depth += (token[1] == "(") - (token[1] == ")")
        if token[1] == "," and not depth:
            items.append("")
        else:
            items[-1] += token[0]
    return [item.strip() for item in items]


class _CalculatorParser:
    """A parser of one of the Field Calculator's expressions."""

    def __init__(self, text: str, operands: Operands, notes: list[str]) -> None:
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(text.strip()))]
        self._operands, self._notes = operands, notes

    def expect(self, token: str) -> None:
        if (found := self._next()) != token:
            wanted, has = (repr(part) if part else "the end" for part in (token, found))
            raise Error(f"its expression has {has} where {wanted} should be.")

    def expression(self, least: int, depth: int) -> Operand:
        left, last = self._term(depth), None
        while (level := _BINDING.get(self._tokens[-1], -1)) >= least:
            sign = self._next()
            if sign == last == "+":  # a long sum needs no brackets, which would nest too deep
                left = left._replace(compound=False)
            left, last = self._joined(left, sign, self.expression(level + 1, depth + 1)), sign
        return left

    def _next(self) -> str:
        return self._tokens.pop() if len(self._tokens) > 1 else ""

    def _term(self, depth: int) -> Operand:
        if depth > _DEEPEST:
            raise Error(f"its expression is nested more than {_DEEPEST} deep.")
        token = self._next()
        if token == "(":
            part = self.expression(0, depth + 1)
            self.expect(")")
            return part
        if token == "!":
            return Operand(f"not {self._term(depth + 1).tight}", "boolean", compound=True)
        if token in ("-", "+"):
            part = self._term(depth + 1).as_number()
            return Operand(token + part.tight, part.kind, compound=True)
        if len(token) > 1 and token[0] in "'\"":
            return Operand(repr(re.sub(r"\\(['\"])", r"\1", token[1:-1])), "string")
        if re.fullmatch(r"[0-9]{1,19}", token):
            return Operand(str(int(token)), "whole")
        if re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", token):
            return Operand(repr(float(token)), "double")
        if not re.match(r"[$\w]", token):
            raise Error(f"its expression has {repr(token) if token else 'the end'} where a value should be.")
        if self._tokens[-1] == "(":
            return self._call(token, self._arguments(depth))
        return Operand(token.title(), "boolean") if token in ("true", "false") else self._operands[token]

    def _arguments(self, depth: int) -> list[Operand]:
        self.expect("(")
        parts: list[Operand] = []
        while self._tokens[-1] != ")":
            if parts:
                self.expect("," if self._tokens[-1] else ")")
            parts.append(self.expression(0, depth + 1))
        self.expect(")")
        return parts

    def _call(self, name: str, parts: list[Operand]) -> Operand:
        if name not in _FUNCTIONS:
            raise Error(f"its expression calls {name}(), which has no equivalent here.")
        takes, template, kind = _FUNCTIONS[name]
        if len(parts) != len(takes):
            raise Error(f"its expression gives {name}() {len(parts)} arguments, and it takes {len(takes)}.")
        if name in _DIFFERENCES:
            self._notes.append(_DIFFERENCES[name])
        if name in ("replaceAll", "replaceFirst") and re.fullmatch(r"'[^']*'|\"[^\"]*\"", parts[2].text):
            parts[2] = Operand(repr(_replacement(ast.literal_eval(parts[2].text))), "string")
        if name == "valueOf":
            return self._as_text(parts[0])
        parts = [self._argument(part, letter) for letter, part in zip(takes, parts, strict=True)]
        return Operand(template.format(*(part.text for part in parts)), kind or _widest(parts))

    def _argument(self, part: Operand, letter: str) -> Operand:
        if letter == "s":
            return self._as_text(part)
        return part.as_number() if letter == "n" else part.cast("whole") if letter == "w" else part

    def _as_text(self, part: Operand) -> Operand:
        if part.kind in ("double", "date"):
            self._notes.append("As text, a whole double has no '.0', and a date is in ISO 8601.")
        return part.cast("string")

    def _joined(self, left: Operand, sign: str, right: Operand) -> Operand:
        kinds, level = {left.kind, right.kind}, _LEVELS[_BINDING[sign]]
        if sign in ("&&", "||"):
            return Operand(f"{left.tight} {'and' if sign == '&&' else 'or'} {right.tight}", "boolean", compound=True)
        if "==" in level or "<" in level:
            if len(kinds) > 1 and kinds & {"whole", "double"}:
                left, right = left.as_number(), right.as_number()
            return Operand(f"{left.tight} {sign} {right.tight}", "boolean", compound=True)
        if sign == "+" and "string" in kinds:
            return Operand(f"{self._as_text(left).tight} + {self._as_text(right).tight}", "string", compound=True)
        left, right = left.as_number(), right.as_number()
        kind = _widest([left, right])
        if sign == "^":
            return Operand(f"pow({left.cast('double').text}, {right.text})", "double")
        if sign == "%":  # Java's remainder has the sign of the dividend
            left = left.cast(left.kind)
            return Operand(f"sign({left.text}) * (abs({left.text}) % abs({right.text}))", kind, compound=True)
        if sign == "/" and kind == "unknown":
            raise Error("it divides whole numbers in another way than doubles, and the fields' types are unknown.")
        part = Operand(f"{left.tight} {sign} {right.tight}", kind, compound=True)
        return Operand(f"int({part.text})", kind) if sign == "/" and kind == "whole" else part


def _widest(parts: list[Operand]) -> Kind:
    kinds = {part.kind for part in parts}
    return "double" if "double" in kinds else "whole" if kinds == {"whole"} else "unknown"


def _replacement(java: str) -> str:
    r"""Return a replacement in RE2's spelling, which has ``\1`` for ``$1``."""
    return re.sub(r"\$(\d)|\\(.)", lambda found: f"\\{found[1]}" if found[1] else found[2].replace("\\", "\\\\"), java)
