"""A rule is a plain loop, whose parameters are filled by name."""

import types

import numpy as np
import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.steps import Floats, Integers, Rule


@Rule
def scale(values: Integers, factor: float, scaled: Floats):
    for place in range(len(values)):
        scaled[place] = values[place] * factor


def test_a_rule_reads_arrows_arrays_and_writes_into_a_view():
    results = np.zeros((2, 2))
    scale({"values": pa.array([1, 2]).to_numpy(), "factor": 1.5, "scaled": results[:, 1], "unused": None})
    assert results.tolist() == [[0, 1.5], [0, 3]]


def test_a_parameter_with_no_type_or_no_value_is_named():
    with pytest.raises(gs.Error, match="annotate 'rows' as Integers"):
        Rule(lambda rows: None)
    with pytest.raises(gs.Error, match="scale: 'factor' is neither in the state nor given"):
        scale({"values": np.arange(2)})


@Rule
def add_up(whole: Integers, parts: Floats, extra: int = 1):
    return whole[0] + parts[0] + extra, whole[1], parts[1]


def test_a_rule_takes_the_columns_of_fields_with_their_empty_values():
    total, whole, part = add_up({}, whole=pa.array([2, None], pa.int16()), parts=pa.array([3, None]))
    assert (total, whole) == (6, -(2**62))
    assert np.isnan(part)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"extra": 2.9}, "'extra' is annotated as int, but it got 2.9"),
        ({"parts": np.arange(2)}, "'parts' is annotated as Floats, but it got an array of int64"),
        ({"parts": pa.array(["a", "b"])}, "it got a column of string"),
        ({"parts": None}, "it got None"),
        ({"extr": 1}, "no parameter 'extr'. Did you mean 'extra'"),
        ({"whole": np.arange(2)}, "'whole' is filled for you"),
    ],
)
def test_a_value_that_does_not_fit_is_named(given, message):
    with pytest.raises(gs.Error, match=message):
        add_up({"whole": np.arange(2)}, **{"parts": np.zeros(2), **given})


LIMIT = 1.0
settings = types.ModuleType("settings")
settings.STEPS = np.array([10.0])


def test_a_rule_follows_its_constants_in_spite_of_the_cache(monkeypatch):
    @Rule
    def limit():
        return LIMIT + settings.STEPS[0]

    assert limit.load()() == 11
    monkeypatch.setitem(globals(), "LIMIT", 2.0)
    assert limit.load()() == 12
    monkeypatch.setattr(settings, "STEPS", np.array([20.0]))
    assert limit.load()() == 22
