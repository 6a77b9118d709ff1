import pandas as pd
import polars
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, fix, live, result, until

SOURCE = gs.testing.source(FIX)


def owners(table, records, **options):
    run = gs.testing.Harness(SOURCE.enrich(table, **options))
    run.feed(records)
    return run.rows()["owner"].fillna("-").tolist()


def test_unknown_and_empty_keys_give_nulls_and_are_counted():
    table = pd.DataFrame({"id": [None, "a", "b"], "owner": ["nobody", "Ada", "Bo"], "big": [0, 2**60 + 1, 2]})
    run = gs.testing.Harness(SOURCE.enrich(table, key="id", name="named"))
    run.feed([fix(0, id=key) for key in ("b", "z", None, "a")])
    assert run.rows()["owner"].fillna("-").tolist() == ["Bo", "-", "-", "Ada"]
    assert run.rows()["big"][3] == 2**60 + 1
    assert run.stats().loc["named", ["accepted", "unmatched"]].tolist() == [4, 2]


def test_a_number_on_either_side_matches_as_numbers():
    texts = pd.DataFrame({"code": ["007", "8.0", "x", str(2**60 + 1)], "owner": ["seven", "eight", "ex", "long"]})
    numbers = [fix(0, n=n) for n in (7, 8, 9, 2**60 + 1, 2**60)]
    assert owners(texts, numbers, key="n", table_key="code") == ["seven", "eight", "-", "long", "-"]
    table = pd.DataFrame({"id": [7, 8.5], "owner": ["seven", "half"]})
    assert owners(table, [fix(0, id=key) for key in ("007", "8.50", "x")], key="id") == ["seven", "half", "-"]


def test_text_on_both_sides_matches_exactly(folder):
    (folder / "owners.csv").write_text("ID;owner\n007;Bond\n7;seven\n")
    assert owners("owners.csv", [fix(0, id=key) for key in ("7", "007", "07")], key="id") == ["seven", "Bond", "-"]


def test_a_file_of_plain_numbers_does_not_join_two_text_ids(folder):
    (folder / "owners.csv").write_text("id,owner\n367000140,Ada\n12345678901234567,Bo\n")
    records = [fix(0, id=key) for key in ("367000140", "12345678901234567", "12345678901234568")]
    assert owners("owners.csv", records, key="id") == ["Ada", "Bo", "-"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,owner\na,1\nb,2\na,3\n", {}, "the key 'a' stands more than once"),
        ("n,owner\n7,1\n007,2\n", {"key": "n"}, "the key '7' stands more than once"),
        ("ident,owner\na,1\n", {}, "there is no field 'id'"),
        ("id,owner\na,1\n", {"fields": ["ownr"]}, "Did you mean 'owner'"),
        ("id,x\na,1\n", {}, "overwrite the events' own 'x'. Set a prefix"),
        ("id,owner\na,1\n", {"key": "idd"}, "Did you mean 'id'"),
        ("id,owner\na,1\nb,2,3\n", {}, "record 2"),
        (None, {}, "there is no file"),
    ],
)
def test_mistakes(folder, text, options, message):
    if text:
        (folder / "table.csv").write_text(text)
    with pytest.raises(gs.Error, match=message):
        SOURCE.enrich("table.csv", **{"key": "id", **options})


def test_a_column_is_text_if_any_of_its_values_is(folder):
    rows = "".join(f"k{number},{number}\n" for number in range(12_000))
    (folder / "table.csv").write_text(f"id,owner\n{rows}a,12B\n")
    assert owners("table.csv", [fix(0), fix(0, id="k7")], key="id") == ["12B", "7"]


def test_fields_and_prefix():
    table = pd.DataFrame({"id": ["a"], "x": [1], "unused": [2]})
    assert list(SOURCE.enrich(table, key="id", fields="x", prefix="home_").definition.fields)[5:] == ["home_x"]


def test_a_refresh_brings_new_values_and_a_failed_one_keeps_the_old(service, folder):
    def save(text):
        (folder / "new.csv").write_text(text)
        (folder / "new.csv").replace(folder / "owners.csv")

    def owner_now():
        stream.emit(fix(0))
        service.flush()
        return memory.to_pandas()["owner"].item()

    save("id,owner\na,Ada\n")
    stream, fixes = live(service)
    memory = fixes.enrich("owners.csv", key="id", refresh="10ms", name="named").output(gs.outputs.Memory(last=1))
    service.start()
    assert owner_now() == "Ada"
    save("id,owner\na,Bo\n")
    until(lambda: owner_now() == "Bo")
    save("id,owner\na,Cy\na,Di\n")
    until(lambda: "stands more than once" in str(service.stats().loc["named", "error"]))
    until(lambda: service.stats().loc["named", "table_age"] > 0.05)
    assert owner_now() == "Bo"
    save("id,owner\na,Ed\n")
    until(lambda: owner_now() == "Ed")
    assert pd.isna(service.stats().loc["named", "error"])


def test_a_dataframe_is_refreshed_too(service):
    table = pd.DataFrame({"id": ["a"], "owner": ["Ada"]})
    stream, fixes = live(service)
    memory = fixes.enrich(table, key="id", refresh="10ms").output(gs.outputs.Memory(last=1))
    service.start()
    table.loc[0, "owner"] = "Bo"
    assert until(lambda: (stream.emit(fix(0)), service.flush(), memory.to_pandas()["owner"].item() == "Bo")[2])


@pytest.mark.parametrize("keys", [["2020-06-30", "2020-07-01"], ["TRUE", "FALSE"], ["1.1", "1.10"]])
def test_text_keys_match_the_same_text_whatever_it_looks_like(folder, keys):
    (folder / "table.csv").write_text(f"id,owner,built\n{keys[0]},Ada,03/04/2025\n{keys[1]},Bo,04/03/2025\n")
    run = gs.testing.Harness(SOURCE.enrich("table.csv", key="id"))
    run.feed([fix(0, id=key) for key in keys])
    assert run.rows()[["owner", "built"]].to_numpy().tolist() == [["Ada", "03/04/2025"], ["Bo", "04/03/2025"]]


def test_a_table_may_begin_with_no_rows(folder):
    (folder / "table.csv").write_text("id,owner\n")
    assert owners("table.csv", [fix(0)], key="id") == ["-"]


def test_several_keys_match_together_and_never_run_into_each_other(folder):
    (folder / "owners.dat").write_text("a/|1|slash\na|1|one\na|2|two\nb||none\n")
    records = [fix(0, id=key, n=n) for key, n in [("a", 2), ("a/", 1), ("a", 3), ("b", None), ("a", 1)]]
    options = {
        "key": ["id", "n"],
        "table_key": ["van", "trip"],
        "format": {"type": "csv", "columns": ["van", "trip", "owner"]},
    }
    assert owners("owners.dat", records, **options) == ["two", "slash", "-", "-", "one"]
    with pytest.raises(gs.Error, match="the key 'a', '1' stands more than once in the columns 'id', 'n'"):
        SOURCE.enrich(pd.DataFrame({"id": ["a", "a"], "n": [1, 1], "owner": ["x", "y"]}), key=["id", "n"])
    with pytest.raises(gs.Error, match="table_key: it should name a column for each key"):
        SOURCE.enrich("owners.dat", key=["id", "n"], table_key="van")


def test_a_key_that_the_table_lacks_points_at_table_key():
    with pytest.raises(gs.Error, match="table_key: there is no field 'id'. Choose from: van, owner"):
        SOURCE.enrich(pd.DataFrame({"van": ["a"], "owner": ["x"]}), key="id")


def test_fences_are_a_table_that_follows_their_edits(folder):
    zones = gs.Geofences()
    zones.add("yard", shapely.box(0, 0, 1, 1), limit=5)
    flow = SOURCE.geofence(zones).enrich(zones, key=["fence_category", "fence"])
    run = gs.testing.Harness(flow)
    run.feed([fix(0, x=0.5)])
    zones.add("yard", shapely.box(0, 0, 1, 1), limit=8)
    run.restart()
    run.feed([fix(1, x=0.5, id="b")])
    assert run.rows()["limit"].tolist() == [5, 8]
    service = gs.Service("limits")
    (folder / "fixes.csv").write_text("zone\nyard\n")
    service.input(gs.inputs.File("fixes.csv")).enrich(zones, key="zone").output(gs.outputs.File("out.csv"))
    service.save("limits.yaml")
    gs.Service.load("limits.yaml").run()
    assert (folder / "out.csv").read_text() == "zone,limit\nyard,8\n"


def test_a_polars_frame_is_a_table_an_input_and_a_push():
    table, events = polars.DataFrame({"id": ["a"], "owner": ["Ada"]}), polars.DataFrame([fix(0), fix(1, id="b")])
    assert owners(table, [fix(0)], key="id") == ["Ada"]
    assert list(gs.Definition.infer(events).fields) == list(FIX.fields)
    assert result(gs.Service("stored").input(gs.inputs.Frame(events), FIX))["id"].tolist() == ["a", "b"]
    service, seen = gs.Service("pushed"), gs.outputs.Memory(last=9)
    live(service, name="fixes")[1].output(seen)
    service.start()
    service.push("fixes", events)
    until(lambda: len(seen.to_pandas()) == 2)
