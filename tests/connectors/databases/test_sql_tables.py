"""A query as a lookup table and as fences, on SQLite and on PostGIS."""

from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.connectors.sql.database import SqlDatabase
from tests.connectors.databases.postgres import PASSWORD
from tests.connectors.pulled import trouble, values
from tests.scenes import FIX, fix, live, result, stored, until

pytest.importorskip("sqlalchemy")
SQUARE = "POLYGON ((0 0, 1 0, 1 1, 0 1, 0 0))"


@pytest.fixture
def fleet(database):
    database("CREATE TABLE owners (id text, owner text, tons bigint, built date)")
    database("INSERT INTO owners VALUES ('a', 'Ada', 5, '1999-12-31'), ('007', NULL, NULL, NULL)")
    database("CREATE TABLE zones (name text, depth bigint, outline text)")
    database(f"INSERT INTO zones VALUES ('dock', 12, '{SQUARE}')")
    return database


def offline(patch):
    patch.setattr(SqlDatabase, "ask", lambda *_: pytest.fail("it connected"))


def test_a_table_gives_its_columns_with_their_types(service, fleet):
    found = result(stored(service, [fix(0, id=id) for id in ("a", "007", "7")]).enrich(fleet.query("owners"), key="id"))
    assert found.loc[0, ["owner", "tons", "built"]].tolist() == ["Ada", 5, pd.Timestamp("1999-12-31", tz="UTC")]
    assert service.stats()["unmatched"].max() == 1


def test_a_key_is_found_in_any_letter_case(service, fleet):
    events = service.input(gs.inputs.Frame(pd.DataFrame({"ID": ["a"]})))
    assert result(events.enrich(fleet.query("owners"), key="ID", fields="Owner")).iloc[0].tolist() == ["a", "Ada"]


def test_a_stray_word_among_numbers_loses_no_row(service, sqlite):
    sqlite("CREATE TABLE owners (id, tons)")
    sqlite(f"INSERT INTO owners VALUES ('a', 'n/a'), {', '.join(f'({n}, {n})' for n in range(200))}")
    assert result(stored(service, [fix(0)]).enrich(sqlite.query("owners"), key="id"))["tons"].tolist() == ["n/a"]


def test_a_table_is_refreshed_and_outlasts_a_failure(service, fleet):
    stream, flow = live(service)
    flow = flow.enrich(fleet.query("owners"), key="id", refresh="10ms", name="owned")
    memory = flow.output(gs.outputs.Memory(last=1))
    service.start()

    def owner():
        stream.emit(fix(0))
        service.flush()
        return values(memory, "owner")

    assert owner() == ["Ada"]
    fleet("UPDATE owners SET owner = 'Bo'")
    until(lambda: owner() == ["Bo"])
    fleet("DROP TABLE owners")
    assert "the last good version stays: the table owners: the query failed" in trouble(service, "owned")
    assert owner() == ["Bo"]


def test_fences_are_kept_in_step(service, fleet):
    fences = gs.Geofences.read(fleet.query("zones"), refresh="10ms")
    assert [(fence.category, fence.name, fence.attributes) for fence in fences] == [("zones", "dock", {"depth": 12})]
    stream, flow = live(service)
    memory = flow.geofence(fences).output(gs.outputs.Memory(last=10))
    service.start()
    stream.emit(fix(0))
    until(lambda: values(memory, "fence"))
    fleet("DELETE FROM zones")
    until(lambda: len(values(memory, "fence")) == 2)
    assert values(memory, "transition", "cause")[1] == ("exit", "fence_changed")
    fleet(f"INSERT INTO zones VALUES ('quay', 3, '{SQUARE}')")
    until(lambda: "quay" in fences)


def test_sites_with_a_radius_are_circles(database):
    fences = gs.Geofences.read(database.query("SELECT 'buoy' AS name, 4.5 AS lon, 52 AS lat, 500 AS radius_m"))
    assert tuple(fences["buoy"].circle) == (4.5, 52, 500)


def test_fences_with_no_names_are_refused(fleet):
    with pytest.raises(gs.Error, match="set 'name' to the column that tells the fences apart: depth, outline"):
        gs.Geofences.read(fleet.query("SELECT depth, outline FROM zones"))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("outline", {}),
        ("ST_Buffer(outline, 0)", {}),
        ("ST_AsBinary(outline)", {"crs": 28992}),
        ("ST_AsText(outline)", {"crs": 28992}),
    ],
)
def test_postgis_fences_come_in_their_own_crs(service, sql, shape, options):
    sql("CREATE TABLE zones (code int, outline geometry(Polygon, 28992))")
    sql("INSERT INTO zones VALUES (7, ST_Transform(ST_MakeEnvelope(5, 52, 5.1, 52.1, 4326), 28992))")
    fences = gs.Geofences.read(sql.query(f"SELECT code, {shape} AS outline FROM zones"), name="code", **options)
    tagged = result(stored(service, [fix(0, 5.05, y=52.05), fix(1, 5.2, y=52.05)]).geotag(fences, choose="first"))
    assert (fences.crs, tagged["fences"].fillna("").tolist()) == ("EPSG:28992", ["7", ""])


@pytest.mark.slow
def test_a_geopackages_shapes_are_read_with_their_crs(sqlite):
    box = shapely.box(155_000, 463_000, 156_000, 464_000)
    gpd.GeoDataFrame({"name": ["town"]}, geometry=[box], crs=28992).to_file("zones.gpkg")
    fences = gs.Geofences.read(gs.Sql("sqlite:///zones.gpkg", "zones"))
    assert (fences.crs, fences["town"].shape.equals(box)) == ("EPSG:28992", True)


def test_what_is_for_an_input_is_refused_for_a_table():
    with pytest.raises(gs.Error, match="'every' is for a query that is an input"):
        gs.steps.Enrich(gs.Sql("sqlite:///a.db", "owners", every="1s"), key="id")


def built(service, fleet, monkeypatch):
    monkeypatch.setenv("WORD", PASSWORD)
    login = {"password": "${WORD}"} if "postgres" in fleet.url else {}
    pd.DataFrame([fix(0)]).to_csv("fixes.csv", index=False)
    flow = service.input(gs.inputs.File("fixes.csv"), FIX).enrich(
        fleet.query("owners", **login), key="id", name="owned"
    )
    flow = flow.filter("tons > 1").geotag(
        gs.Geofences.read(fleet.query("zones", **login)), choose="first", attributes="depth"
    )
    flow.output(gs.outputs.File("out.csv"))


def written():
    return pd.read_csv("out.csv").loc[0, ["owner", "fences", "fences_depth"]].tolist()


def test_a_file_is_loaded_checked_and_saved_with_no_connection(service, fleet, monkeypatch):
    built(service, fleet, monkeypatch)
    service.save(saved := Path("services/fleet.yaml"))
    text = saved.read_text()
    with monkeypatch.context() as patch:
        offline(patch)
        patch.delenv("WORD")
        loaded = gs.Service.load(saved)
        assert loaded.check() == []
        loaded.save(saved)
    assert saved.read_text() == text
    loaded.run()
    assert written() == ["Ada", "dock", 12]


def test_its_python_runs(service, fleet, monkeypatch):
    built(service, fleet, monkeypatch)
    code = service.to_python()
    assert code.count("gs.Sql(") == 2
    exec(code, {})
    assert written() == ["Ada", "dock", 12]


def test_a_form_keeps_a_query(service, fleet, monkeypatch):
    built(service, fleet, monkeypatch)
    step = service.description["owned"].element
    edited = gs.catalog.from_form(type(step), gs.catalog.to_form(step) | {"prefix": "its_"}, step)
    assert (edited.table, edited.prefix) == (step.table, "its_")


def test_start_verifies_the_recorded_fields(service, fleet, monkeypatch):
    built(service, fleet, monkeypatch)
    fleet("ALTER TABLE owners RENAME COLUMN tons TO tonnes")
    with pytest.raises(gs.Error, match="the table owners: there is no column 'tons'. Did you mean 'tonnes'"):
        service.run()
    fleet("ALTER TABLE owners ADD COLUMN tons text DEFAULT 'many'")
    with pytest.raises(gs.Error, match="row 1: tons: 'many' is not .* correct its 'fields'"):
        service.run()


UNLISTED = """
definitions: {fix: {track_id: id, time: t, geometry: {x: x, y: y}}}
geofences:
  zones: {sql: SELECT * FROM zones, url: "sqlite:///fleet.db"}
inputs:
  fixes: {type: file, path: fixes.csv, definition: fix}
steps:
  tagged: {type: geotag, from: fixes, fences: zones, choose: first, attributes: depth}
  owned: {type: enrich, from: tagged, key: id, table: {sql: SELECT * FROM owners, url: "sqlite:///fleet.db"}}
  heavy: {type: filter, from: owned, where: tons > 1}
outputs:
  out: {type: file, from: heavy, path: out.csv}
"""


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_file_that_lists_no_fields_is_checked_in_full_at_the_start(fleet, monkeypatch):
    pd.DataFrame([fix(0)]).to_csv("fixes.csv", index=False)
    Path("fleet.yaml").write_text(UNLISTED)
    with monkeypatch.context() as patch:
        offline(patch)
        loaded = gs.Service.load("fleet.yaml")
        assert [warning[:65] for warning in loaded.check()] == [
            "tagged: it, and all that reads it, can be checked only at the sta"
        ]
        assert loaded.problems() == {}
        loaded.save("again.yaml")
    loaded.run()
    assert written() == ["Ada", "dock", 12]
    again = gs.Service.load("again.yaml")
    assert again["heavy"].definition["tons"].type == "long"
    again.save("again.yaml")
    assert gs.Service.load("again.yaml").check() == []
    Path("fleet.yaml").write_text(UNLISTED.replace("tons >", "tonnes >"))
    with pytest.raises(gs.Error, match="step heavy: .*'tonnes'"):
        gs.Service.load("fleet.yaml").run()


@pytest.mark.parametrize("kind", ["numeric", "numeric(20, 0)"])
@pytest.mark.parametrize("keys", [["89314404000012345678", "89314404000012345679"], [10**17 + 1, 10**17 + 2]])
def test_long_numeric_keys_are_exact(service, sql, kind, keys):
    table = sql.query(f"SELECT {keys[0]}::{kind} AS k, 'Ada' AS owner")
    found = result(service.input(gs.inputs.Frame(pd.DataFrame({"k": keys}))).enrich(table, key="k"))
    assert found["owner"].fillna("").tolist() == ["Ada", ""]


def test_padding_is_dropped_and_an_infinite_time_is_null(service, sql):
    table = sql.query("SELECT 'a'::char(6) AS id, 'Ada' AS owner, 'infinity'::timestamptz AS u, '-infinity'::date AS d")
    found = result(stored(service, [fix(0)]).enrich(table, key="id")).iloc[0]
    assert (found["owner"], found[["u", "d"]].isna().all()) == ("Ada", True)


def test_fences_need_one_column_of_shapes(database):
    both = database.query(f"SELECT 'a' AS name, 'POINT (0 0)' AS label, '{SQUARE}' AS outline")
    with pytest.raises(gs.Error, match="several columns hold shapes. Set 'geometry'"):
        gs.Geofences.read(both)
    assert gs.Geofences.read(both, geometry="outline")["a"].shape.area == 1


def test_curves_are_named(sql):
    curve = "'CURVEPOLYGON(CIRCULARSTRING(0 0, 1 1, 0 0))'::geometry"
    with pytest.raises(gs.Error, match="'g' has curves.*ST_CurveToLine"):
        gs.Geofences.read(sql.query(f"SELECT 'a' AS name, {curve} AS g"))


def test_a_table_is_found_by_its_capitals(sql):
    for name in ("Zones", "zones"):
        sql(f"""CREATE TABLE work."{name}" AS SELECT '{name}' AS name, '{SQUARE}' AS outline""")
    names = ["work.Zones", '"work"."Zones"', "WORK.Zones", "work.zones", "work.ZONES"]
    found = [fence.name for name in names for fence in gs.Geofences.read(sql.query(name))]
    assert found == ["Zones", "Zones", "Zones", "zones", "zones"]


@pytest.mark.parametrize("test", ["in :names", "IN (:names)"])
def test_a_list_is_a_parameter(fleet, test):
    query = fleet.query(f"SELECT * FROM zones WHERE name {test}", params={"names": ["dock", "quay"]})
    assert [fence.name for fence in gs.Geofences.read(query)] == ["dock"]
    assert "depth" in gs.Definition.infer(query).fields


def test_a_variables_value_is_in_no_message(sql, monkeypatch):
    monkeypatch.setenv("WORD", "sesame")
    with pytest.raises(gs.Error, match=r'integer: "\*\*\*"'):
        gs.Geofences.read(sql.query("SELECT :word::int", params={"word": "${WORD}"}))
