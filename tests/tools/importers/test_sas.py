import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import result

TRADES = """<?xml version="1.0" encoding="UTF-8"?>
<event-generator insert-only="true" autogen-key="true">
  <publish-target>dfESP://localhost:5555/market/query/trades</publish-target>
  <resources>
    <list name="symbols" delimiter=" ">AAA BBB
      007</list>
    <map name="prices" outer=";" inner=":">AAA:1.5; BBB:20; 007:300</map>
    <set name="watched" delimiter=",">BBB,CCC</set>
    <list-url name="venue" delimiter="\\n">file://venues.txt</list-url>
  </resources>
  <init>
    <value name="ID">i64(100)</value>
    <value name="numSymbols">listSize(#symbols)</value>
    <value name="opening">timeParse('2020-01-02 09:30', '%Y-%m-%d %H:%M')</value>
  </init>
  <fields>
    <field name="ID">i64(sum($ID,1))</field>
    <field name="symbol">listItem(#symbols,random(0,$numSymbols))</field>
    <field name="price"><![CDATA[ product(mapValue(#prices, $symbol), 2) ]]></field>
    <field name="watched">setContains(#watched,$symbol)</field>
    <field name="venue">listItem(#venue, mod($ID, 2))</field>
    <field name="time">sum($opening, eventNumber())</field>
    <field name="currency">US dollar</field>
  </fields>
</event-generator>"""


def one_field(expression):
    return f"<event-generator><fields><field name='v'>{expression}</field></fields></event-generator>"


def test_a_document_gives_its_events_and_its_target(service, tmp_path):
    (tmp_path / "venues.txt").write_text("North hall\r\nSouth hall\r\n")
    generator, *target = gs.read_sas(TRADES, tmp_path)
    rows = result(service.input(generator.copy(events=300, seed=1)))
    assert target == ["market", "trades"]
    assert rows["ID"].tolist() == list(range(101, 401))
    found = set(zip(rows["symbol"], rows["price"], rows["watched"], strict=True))
    assert found == {("AAA", 3, False), ("BBB", 40, True), ("007", 600, False)}
    assert rows.loc[1, ["venue", "time", "currency"]].tolist() == ["North hall", 1_577_957_401, "US dollar"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("diff(10, 3, '2')", 5),
        ("quotient(7, 2)", 3.5),
        ("i32('2.9')", 2),
        ("round(2.5)", 3),
        ("precision(3.14159, 2)", 3.14),
        ("max(1, -2.5, abs(-4))", 4),
        ("sum(floor(1.5), ceiling(1.5))", 3),
        ("if(gt('10', 9), big, 0)", "big"),
        ("if(and(true(), not(lte(1, 2))), 1)", None),
        ("or(between(5, 1, 3), equals('1', 1), isNull(1))", True),
        ("switch(2, 1, 'one', 2, 'two', 'many')", "two"),
        ("switch(3, 1, 'one', 'many')", "many"),
        ("concat(toUpper('a,(b'), 1, \"'\\\")", "A,(B1'\\"),
        ("substring(normalizeSpace(' a   bcd '), 1, 3)", " bc"),
        ("length(guid())", 36),
        ("timeGmtString(86400, '%F')", "1970-01-02"),
        ("timeSecondOfDay(86460)", 60),
        ("diff(quotient(systemMilli(), 1000), timeCurrent())", 0),
        ("sum($v, 5)", 5),
    ],
)
def test_functions(service, expression, value):
    (found,) = result(service.input(gs.read_sas(one_field(expression)).generator.copy(events=1, seed=1)))["v"]
    assert (None if pd.isna(found) else found) == value


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (one_field("sum(1, xpath('a'))"), "field v: there is no function 'xpath'"),
        (one_field("listitem(#a, 1)"), "Did you mean 'listItem'"),
        (one_field("listSize(#a)"), "there is no resource #a"),
        (one_field("listSize(1)"), "listSize: its first argument should be a resource"),
        (one_field("sum($later, 1)"), r"no init value or earlier field \$later"),
        (one_field("sum(1, 2"), "a bracket is not closed"),
        (one_field("sum(1 2)"), "a comma should stand before '2'"),
        (one_field("random(1)"), "it takes 2 arguments, not 1"),
        (one_field("abs(" * 100 + "1" + ")" * 100), "nested more than 40"),
        (one_field("1")[:-5], "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + one_field("&b;"), "DOCTYPE"),
        ("<project/>", "should be an <event-generator>"),
        ("<event-generator><exec/></event-generator>", "has no <exec>"),
        (TRADES.replace("file://", "https://"), "not a local file"),
    ],
)
def test_a_mistake_is_named(document, words):
    with pytest.raises(gs.Error, match=words):
        gs.read_sas(document)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("i64('9007199254740993')", 9007199254740993),
        ("i64('-2.7')", -2),
        ("i64('.5')", 0),
        ("007", "007"),
        ("concat(A,007)", "A007"),
        ("sum(007,1)", 8),
    ],
)
def test_ids_keep_their_digits(service, expression, value):
    generator = gs.read_sas(one_field(expression)).generator
    assert result(service.input(generator.copy(events=1)))["v"].tolist() == [value]


@pytest.mark.parametrize("number", ["1e999", "9" * 5000], ids=["exponent", "digits"])
def test_a_number_that_is_too_large_is_refused(number):
    with pytest.raises(gs.Error, match="too large"):
        gs.read_sas(one_field(number))


def test_text_may_keep_the_mark_and_the_declaration_of_its_file():
    assert gs.read_sas('\ufeff<?xml version="1.0" encoding="UTF-16"?>' + one_field("1")).generator.fields["v"] == "1"
