"""choice and explode."""

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, fix, stored

SOURCE = gs.testing.source(FIX)
LISTS = gs.testing.source(gs.Definition(fields={"n": "long", "items": {"type": "string", "many": True}}))


def test_the_first_true_condition_takes_the_row_and_later_ones_cannot_reject_it():
    run = gs.testing.Harness(SOURCE.choice({"zero": "n == 0", "small": "6 / n > 2", "odd": "1 / (n - 4) > 0"}))
    run.feed([fix(0, n=n) for n in (5, 1, 0, 4, None, 3, 2)])
    branches = {port: run.rows(port)["n"].tolist() for port in ("zero", "small", "odd", "otherwise")}
    assert branches == {"zero": [0], "small": [1, 2], "odd": [5], "otherwise": [pd.NA, 3]}
    assert run.rejects()["reason"].item().startswith("odd: division by zero")


def test_branches_merge_back_in_order_from_a_service_file_and_from_python(service, folder):
    pd.DataFrame([fix(0, n=n) for n in range(6)]).to_csv("fixes.csv", index=False)
    split = service.input(gs.inputs.File("fixes.csv"), FIX).choice({"a.b": "n % 3 == 0", "rest": "n % 3 == 1"})
    split["otherwise"].merge(split["a.b"]).output(gs.outputs.File("out.csv"))
    service.save("service.yaml")
    for run in (gs.Service.load("service.yaml").run, lambda: exec(service.to_python(), {})):
        run()
        assert pd.read_csv("out.csv")["n"].tolist() == [0, 2, 3, 5]
        (folder / "out.csv").unlink()


@pytest.mark.parametrize(
    ("when", "message"),
    [({}, "at least one"), ({"rejects": "n > 0"}, "cannot be called"), ({"a": "nn > 0"}, "choice: a: .*'n'")],
)
def test_mistakes_in_a_choice(service, when, message):
    with pytest.raises(gs.Error, match=message):
        stored(service, [fix(0)]).choice(when)


@pytest.mark.parametrize(
    ("keep_empty", "expected"),
    [(False, [[1, "a"], [1, "b"], [3, "c"]]), (True, [[0, "-"], [1, "a"], [1, "b"], [2, "-"], [3, "c"]])],
)
def test_explode(keep_empty, expected):
    run = gs.testing.Harness(LISTS.explode("items", keep_empty=keep_empty, name="each"))
    run.feed([{"n": n, "items": items} for n, items in enumerate([[], ["a", "b"], None, ["c"]])])
    assert run.rows().fillna({"items": "-"}).to_numpy().tolist() == expected
    assert run.stats().loc["each", "filtered"] == (0 if keep_empty else 2)


def test_explode_needs_a_list():
    with pytest.raises(gs.Error, match="'n' is a long, not a list"):
        LISTS.explode("n")
