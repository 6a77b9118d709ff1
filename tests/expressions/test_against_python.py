"""Random expressions, held against a row-by-row reference in plain Python."""

import math
import operator
import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from geostreamz import Batch, Definition, Error
from geostreamz.expressions import compile_expression

VALUES = {
    "long": [0, 1, -1, 2, 3, -7, 25, 300, 2**31, 3037000500, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)],
    "double": [0.0, -0.0, 1.0, -1.0, 0.1, 0.5, 2.5, -7.5, 360.0, 1e-300, 2.0**63, 1e308],
    "string": ["", "a", "b", "ab", "aab", " Ab ", "é", "É船", "a&`b"],
    "boolean": [True, False],
}
FIELDS = {kind: [f"{kind}_1", f"{kind}_2"] for kind in VALUES}
DEFINITION = Definition(
    fields={name: kind for kind, names in FIELDS.items() for name in names}
    | {f"{kind}s": {"type": kind, "many": True} for kind in VALUES}
)
ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
REJECTED = "<rejected>"


def strict(template, function, *kinds):
    """A form that is null if any argument is."""

    def reference(*arguments):
        values = [argument() for argument in arguments]
        return None if None in values else function(*values)

    return template, reference, kinds


def both(first, second):
    left = first()
    if left is False or (right := second()) is False:
        return False
    return None if None in (left, right) else True


def negated(value):
    return None if value is None else not value


def either(first, second):
    return negated(both(lambda: negated(first()), lambda: negated(second())))


def between(low, middle, high):
    less = strict("", operator.lt)[1]
    return both(lambda: less(low, middle), lambda: less(middle, high))


def member(value, items):
    value, items = value(), items()
    if value is None or items is None:
        return None
    return value in items or (None if None in items else False)


def item(items, index):
    return items[index] if -len(items) <= index < len(items) else None


def in_doubles(function):
    return lambda *numbers: function(*map(float, numbers))


FORMS = {
    "long": [
        *(strict(f"{{}} {sign} {{}}", function, "long", "long") for sign, function in ARITHMETIC.items()),
        *(strict(f"{{}} ** {power}", lambda a, power=power: a**power, "long") for power in (0, 2, 3, 63)),
        strict("-{}", operator.neg, "long"),
        strict("abs({})", abs, "long"),
        strict("round({}, -1)", lambda a: round(a, -1), "long"),
        strict("round({})", round, "double"),
        strict("floor({})", math.floor, "double"),
        strict("ceil({})", math.ceil, "double"),
        strict("len({})", len, "string"),
        strict("len({})", len, "longs"),
    ],
    "double": [
        *(
            strict(f"{{}} {sign} {{}}", in_doubles(function), *kinds)
            for sign, function in (ARITHMETIC | {"/": operator.truediv}).items()
            for kinds in [("double", "double"), ("long", "double")]
        ),
        strict("{} / {}", in_doubles(operator.truediv), "long", "long"),
        strict("{} ** 2", lambda a: a**2, "double"),
        strict("-{}", operator.neg, "double"),
        strict("sqrt({})", math.sqrt, "double"),
    ],
    "string": [
        strict("{} + {}", operator.add, "string", "string"),
        strict("lower({})", str.lower, "string"),
        strict("upper({})", str.upper, "string"),
        strict("strip({})", str.strip, "string"),
        strict("replace({}, 'a', 'éa')", lambda text: text.replace("a", "éa"), "string"),
        strict("replace({}, 'ab', '')", lambda text: text.replace("ab", ""), "string"),
    ],
    "boolean": [
        *(
            strict(f"{{}} {sign} {{}}", function, kind, kind)
            for sign, function in COMPARISONS.items()
            for kind in ("long", "double", "string")
        ),
        *[(f"{{}} {word} {{}}", both, ("boolean", "boolean")) for word in ("and", "&")] * 3,
        *[(f"{{}} {word} {{}}", either, ("boolean", "boolean")) for word in ("or", "|")] * 3,
        *(strict(f"{word}{{}}", operator.not_, "boolean") for word in ("not ", "~")),
        *(("{} is None", lambda value: value() is None, (kind,)) for kind in VALUES),
        *(("{} in {}", member, (kind, f"{kind}s")) for kind in VALUES),
        ("{} < {} < {}", between, ("long",) * 3),
        strict("{} < {}", in_doubles(operator.lt), "long", "double"),
        strict("{} not in [0, 1, 2.5]", lambda a: a not in [0, 1, 2.5], "double"),
        strict("{} in ['', 'ab']", lambda a: a in ["", "ab"], "string"),
        strict("{} in {}", lambda part, whole: part in whole, "string", "string"),
        strict("startswith({}, {})", str.startswith, "string", "string"),
        strict("endswith({}, {})", str.endswith, "string", "string"),
    ],
}
for kind, forms in FORMS.items():
    forms += [("{} if {} else {}", lambda a, test, b: a() if test() else b(), (kind, "boolean", kind))] * 3
    forms += [("coalesce({}, {})", lambda a, b: b() if a() is None else a(), (kind, kind))]
    forms += [strict("{}[{}]", item, f"{kind}s", "long")]
    if kind != "boolean":
        forms += [strict("min({}, {})", min, kind, kind), strict("max({}, {})", max, kind, kind)]


def random_expression(rng, kind, depth):
    """Return an expression's text, and a function that computes it for one row."""
    if kind not in VALUES:
        return kind, lambda row: row[kind]
    if depth == 0 or rng.random() < 0.1:
        if rng.random() < 0.3:
            value = rng.choice(VALUES[kind])
            return f"({value!r})" if str(value).startswith("-") else repr(value), lambda row: value
        name = rng.choice(FIELDS[kind])
        return name, lambda row: row[name]
    template, reference, kinds = rng.choice(FORMS[kind])
    texts, parts = zip(*(random_expression(rng, part, depth - 1) for part in kinds), strict=True)

    def compute(row):
        value = reference(*(lambda part=part: part(row) for part in parts))
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise OverflowError
        if type(value) is float and not math.isfinite(value):
            raise OverflowError
        return value

    return f"({template.format(*texts)})", compute


def random_row(rng):
    def value(kind):
        return None if rng.random() < 0.15 else rng.choice(VALUES[kind])

    row = {name: value(kind) for kind, names in FIELDS.items() for name in names}
    for kind in VALUES:
        row[f"{kind}s"] = None if rng.random() < 0.15 else [value(kind) for _ in range(rng.randrange(4))]
    return row


def as_batch(rows):
    data = pa.RecordBatch.from_pylist(rows, schema=DEFINITION.arrow_schema)
    return Batch(DEFINITION, data, np.zeros((5, len(rows)), np.int64), 0)


def slow(compute, row):
    try:
        return compute(row)
    except (ArithmeticError, ValueError):
        return REJECTED


def fast(expression, batch):
    values, problems = expression.evaluate(batch)
    assert values.type == expression.field.arrow_type
    reasons = dict(zip(problems.rows.tolist(), problems.reasons, strict=True))
    return [(value, reasons.get(row)) for row, value in enumerate(values.to_pylist())]


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_at_any_split(seed):
    rng = random.Random(seed)
    rows = [random_row(rng) for _ in range(80)]
    batch = as_batch(rows)
    refusals = []
    for _ in range(200):
        kind = rng.choice(list(VALUES))
        text, compute = random_expression(rng, kind, rng.randint(1, 4))
        try:
            expression = compile_expression(text, DEFINITION)
        except Error as error:
            refusals.append(str(error))
            continue
        assert expression.field.type == kind, text
        whole = fast(expression, batch)
        found = [REJECTED if reason and value is None else value for value, reason in whole]
        assert found == [slow(compute, row) for row in rows], text
        cuts = pairwise([0, *sorted(rng.choices(range(81), k=4)), 80])
        assert [row for cut in cuts for row in fast(expression, batch.slice(*cut, 0))] == whole, text
    assert len(refusals) < 20
    assert all(refusal.endswith("whatever the event.") for refusal in refusals)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        *(
            (f"{name}(double_1)", lambda a, _, name=name: getattr(math, name)(a))
            for name in ("exp", "log", "log10", "sin", "cos", "tan", "radians")
        ),
        ("atan2(double_1, double_2)", math.atan2),
        ("double_1 ** double_2", math.pow),
        ("round(double_1, 1)", lambda a, _: round(a, 1)),
        ("round(double_1, -2)", lambda a, _: round(a, -2)),
    ],
)
def test_maths_equals_python(text, function):
    rows = [{"double_1": a, "double_2": b} for a in VALUES["double"] for b in VALUES["double"]]
    found = fast(compile_expression(text, DEFINITION), as_batch(rows))
    expected = [slow(lambda row: function(*row.values()), row) for row in rows]
    assert [REJECTED if reason else value for value, reason in found] == expected
