"""The test kit's own answers to a user's mistakes."""

import pytest

import geostreamz as gs
from tests.scenes import FIX, fix


def test_an_input_holds_nothing_open():
    with pytest.raises(gs.Error, match="source holds nothing open"):
        gs.testing.Harness(gs.testing.source(FIX)).current()


def test_the_clock_cannot_advance_by_nothing():
    harness = gs.testing.Harness(gs.testing.source(FIX))
    harness.feed(fix(0))
    with pytest.raises(gs.Error, match="a duration is from 1ms"):
        harness.advance(0)
