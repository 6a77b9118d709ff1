"""A query as an input, on SQLite and on PostGIS."""

import itertools
import json
import random
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.connectors.base import bookmark
from geostreamz.connectors.sql import input, position
from geostreamz.connectors.sql.database import SqlDatabase
from tests.connectors.databases.postgres import PASSWORD
from tests.connectors.pulled import more, started, trouble, values
from tests.connectors.wires import health, relay
from tests.scenes import until
from tests.servers import free_port

pytest.importorskip("sqlalchemy")
ROW = gs.Definition("row", fields={"id": "long", "t": "date", "n": "long"})
NOON = pd.Timestamp("2024-01-01 12:00")


@pytest.fixture
def polls(monkeypatch):
    """A list that grows with each query, and holds how many rows that gave."""
    counts, ask = [], SqlDatabase.ask

    def counted(*arguments):
        counts.append(len((result := ask(*arguments)).rows))
        return result

    monkeypatch.setattr(SqlDatabase, "ask", counted)
    return counts


def table(database):
    """Make the table, and return what adds rows of an id, seconds after noon, and a number."""
    database("CREATE TABLE fixes (id bigint, t timestamp, n bigint)")

    def add(*rows):
        texts = (f"({id}, '{NOON + pd.Timedelta(seconds=t)}', {n})" for id, t, n in rows)
        database(f"INSERT INTO fixes VALUES {', '.join(texts)}")

    return add


def settled(service, memory, polls, *names):
    more(polls, 4)
    service.flush()
    return values(memory, *names)


@pytest.mark.parametrize("by", ["id", "T", None])
def test_each_row_comes_once(service, database, polls, by):
    add = table(database)
    add((1, 0, 10), (2, 0, 20))
    memory = started(service, database.query("SELECT * FROM fixes; -- all", incremental=by, every="5ms"), ROW)
    assert sorted(settled(service, memory, polls, "n")) == [10, 20]
    add((3, 0, 30), (4, 1, 40))
    assert sorted(settled(service, memory, polls, "n")) == [10, 20, 30, 40]
    assert min(values(memory, "t")) == NOON.tz_localize("UTC")


@pytest.mark.parametrize("by", ["id", "t"])
def test_a_row_that_commits_after_a_later_one_is_read(service, database, polls, by):
    add = table(database)
    add((1, 1, 1), (3, 3, 3))
    memory = started(service, database.query("fixes", incremental=by, every="5ms"), ROW)
    more(polls)
    add((2, 2, 2))
    assert settled(service, memory, polls, "n") == [1, 3, 2]


def test_after_the_overlap_only_the_newest_value_is_read_again(service, database, polls):
    table(database)(*((n, n // 2, n) for n in range(10)))
    memory = started(service, database.query("fixes", incremental="t", every="5ms", overlap="20ms"), ROW)
    until(lambda: polls[-1] == 2)
    assert sorted(settled(service, memory, polls, "n")) == list(range(10))


def test_a_time_in_the_future_hides_no_row(service, database, polls, monkeypatch):
    monkeypatch.setattr(position, "MOST_ROWS_READ_AGAIN", 1)
    add = table(database)
    add((1, 0, 1), (2, 1, 2), (3, 4e9, 3), (4, 5e9, 4))
    memory = started(service, database.query("fixes", incremental="t", every="5ms", overlap="1ms"), ROW)
    more(polls, 5)
    add((5, 2, 5))
    assert settled(service, memory, polls, "n") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("options", "wanted"), [({"incremental": "id"}, [1]), ({"incremental": "t", "key": "id"}, [1])]
)
def test_a_row_that_is_changed_in_place_does_not_come_again(service, database, polls, options, wanted):
    table(database)((1, 0, 1))
    memory = started(service, database.query("fixes", every="5ms", **options), ROW)
    more(polls)
    database("UPDATE fixes SET n = 2")
    assert settled(service, memory, polls, "n") == wanted


def test_a_snapshot_gives_what_was_added_changed_and_removed(service, database, polls):
    table(database)((1, 0, 1), (2, 0, 2))
    memory = started(service, database.query("fixes", every="5ms", snapshot=True, key="id"), ROW)
    for statement in ("UPDATE fixes SET n = 5 WHERE id = 1", "DELETE FROM fixes WHERE id = 2"):
        more(polls)
        database(statement)
    found = settled(service, memory, polls, "n", "change")
    assert found == [(1, "added"), (2, "added"), (5, "changed"), (2, "removed")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_row_is_lost_or_repeated_through_ties_pages_and_crashes(request, database, folder, monkeypatch, polls, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(input, "ROWS_OF_A_PAGE", chance.choice([2, 5]))
    for module in (input, position):
        monkeypatch.setattr(module, "MOST_ROWS_READ_AGAIN", (1, 3, 1000)[seed])
    monkeypatch.setattr(bookmark, "MOST_ROWS_OF_A_POLL", 3)
    add, rows, t = table(database), [], 0
    source = database.query("fixes", incremental="t", every="5ms", overlap=("1ms", "1min")[seed % 2])

    def written():
        return Counter((row["id"], row["n"]) for row in map(json.loads, Path("out.jsonl").read_text().splitlines()))

    for _ in range(4):
        service = gs.Service(request.node.nodeid, state=folder / "state")
        service.input(source, ROW, name="feed").output(gs.outputs.File("out.jsonl"))
        service.start()
        request.addfinalizer(lambda service=service: service.stop(drain=False))
        for _ in range(4):
            times = [t := t + (chance.random() < 0.25) for _ in range(chance.randint(1, 12))]
            rows += (new := [(chance.randrange(2), time, time) for time in times])  # many are just the same
            add(*new)
            more(polls, chance.randrange(4))
        service.stop(drain=chance.random() < 0.5)
    service.start()
    until(lambda: service.stats().loc["feed", "in"] >= len(rows))
    more(polls, 20)
    service.stop()
    assert written() == Counter((id, n) for id, _, n in rows)


def test_a_value_reaches_the_database_only_as_a_parameter(service, database, polls):
    nasty = "x'); DROP TABLE fixes; -- :n %s"
    database('CREATE TABLE fixes ("the ""id"" %" text, n bigint)')
    database(f"INSERT INTO fixes VALUES ('{nasty.replace(chr(39), chr(39) * 2)}', 1), ('a', 2)")
    text = """SELECT * FROM fixes WHERE "the ""id"" %" = :wanted AND '{"a":1} :b' LIKE '%:b'"""
    source = database.query(text, params={"wanted": nasty}, incremental='the "id" %', every="5ms", overlap="1ms")
    memory = started(service, source, gs.Definition(fields={"n": "long"}))
    more(polls, 5)
    assert (settled(service, memory, polls, "n"), health(service, "feed")) == ([1], "connected")
    assert len(database("SELECT * FROM fixes")) == 2


@pytest.mark.parametrize("statement", ["DELETE FROM fixes RETURNING *", "DROP TABLE fixes"])
def test_a_query_cannot_write(service, database, statement):
    table(database)((1, 0, 1))
    with pytest.raises(gs.Error, match="read-?only"):
        started(service, database.query(statement), ROW)
    assert len(database("SELECT * FROM fixes")) == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("missing", {}, "the query failed: .*missing"),
        ("fixes", {"incremental": "idd"}, "incremental: there is no column 'idd'. Did you mean 'id'"),
        ("SELECT id FROM fixes", {}, "the definition: there is no column 't'"),
    ],
)
def test_a_mistake_fails_the_start_even_if_it_may_wait(service, database, text, options, message):
    table(database)
    with pytest.raises(gs.Error, match=message):
        started(service, database.query(text, wait_for_source=True, **options), ROW.copy(time="t"))


def test_a_slow_query_is_given_up(service, database):
    endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT max(n) AS n FROM c"
    with pytest.raises(gs.Error, match="the query took over 0.05 s"):
        started(service, database.query(endless, timeout="50ms"), ROW)


def test_a_missing_sqlite_file_is_not_made_and_can_be_waited_for(service, sqlite, folder):
    source = gs.Sql("sqlite:///later.db", "fixes", every="5ms")
    with pytest.raises(gs.Error, match="there is no database .*later.db"):
        started(service, source, ROW)
    assert not (folder / "later.db").exists()
    memory = started(service, source.copy(wait_for_source=True), ROW)
    table(sqlite)((1, 0, 1))
    (folder / "fleet.db").rename(folder / "later.db")
    assert until(lambda: values(memory, "n")) == [1]


def test_an_outage_shows_and_then_passes_with_no_row_lost(service, sql):
    add, port = table(sql), free_port()
    add((1, 0, 1))
    source = gs.Sql(
        sql.url.replace(str(sql.port), str(port)), "fixes", password=PASSWORD, incremental="id", every="5ms"
    )
    with relay(port, sql.port):
        memory = started(service, source, ROW)
        until(lambda: values(memory, "n"))
    assert trouble(service)
    assert health(service, "feed") != "connected"
    add((2, 0, 2))
    with relay(port, sql.port):
        until(lambda: values(memory, "n") == [1, 2] and health(service, "feed") == "connected")


def test_a_password_in_the_url_works_and_is_not_shown_saved_or_logged(service, sql, folder, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    table(sql)((1, 0, 1))
    wrong = gs.Sql(sql.url.replace("fleet@", "fleet:sesame@"), "fixes", wait_for_source=True)
    with pytest.raises(gs.Error, match="password authentication failed") as refused:
        started(service, wrong, ROW)
    with pytest.raises(gs.Error, match="secret") as unsaved:
        service.save("service.yaml")
    assert "sesame" not in f"{wrong!r} {service!r} {refused.value} {unsaved.value} {caplog.text}"
    monkeypatch.setenv("WORD", PASSWORD.replace(" ", "%20"))
    memory = started(service, gs.Sql(sql.url.replace("fleet@", "fleet:${WORD}@"), "fixes"), ROW)
    assert until(lambda: values(memory, "n")) == [1]
    service.stop()
    service.save("service.yaml")
    assert not [file for file in folder.rglob("*") if file.is_file() and b"sesame" in file.read_bytes()]


@pytest.mark.parametrize(
    "url",
    [
        "nosuch://me:sesame@127.0.0.1/d",
        "mysql+pymysql://me:open@sesame@127.0.0.1/d",
        "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dsesame",
        "mysql://me:sesame@127.0.0.1:port/d",
    ],
)
def test_a_url_that_cannot_be_used_keeps_its_password(service, url):
    with pytest.raises(gs.Error, match="url: ") as raised:
        started(service, source := gs.Sql(url, "fixes"), ROW)
    assert "sesame" not in f"{source!r} {raised.value}"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("fleet.db", "fixes"), {}, "url: it should be a URL such as"),
        (("sqlite:///a.db",), {}, "'sql' is missing"),
        (("sqlite:///a.db", "fixes"), {"params": {"a": 1}}, "the query has no :a"),
        (("sqlite:///a.db", "fixes"), {"snapshot": True}, "a snapshot needs 'key'"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(arguments, options, message):
    with pytest.raises(gs.Error, match=re.escape(message)):
        gs.Sql(*arguments, **options)


def test_an_sqlite_path_keeps_its_meaning_in_a_file_elsewhere(service, sqlite, folder, monkeypatch):
    table(sqlite)((1, 0, 1))
    service.input(gs.Sql("sqlite:///fleet.db", "fixes"), ROW).output(gs.outputs.File("out.csv"))
    assert 'gs.inputs.Sql("sqlite:///fleet.db", sql="fixes")' in service.to_python()
    service.save("services/a.yaml")
    assert "url: sqlite:///../fleet.db" in (folder / "services/a.yaml").read_text()
    monkeypatch.chdir(folder.parent)
    loaded = gs.Service.load(folder / "services/a.yaml")
    assert loaded.description["fixes"].element.sample(1) == [{"id": 1, "t": str(NOON), "n": 1}]


def test_a_definition_is_inferred(database):
    database("CREATE TABLE fixes (id text, t timestamp, lon float8, lat float8, n bigint, shape text)")
    database("INSERT INTO fixes VALUES ('007', '2024-01-01 12:00:00', 4.5, 52, 9007199254740993, 'POINT (1 2)')")
    found = gs.Definition.infer(database.query("fixes"), track_id="id", time="t", x="lon", y="lat")
    types = [field.type for field in found.fields.values()]
    assert (found.name, types) == ("fixes", ["string", "date", "double", "double", "long", "geometry"])


@pytest.mark.parametrize(
    ("column", "crs"), [("geometry(Point, 28992)", "EPSG:28992"), ("geometry(Point, 102003)", "ESRI:102003")]
)
def test_postgis_gives_the_crs_even_of_an_empty_table(sql, column, crs):
    sql(f"CREATE TABLE fixes (n int, ok boolean, t timestamptz, place {column})")
    found = gs.Definition.infer(sql.query("fixes"))
    assert (found.crs, [field.type for field in found.fields.values()]) == (
        crs,
        ["integer", "boolean", "date", "geometry"],
    )


@pytest.mark.parametrize("shape", ["place", "ST_Force2D(place)", "ST_AsEWKB(place)", "ST_AsEWKT(place)"])
def test_postgis_shapes_come_with_their_srid(service, sql, shape):
    sql("CREATE TABLE fixes (n int, t timestamptz, place geometry(Point, 28992), photo bytea, tags jsonb, d numeric)")
    sql("""INSERT INTO fixes VALUES (1, '2024-01-01 12:00Z', 'SRID=28992;POINT(9 8)', '\\xff00', '{"a": 1}', 1.5)""")
    source = sql.query(f"SELECT n, t, {shape} AS place, photo, tags, d FROM fixes", incremental="t")
    definition = gs.Definition.infer(source, time="t")
    assert definition.crs == "EPSG:28992"
    with pytest.raises(gs.Error, match="'place' is in the CRS EPSG:28992, but the definition says EPSG:4326"):
        started(service, source, gs.Definition(fields={"place": "geometry"}, geometry="place"))
    memory = started(service, source, definition)
    found = until(lambda: values(memory, "t", "place", "photo", "tags", "d"))
    assert found == [(NOON.tz_localize("UTC"), shapely.Point(9, 8), "ff00", {"a": 1}, 1.5)]


def test_shapes_of_two_srids_are_refused(sql):
    both = " UNION ALL ".join(f"SELECT 'SRID={srid};POINT(1 2)'::geometry AS place" for srid in (4326, 3857))
    with pytest.raises(gs.Error, match="several SRIDs, such as 3857 and 4326"):
        gs.Definition.infer(sql.query(both))


def test_points_fill_x_and_y(service, sql):
    definition = gs.Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y"})
    memory = started(service, sql.query("SELECT ST_MakePoint(:x::float8, 52)::geography", params={"x": 4}), definition)
    assert until(lambda: values(memory, "x", "y")) == [(4, 52)]


def test_with_no_definition_one_is_inferred_from_the_first_rows(service, database):
    table(database)(*zip(range(3), itertools.count(), itertools.count(5)))
    memory = started(service, database.query("fixes", incremental="id"), None)
    service.stop()
    assert values(memory, "n") == [5, 6, 7]


@pytest.mark.parametrize(
    ("kind", "first", "later"),
    [
        ("bigint", [1_700_000_000, 4_102_444_800], [1_700_000_070]),
        ("bigint", [4_102_444_800_000], [1_700_000_070_000]),
        ("integer", [1, ""], [2, 3]),
        ("integer", [""], [2, 3]),
        ("text", ["8", "9"], ["10", "11"]),
        ("text", ["2024-01-01T00:00:00"], ["2024-01-01 00:05:00"]),
        ("text", ["2024-10-27T02:50:00+02:00"], ["2024-10-27T02:10:00+01:00", "2024-10-26T23:00:00-05:00"]),
        ("timestamp", ["2024-01-01 00:00:00", "infinity"], ["2024-01-01 00:05:00"]),
    ],
)
def test_no_value_hides_later_rows(service, database, polls, kind, first, later):
    if ("" in first and "postgres" in database.url) or ("infinity" in first and "sqlite" in database.url):
        pytest.skip("the database has no such value")
    database(f"CREATE TABLE fixes (t {kind}, n bigint)")
    rows = [f"('{value}', {n})" for n, value in enumerate(first + later)]
    database(f"INSERT INTO fixes VALUES {', '.join(rows[: len(first)])}")
    source = database.query("fixes", incremental="t", every="5ms", overlap="1ms")
    memory = started(service, source, gs.Definition(fields={"n": "long"}))
    more(polls, 4)
    database(f"INSERT INTO fixes VALUES {', '.join(rows[len(first) :])}")
    assert sorted(settled(service, memory, polls, "n")) == list(range(len(rows)))


def test_dates_that_do_not_sort_are_refused(service, sqlite, polls):
    sqlite("CREATE TABLE fixes AS SELECT '2024-09-30' AS t, 1 AS n")
    started(service, sqlite.query("fixes", incremental="t", every="5ms", overlap="1ms"), ROW)
    more(polls, 4)
    sqlite("INSERT INTO fixes VALUES ('10/1/2024', 2)")
    assert re.search("the column 't' has the value '10/1/2024'.* Poll by", trouble(service))


def test_columns_outside_the_definition_repeat_no_row(service, database, polls):
    table(database)((1, 0, 1))
    source = database.query("SELECT *, random() AS r FROM fixes", incremental="t", every="5ms")
    memory = started(service, source, ROW)
    more(polls)
    database("ALTER TABLE fixes ADD COLUMN z int")
    assert settled(service, memory, polls, "n") == [1]
