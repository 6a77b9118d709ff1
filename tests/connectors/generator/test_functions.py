import uuid

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from tests.connectors.generator.made import column, rows
from tests.scenes import result

RESOURCES = {"colours": ["red", "green", "blue"], "even": {"set": [2, 4, 4]}, "names": {1: "one", 3: "three"}}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (1.5, [1.5] * 4),
        ("event_number()", [1, 2, 3, 4]),
        ("counter()", [1, 2, 3, 4]),
        ("counter(10, -5)", [10, 5, 0, -5]),
        ("counter(0, 0.5, 3)", [0, 0.5, 1, 0]),
        ("epoch(now()) - epoch(date('2025-01-01'))", [0, 1, 2, 3]),
        ("item(colours, event_number() - 1)", ["red", "green", "blue", None]),
        ("item(colours, -event_number())", ["blue", "green", "red", None]),
        ("item([7, 8], counter(0, 1, 2))", [7, 8, 7, 8]),
        ("item(split('a b', ' '), 1)", ["b"] * 4),
        ("len(colours) * 100 + len(even) * 10 + len(names)", [322] * 4),
        ("lookup(names, event_number())", ["one", None, "three", None]),
        ("lookup(names, event_number() / 2 + 0.5)", ["one", None, None, None]),
        ("lookup(names, '3')", ["three"] * 4),
        ("event_number() in even", [False, True, False, True]),
        ("event_number() not in names", [False, True, False, True]),
        ("lookup(names, event_number()) in colours", [False, None, False, None]),
        ("last(10) + event_number()", [11, 13, 16, 20]),
        ("last(0) - 0.5", [-0.5, -1, -1.5, -2]),
        ("last(1) * 2", [2, 4, 8, 16]),
        ("last('') + 'a'", ["a", "aa", "aaa", "aaaa"]),
        ("0 if event_number() == 3 else last(0) + 1", [1, 2, 0, 1]),
    ],
)
def test_values(expression, expected):
    assert [None if value is pd.NA else value for value in column(expression, 4, resources=RESOURCES)] == expected


@pytest.mark.parametrize(
    ("expression", "shares"),
    [
        ("floor(random() * 4)", dict.fromkeys(range(4), 1 / 4)),
        ("floor(random(-2, 2))", dict.fromkeys(range(-2, 2), 1 / 4)),
        ("random_int(-1, 1)", dict.fromkeys([-1, 0, 1], 1 / 3)),
        ("chance(0.1)", {True: 0.1, False: 0.9}),
        ("abs(normal(50, 2) - 50) < 2", {True: 0.6827, False: 0.3173}),
        ("normal(50, 2) > 54", {True: 0.0228, False: 0.9772}),
        ("pick(colours)", dict.fromkeys(RESOURCES["colours"], 1 / 3)),
        ("pick(even)", {2: 0.5, 4: 0.5}),
        ("pick(['a', 'a', 'a', 'b'])", {"a": 0.75, "b": 0.25}),
        ("pick(split('a b', ' '))", {"a": 0.5, "b": 0.5}),
        ("random_int(0, 1) + random_int(0, 1)", {0: 0.25, 1: 0.5, 2: 0.25}),
    ],
)
def test_chances(expression, shares):
    found = column(expression, 50_000, resources=RESOURCES).value_counts(normalize=True).to_dict()
    assert found == pytest.approx(shares, abs=0.008)


def test_uuids_are_of_version_4_and_differ():
    texts = column("uuid()")
    assert texts.is_unique
    assert all(str(uuid.UUID(text, version=4)) == text for text in texts)


def test_fields_draw_apart_and_keep_their_values_when_another_is_added():
    both = rows(fields={"a": "random()", "b": "random()"})
    assert abs(both.a.corr(both.b)) < 0.1
    assert abs(both.a.autocorr()) < 0.1
    assert rows(fields={"b": "random()"}).b.equals(both.b)


def test_init_is_evaluated_once_and_fields_use_what_came_before():
    init = {"low": "random(10, 20)", "high": "low + 1", "n": 100}
    made = rows(init=init, fields={"low": "low", "a": "random(low, high)", "twice": "a * 2", "n": "last() + 1"})
    (low,) = made.low.unique()
    assert 10 < low <= made.a.min() < made.a.max() < low + 1
    assert made.twice.equals(made.a * 2)
    assert made.n.tolist() == list(range(101, 1101))


@pytest.mark.parametrize("step", ["normal(0, 1)", "random_int(-3, 3)"])
def test_a_running_sum_equals_that_made_one_event_at_a_time(step):
    made = rows(500, fields={"step": step, "fast": "last(7) - step", "slow": "(last(7) - step) * 1"})
    assert made.fast.equals(made.slow)
    assert made.fast.tolist() == np.cumsum([7, *-made.step])[1:].tolist()


@pytest.mark.parametrize(
    ("expression", "kept", "reason"),
    [
        ("6 // (event_number() - 2)", [-6, 6, 3], "it: division by zero"),
        ("last(0) + 6 // (event_number() - 2)", [-6, 0, 3], "it: division by zero"),
        (f"last({2**63 - 4}) + 1", [2**63 - 3, 2**63 - 2, 2**63 - 1], "it: overflow"),
        ("random_int(event_number(), 3) // 4", [0, 0, 0], "the low end is above the high end"),
    ],
)
def test_an_event_with_no_answer_is_rejected_alone(service, expression, kept, reason):
    assert result(service.input(gs.inputs.Generator(events=4, fields={"it": expression}))).it.tolist() == kept
    (found,) = service.rejects().reason
    assert reason in found


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("rand()", "there is no function 'rand'. Did you mean 'random'"),
        ("later", "'later' is no earlier field"),
        ("it + 1", "Write last\\(\\) for its last value"),
        ("random(5)", "one end of a range"),
        ("random_int(2, 1)", "the low end is above"),
        ("chance(5)", "from 0 to 1"),
        ("colours", "is a resource"),
        ("pick(names)", "does not fit a map"),
        ("lookup(colours, 1)", "does not fit a list"),
        ("'a' in even", "do not match"),
        ("pick([random(), 1])", "the same for every event"),
        ("last(1) + last(2)", "one first value"),
        ("previous(1)", "works only in steps"),
    ],
)
def test_a_mistake_is_named_when_the_flow_is_built(service, expression, message):
    generator = gs.inputs.Generator(resources=RESOURCES, init={"it": 0}, fields={"it": expression, "later": 1})
    with pytest.raises(gs.Error, match=f"fields.it: .*{message}"):
        service.input(generator)
