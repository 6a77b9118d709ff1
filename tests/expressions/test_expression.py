import doctest
import pickle
import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from geostreamz import Batch, Definition, Error, Field
from geostreamz.expressions import compile_condition, compile_expression, compiler
from geostreamz.expressions.functions.table import FUNCTIONS

NOON = datetime(2020, 6, 30, 12, tzinfo=UTC)
LATER = datetime(2020, 7, 1, tzinfo=UTC)
STOP = {"id": "short", "place": {"type": "geometry", "shape": "point", "crs": "EPSG:2263"}}
COLUMNS = {
    "SOG": ("double", [7.0, 0.0, None]),
    "COG": ("double", [5.0, 20.0, 1.0]),
    "n": ("short", [300, 0, None]),
    "big": ("long", [2**63 - 1, -(2**63), 2**53 + 1]),
    "depth": ("float", [0.1, 2.7, None]),
    "name": ("string", [" Ærø ", "a&b", None]),
    "code": ("string", ["12", "fast", "2.5"]),
    "moored": ("boolean", [True, False, None]),
    "at": ("date", [NOON, LATER, None]),
    "due": ("date", [LATER, LATER, NOON]),
    "district": ({"type": "string", "many": True}, [["A", "B"], [], None]),
    "depths": ({"type": "float", "many": True}, [[0.1, None], [None, 3.0], [4.0]]),
    "home": ({"type": "group", "fields": STOP}, [{"id": 1}, {"id": None}, None]),
    "stops": ({"type": "group", "fields": STOP, "many": True}, [[{"id": 1}, {"id": 2}], [None], None]),
    "shape": ({"type": "geometry", "crs": "EPSG:3857"}, [None, None, None]),
    "wind speed": ("double", [1.0, 2.0, 3.0]),
    "gps.fix": ("long", [1, 2, 3]),
    "class": ("string", ["A", "B", "C"]),
    "µg": ("long", [1, 2, 3]),
    "_0": ("long", [7, 8, 9]),
}
SHIPS = Definition(fields={name: field for name, (field, _) in COLUMNS.items()})
DATA = pa.RecordBatch.from_pydict({name: rows for name, (_, rows) in COLUMNS.items()}, SHIPS.arrow_schema)
BATCH = Batch(SHIPS, DATA, np.zeros((5, 3), np.int64), 0)
REJECTED = "<rejected>"


def outcome(expression, batch):
    values, problems = expression.evaluate(batch)
    values.validate(full=True)
    assert (len(values), values.type) == (len(batch), expression.field.arrow_type)
    rows = values.to_pylist()
    for row in problems.rows:
        assert rows[row] is None
        rows[row] = REJECTED
    return rows


@pytest.mark.parametrize(
    ("text", "label", "expected"),
    [
        ("7 / 2", "double", [3.5] * 3),
        ("SOG > 5 & COG < 10", "boolean", [True, False, None]),
        ("n * n", "long", [90000, 0, None]),
        ("~moored|SOG>5", "boolean", [True, True, None]),
        ("~ SOG > 5", "boolean", [False, True, None]),
        ("SOG > 5 and COG > 5", "boolean", [False, False, False]),
        ("None", "string", [None] * 3),
        ("  SOG > 5  # isn't moored\n  or COG == 1\n", "boolean", [True, False, True]),
        ("gps.fix + 1", "long", [2, 3, 4]),
        ("`wind speed` + `gps.fix` + µg + _0", "double", [10.0, 14.0, 18.0]),
        ("class + '`n` & ~#' + \"|'\"", "string", [letter + "`n` & ~#|'" for letter in "ABC"]),
        (r"'é\d' + r'\n' + class", "string", [r"é\d\n" + letter for letter in "ABC"]),
        ("1e3 + .5 + 1_0 + 1.5e-1", "double", [1010.65] * 3),
        ("-7 // 2 + -7 % 3", "long", [-2] * 3),
        ("-SOG % 360", "double", [353.0, 0.0, None]),
        ("2 ** -1", "double", [0.5] * 3),
        ("n ** 2", "long", [90000, 0, None]),
        ("2 ** µg", "double", [2.0, 4.0, 8.0]),
        ("big + 1", "long", [REJECTED, 1 - 2**63, 2**53 + 2]),
        ("-big", "long", [1 - 2**63, REJECTED, -(2**53) - 1]),
        ("big // -1", "long", [1 - 2**63, REJECTED, -(2**53) - 1]),
        ("big == -9223372036854775808", "boolean", [False, True, False]),
        ("big == 9007199254740992", "boolean", [False] * 3),
        ("big > 0.5", "boolean", [True, False, True]),
        ("n ** 999999999999", "long", [REJECTED, 0, None]),
        ("600 / n", "double", [2.0, REJECTED, None]),
        ("600 / n if n != 0 else -1", "double", [2.0, -1.0, -1.0]),
        ("n != 0 and 600 / n > 1", "boolean", [True, False, None]),
        ("n == 0 or 600 / n > 1", "boolean", [True, True, None]),
        ("0 < n < 1e9 / n", "boolean", [True, False, None]),
        ("coalesce(SOG, 1 / n, 9)", "double", [7.0, 0.0, 9.0]),
        ("1 / n is None", "boolean", [False, REJECTED, True]),
        ("depth == 0.1", "boolean", [True, False, None]),
        ("depth > 0.1 and 2.7 >= abs(depth)", "boolean", [False, True, None]),
        ("depth in [2.7, 5]", "boolean", [False, True, None]),
        ("coalesce(depth, 0) <= 0.1", "boolean", [True, False, True]),
        ("depth < 1e300", "boolean", [True, True, None]),
        ("coalesce(depth, 16777217) > 16777216", "boolean", [False, False, True]),
        ("n not in (0, 1)", "boolean", [True, False, None]),
        ("n in []", "boolean", [False, False, None]),
        ("n in (300)", "boolean", [True, False, None]),
        ("class in ('AB')", "boolean", [False] * 3),
        ("class in 'AB'", "boolean", [True, True, False]),
        ("-SOG in [0]", "boolean", [False, True, None]),
        ("7 in [SOG, COG]", "boolean", [True, False, None]),
        ("'A' in district", "boolean", [True, False, None]),
        ("class not in district", "boolean", [False, True, None]),
        ("0.1 in depths", "boolean", [True, None, False]),
        ("'&' in name", "boolean", [False, True, None]),
        ("district is not None", "boolean", [True, True, False]),
        ("at < due", "boolean", [True, False, None]),
        ("at == '2020-06-30T08:00-04:00'", "boolean", [True, False, None]),
        ("'2020-06-30' < at < '2020-07-01 00:00'", "boolean", [True, False, None]),
        ("at in ['2020-07-01']", "boolean", [False, True, None]),
        ("coalesce(at, '2020-06-30T12:00Z')", "date", [NOON, LATER, NOON]),
        ("max(at, due)", "date", [LATER, LATER, None]),
        ("home.id", "short", [1, None, None]),
        ("stops[1].id", "short", [2, None, None]),
        ("district[-1]", "string", ["B", None, None]),
        ("district[big]", "string", [None] * 3),
        ("district if moored else None", "list of string", [["A", "B"], None, None]),
        ("coalesce(stops[1], home).id", "short", [2, None, None]),
        ("district if 1 / n > 0 else district", "list of string", [["A", "B"], REJECTED, None]),
        ("len(district) + len(name)", "long", [7, 3, None]),
        ("upper(strip(name)) + lower(class)", "string", ["ÆRØa", "A&Bb", None]),
        ("replace(name, '&', ' and ')", "string", [" Ærø ", "a and b", None]),
        ("round(COG / 2)", "long", [2, 10, 0]),
        ("round(SOG / 3, 2)", "double", [2.33, 0.0, None]),
        ("round(COG * 1e300, 18) == COG * 1e300", "boolean", [True] * 3),
        ("round(n + 50, -2)", "long", [400, 0, None]),
        ("floor(COG * 1e18)", "long", [5 * 10**18, REJECTED, 10**18]),
        ("log(SOG / 7)", "double", [0.0, REJECTED, None]),
        ("str(SOG) + ' kn'", "string", ["7 kn", "0 kn", None]),
        ("str(depth)", "string", ["0.1", "2.7", None]),
        ("str(big)", "string", [str(2**63 - 1), str(-(2**63)), str(2**53 + 1)]),
        ("str(at)", "string", ["2020-06-30T12:00:00Z", "2020-07-01T00:00:00Z", None]),
        ("int(code)", "long", [12, REJECTED, REJECTED]),
        ("int(str(big)) == big", "boolean", [True] * 3),
        ("int(-depth)", "long", [0, -2, None]),
        ("int(moored) + float(moored)", "double", [2.0, 0.0, None]),
        ("float(code)", "double", [12.0, REJECTED, 2.5]),
        ("float(code) if code != 'fast' else float('1e3')", "double", [12.0, 1000.0, 2.5]),
        ("float(depth) == 0.1", "boolean", [True, False, None]),
        ("coalesce(float(''), float('NaN'), int(''), -1)", "double", [-1.0] * 3),
        ("degrees(atan2(n, 0))", "double", [90.0, 0.0, None]),
        ("degrees(pi()) + log(e()) + pow(n, 2)", "double", [90181.0, 181.0, None]),
        ("sign(5 - n) + exponent(COG)", "long", [1, 5, None]),
        ("asin(SOG)", "double", [REJECTED, 0.0, None]),
        ("remainder(350, COG * SOG * 9)", "double", [35.0, REJECTED, None]),
        ("ldexp(COG, big)", "double", [REJECTED, 0.0, REJECTED]),
        ("title(lstrip(name)) + rstrip(name)", "string", ["Ærø  Ærø", "A&Ba&b", None]),
        ("rjust(code, 3, '0') + ljust(class, 2)", "string", ["012A ", "fastB ", "2.5C "]),
        ("find(name, 'ø')", "long", [3, -1, None]),
        ("substring(name, 1, -1)", "string", ["Ærø", "&", None]),
        ("compare(class, 'B')", "long", [-1, 0, 1]),
        ("concat(class, ':', SOG, moored, None)", "string", ["A:7true", "B:0false", "C:"]),
        ("replace('AAB', class, name)", "string", [" Ærø  Ærø B", "AAa&b", None]),
        ("matches(code, r'\\d|\\d\\d')", "boolean", [True, False, False]),
        ("matches(name, '(?i).*æ.*')", "boolean", [True, False, None]),
        ("extract(code, r'\\d')", "string", ["1", None, "2"]),
        ("extract(code, r'(\\d)\\.?(?P<last>\\d)', 2)", "string", ["2", None, "5"]),
        ("replace_all(name, r'(\\pL)', r'<\\1>')", "string", [" <Æ><r><ø> ", "<a>&<b>", None]),
        ("replace_first(code, r'(\\d)', r'\\0\\\\\\1')", "string", ["1\\12", "fast", "2\\2.5"]),
        ("split(name, '&')", "list of string", [[" Ærø "], ["a", "b"], None]),
        ("join(district, ', ')", "string", ["A, B", "", None]),
        ("join(depths, '+')", "string", ["0.1", "3", "4"]),
        ("round(sum(depths) + mean(depths), 3)", "double", [0.2, 6.0, 8.0]),
        ("min(district) + max(district)", "string", ["AB", None, None]),
        ("max(depths) == 0.1", "boolean", [True, False, False]),
        ("bool(SOG)", "boolean", [True, False, None]),
        ("bool('no' if moored else code)", "boolean", [False, REJECTED, REJECTED]),
        ("date('30/06/2020 14:00', '%d/%m/%Y %H:%M', 'Europe/Oslo') == at", "boolean", [True, False, None]),
        ("date(str(at))", "date", [NOON, LATER, None]),
        ("date(epoch(at, 'ms')) == from_epoch(epoch(at))", "boolean", [True, True, None]),
        ("date(code + ':00', None, 'Europe/Oslo')", "date", [REJECTED] * 3),
        ("from_epoch(big)", "date", [REJECTED] * 3),
        ("add_time(at, n / 25, 'hours')", "date", [LATER, LATER, None]),
        ("add_time(due, big, 'years')", "date", [REJECTED] * 3),
        ("add_time(at, SOG / 2, 'd', 'Europe/Oslo')", "date", [REJECTED, LATER, None]),
        ("time_between(at, '2020-07-01', 'day')", "double", [0.5, 0.0, None]),
        ("format_date(at, '%a %d %H:%M%z %%f')", "string", ["Tue 30 12:00+0000 %f", "Wed 01 00:00+0000 %f", None]),
        ("hour(at, 'America/New_York')", "long", [8, 20, None]),
        ("truncate(at, 'month') < at", "boolean", [True, False, None]),
        ("year(received_time())", "long", [1970] * 3),
        ("str(point(SOG, COG))", "string", ["POINT (7 5)", "POINT (0 20)", None]),
        ("y(point(COG, n))", "double", [REJECTED, 0.0, None]),
        ("x(point(n, 1e6, 2263)) + coalesce(z(shape), 0)", "double", [300.0, 0.0, None]),
        ("bearing(point(0, 0), point(0, -SOG))", "double", [180.0, None, None]),
        ("x(geometry('POINT (3 4)' if moored else 'LINESTRING (0 0, 1 1)'))", "double", [3.0, REJECTED, REJECTED]),
        ("coalesce(area(shape), length(shape), distance(shape, home.place))", "double", [None] * 3),
    ],
)
def test_results(text, label, expected):
    expression = compile_expression(text, SHIPS)
    assert (expression.text, expression.field.label) == (text, label)
    assert outcome(expression, BATCH) == expected
    for start in range(4):
        for stop in range(start, 4):
            assert outcome(expression, BATCH.slice(start, stop, 0)) == expected[start:stop]
    assert outcome(expression, Batch.empty(SHIPS)) == []


@pytest.mark.parametrize("name", COLUMNS)
def test_a_bare_field_is_unchanged(name):
    expression = compile_expression(f"`{name}`", SHIPS)
    assert (expression.field, expression.reads) == (SHIPS[name], {name})
    assert expression.evaluate(BATCH)[0].equals(BATCH[name])


def test_a_path_keeps_its_crs_and_reads_the_outer_field():
    expression = compile_expression("stops[n].place", SHIPS)
    assert expression.field == Field("geometry", shape="point", crs="EPSG:2263")
    assert expression.reads == {"stops", "n"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("len('é') + COG / n", "division by zero in `COG / n`."),
        ("float(code)", "in `float(code)`, 'fast' is not a number."),
        ("n ** -1", "division by zero in `n ** -1`."),
        ("abs(big)", "overflow in `abs(big)`: the result does not fit a long."),
        ("COG * 1e307", "the result of `COG * 1e307` is not a finite number."),
    ],
)
def test_reasons(text, reason):
    _, problems = compile_expression(text, SHIPS).evaluate(BATCH)
    assert (problems.rows.tolist(), list(problems.reasons)) == ([1], [reason])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sog > 5", "there is no field 'sog'. Did you mean 'SOG'?"),
        ("wind_speed", "Did you mean '`wind speed`'?"),
        ("wind speed > 1", "goes in backticks"),
        ("name == Tugboat", "Text goes in quotes"),
        ("moored == true", "Write True"),
        ("name is null", "Write None"),
        ("SOG = 5", "write == to compare"),
        ("SOG <> 5", "write !="),
        ("SOG > 5 AND COG < 1", "write `and` in lower case"),
        ("SOG > 5 OR COG < 1", "write `or` in lower case"),
        ("NOT (moored)", "write `not a`"),
        ("name IS NULL", "write `is None`"),
        ("name LIKE 'A%'", "startswith()"),
        ("moored && moored", "write `and`"),
        ("SOG ^ 2", "write **"),
        ("name == 'tug", "a ' is not closed"),
        ("name == 'O''Brien'", "side by side"),
        ("name in ['a' 'b']", "side by side"),
        ("name == “tug”", "straight quotes"),
        ("`SOG > 5", "backtick is not closed"),
        ("(SOG > 5", "'(' was never closed"),
        ("code == 007", "cannot begin with 0"),
        ("SOG > 1,5", "Decimals take a point"),
        (" ", "is empty"),
        (5, "an expression is text"),
        ("SOG == None", "Write `is None`"),
        ("SOG in [1, None]", "Write `is None`"),
        ("moored is True", "`is` goes only with None"),
        ("name == 5", "`name` (string) and `5` (long) do not match"),
        ("n in [1, '2']", "`n` (short) and `'2'` (string) do not match"),
        ("district == 'A'", "`value in list`"),
        ("1 in district", "do not match"),
        ("n in SOG", "cannot look for"),
        ("home == home", "cannot be compared"),
        ("coalesce(shape, home.place)", "same type, members and CRS"),
        ("name + 1", "Use str()"),
        ("moored + 1", "int()"),
        ("-name", "is not a number"),
        ("n and moored", "`n` (short) is not true or false"),
        ("at > '30/06/2020'", "is not a date"),
        ("at > 2020", "A date goes with"),
        ("home.idd", "Did you mean 'id'?"),
        ("stops.id", "`stops[0].id`"),
        ("name[0]", "is not a list"),
        ("district[SOG]", "not a whole number"),
        ("sqr(2)", "Did you mean 'sqrt'?"),
        ("name.lower()", "Write `lower(name)`"),
        ("max(n)", "wrong number of arguments"),
        ("abs(n, n)", "wrong number of arguments"),
        ("lower(n)", "Convert it with str()"),
        ("round(SOG, n)", "Write out a whole number"),
        ("replace(name, '', 'x')", "not be empty"),
        ("SOG + 1 / 0", "division by zero in `1 / 0`, whatever the event"),
        ("int('fast')", "'fast' is not a whole number, whatever the event."),
        ("int(at)", "does not fit int(number or text)"),
        ("pi(1)", "wrong number of arguments"),
        ("length(name)", "len() counts text"),
        ("matches(name, code)", "Write it out"),
        ("matches(name, 'a)(b')", "the pattern is not valid"),
        ("matches(name, '(?=a)')", "no look-around"),
        ("extract(name, r'\\C')", "cut a character"),
        ("extract(name, '(a)', 2)", "there is no group 2"),
        ("replace_all(name, '(a)', '\\1')", "Put r before the quote"),
        ("replace_all(name, 'a', r'\\n')", "a backslash in the new text"),
        ("rjust(name, 999999999)", "a width from 0 to 1,000"),
        ("sum(district)", "does not fit sum(list of numbers)"),
        ("due - at", "time_between(start, end)"),
        ("hour(at, 'Europe/Olso')", "Did you mean 'Europe/Oslo'?"),
        ("date('2021-03-28 02:30', None, 'Europe/Oslo')", "skipped or comes twice"),
        ("format_date(at, '%Q')", "not a date code"),
        ("truncate(at, '7min')", "does not divide a day"),
        ("add_time(at, 1, 'm')", "not a unit of time"),
        ("time_between(at, due, 'months')", "no fixed length"),
        ("point(1, 2, 'nowhere')", "not a known CRS"),
        ("TRACK_ID", "No field has the role track_id"),
        ("previous(n)", "works only in filter, calculate, choice and incident"),
        ("inside()", "works only in filter"),
        ("9**9**9", "overflow"),
        ("9.0**9**9", "not a finite number"),
        ("'a' * 10**9", "* cannot take `'a'` (string)"),
        ("9223372036854775808", "too large for a long"),
        ("1e999", "not a value"),
        (r"'\ud800'", "not a value"),
        pytest.param("'\ud800'", "not a value", id="half a character"),
        pytest.param("n\0", "cannot read", id="null byte"),
        pytest.param("1" * 5000, "cannot read", id="endless number"),
        pytest.param("n" + " " * 10_000, "the limit is 10,000", id="length"),
        pytest.param("n" + "+n" * 100, "more than 100 deep", id="depth"),
        pytest.param("n" + "+n" * 4900, "more than 100 deep", id="long sum"),
        pytest.param("-" * 9000 + "n", "more than 100 deep", id="many signs"),
        pytest.param("(" * 4000 + "n" + ")" * 4000, "more than 100 deep", id="many brackets"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(Error, match=re.escape(message)):
        compile_expression(text, SHIPS)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "eval('1')",
        "name.__class__",
        "().__class__",
        "abs.__globals__",
        "abs(n)(n)",
        "abs(*district)",
        "(lambda: 1)()",
        "[n for n in district]",
        "(n := 1)",
        "f'{n}'",
        "b'n'",
        "n; n",
        "1 << 999999999",
        "district[0:1]",
        "{1: 2}",
        "...",
        "1j",
        "exec('1')",
        "open('file')",
        "getattr(name, 'upper')",
        "hour(at, zone='UTC')",
        "hour(at, '../../etc/passwd')",
        "previous.__call__(n)",
        "point(1, 2).__class__",
    ],
)
def test_python_is_out_of_reach(text):
    with pytest.raises(Error):
        compile_expression(text, SHIPS)


def test_a_condition_must_be_boolean():
    assert compile_condition("moored", SHIPS).field.type == "boolean"
    with pytest.raises(Error, match="not true or false. Write a comparison, such as `SOG > 0`"):
        compile_condition("SOG", SHIPS)


def test_the_largest_expressions_run():
    nested = "moored"
    for _ in range(99):
        nested = f"True == ({nested}) == True"
    assert outcome(compile_expression(nested, SHIPS), BATCH) == [True, False, None]
    assert outcome(compile_expression("n" + "+n" * 99, SHIPS), BATCH) == [30000, 0, None]
    assert outcome(compile_expression(f"n in {list(range(1, 1500))}", SHIPS), BATCH) == [True, False, None]


def test_nested_replacements_cannot_explode():
    text = "class"
    for _ in range(20):
        text = f"replace({text}, 'A', 'AAAAAAAAAA')"
    assert outcome(compile_expression(text, SHIPS), BATCH) == [REJECTED, "B", "C"]
    with pytest.raises(Error, match="would add more than 10,000 bytes"):
        compile_expression(text.replace("class", "'A'"), SHIPS)


@pytest.mark.parametrize(
    "call",
    [
        "replace({}, class, 'AAAAAAAAAA')",
        "replace_all({}, 'A', 'AAAAAAAAAA')",
        r"replace_first({}, 'A+', r'\0\0\0\0')",
        "join(split({}, 'A'), 'AAAAAAAAAA')",
    ],
)
def test_nor_can_any_other_way_to_grow_text(call):
    text = "class"
    for _ in range(20):
        text = call.format(text)
    assert outcome(compile_expression(text, SHIPS), BATCH.slice(0, 1, 0)) == [REJECTED]


def test_an_expression_survives_pickling():
    expression = pickle.loads(pickle.dumps(compile_expression("n + 1", SHIPS)))
    assert outcome(expression, BATCH) == [301, 1, None]


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs" / "expressions.md").read_text(encoding="utf-8")
    assert [
        name for name in FUNCTIONS if f"`{re.sub('_(any|all)$', '', name)}(" not in manual and f"`{name}(" not in manual
    ] == []


def test_docstring_examples():
    failed, tried = doctest.testmod(compiler)
    assert (failed, bool(tried)) == (0, True)


def test_a_constant_list_fits_a_batch_with_no_rows():
    expression = compile_expression("split('a,b', ',')", SHIPS)
    assert (outcome(expression, BATCH), outcome(expression, Batch.empty(SHIPS))) == ([["a", "b"]] * 3, [])
