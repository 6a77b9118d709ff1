"""A rule is a plain loop, whose parameters are filled by name."""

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
