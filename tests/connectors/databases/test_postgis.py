import contextlib
import socket
import socketserver
import threading

import pytest
import shapely

import geostreamz as gs
from geostreamz.runtime.checkpoint import coordinator
from tests.connectors.brokers import trouble
from tests.connectors.databases.postgres import PASSWORD
from tests.connectors.databases.table_rows import EVERYTHING, FULL, ODD_NAME, SHAPED, shuffled_fixes
from tests.scenes import FIX, at, counts, fix, live, stored, until
from tests.servers import free_port

psycopg = pytest.importorskip("psycopg")
COLUMNS = "id text, t timestamptz, x float8, y float8, n bigint"


def test_a_new_table_has_every_type_and_names_and_values_stay_text(service, sql):
    stream, events = live(service, EVERYTHING)
    events.output(sql.output(f"work.{ODD_NAME}"))
    service.start()
    stream.emit([FULL, {ODD_NAME: None}])
    service.stop()
    table = psycopg.sql.Identifier("work", ODD_NAME).as_string()
    full, empty = sql(f"SELECT * FROM {table} ORDER BY fid_")
    assert (*full[1:-1], shapely.from_wkb(full[-1])) == tuple(FULL.values())
    assert set(empty[1:]) == {None}
    assert sql("SELECT srid FROM geometry_columns") == [(4326,)]
    assert sql("SELECT count(*) FROM pg_indexes WHERE schemaname = 'work' AND indexdef LIKE '%gist%'") == [(1,)]


@pytest.mark.parametrize("batch_rows", [1, 7, 1000])
def test_latest_keeps_each_tracks_newest_whatever_the_batches(service, sql, batch_rows):
    records, newest = shuffled_fixes()
    service.batch_rows = batch_rows
    stream, fixes = live(service)
    fixes.output(sql.output(mode="latest"))
    service.start()
    for start in range(0, len(records), batch_rows):
        stream.emit(records[start : start + batch_rows])
        service.flush()
    stream.emit(fix(0, id=None))
    service.stop()
    assert sql("SELECT id, n, ST_X(geom) FROM work.fixes ORDER BY id") == newest
    assert service.rejects()["reason"].tolist() == ["id: the key is empty."]


@pytest.mark.parametrize("mode", ["append", "latest"])
def test_a_refused_row_is_one_reject_and_the_rest_are_written_in_one_transaction(service, sql, mode):
    sql("CREATE TABLE work.ids (n int PRIMARY KEY); INSERT INTO work.ids VALUES (0), (7)")
    sql(
        "CREATE TABLE work.fixes (id varchar(3) UNIQUE, t timestamp, x float8 CHECK (x > 0), y float8, "
        "n int REFERENCES work.ids DEFERRABLE INITIALLY DEFERRED, "
        "geom geometry(Point, 4326), made xid8 DEFAULT pg_current_xact_id())"
    )
    records = [fix(0), fix(1, -1), fix(2, id="long"), fix(3, id="\0"), fix(4, id="b", n=2**40), fix(5, id="c", n=1)]
    stream, fixes = live(service)
    fixes.output(sql.output(mode=mode), name="out")
    service.start()
    stream.emit([*records, fix(6, id="d", n=7)])
    service.stop()
    assert sql("SELECT id, t FROM work.fixes ORDER BY id") == [
        (id, at(t).tz_localize(None)) for id, t in (("a", 0), ("d", 6))
    ]
    assert sql("SELECT count(DISTINCT made::text) FROM work.fixes") == [(1,)]
    words = ["check constraint", "too long", "NUL", "out of range", "foreign key"]
    assert all(word in reason for word, reason in zip(words, service.rejects()["reason"], strict=True))
    assert counts(service, "out") == [7, 2, 0, 0, 5, 2]


@pytest.mark.parametrize("kind", ["geometry(Point, 3857)", "geometry(MultiPoint, 2263)", "geography", "geometry"])
def test_points_reach_an_existing_column_in_its_own_crs(service, sql, kind):
    sql(f'CREATE TABLE work.fixes ("ID" text, t timestamptz, x float8, y numeric, n text, place {kind})')
    stored(service, [fix(0, -74, y=40.7)]).output(sql.output())
    service.run()
    (place,) = sql("SELECT ST_X(p), ST_Y(p) FROM work.fixes, ST_Centroid(ST_Transform(place::geometry, 4326)) p")
    assert place == pytest.approx((-74, 40.7), abs=1e-5)
    assert any("is transformed" in notice for notice in service.notices()) == ("," in kind)


def test_a_shape_of_another_kind_is_a_reject(service, sql):
    sql("CREATE TABLE work.fixes (id text, shape geometry(MultiPolygon, 4326))")
    shapes = [shapely.box(0, 0, 1, 1), shapely.Point(0, 0), None]
    stored(service, [{"id": "a", "shape": shape} for shape in shapes], SHAPED).output(sql.output())
    service.run()
    assert sql("SELECT ST_Area(shape) FROM work.fixes") == [(1,), (None,)]
    assert service.rejects()["reason"].tolist() == ["shape: it is a POINT, and the column holds MULTIPOLYGON."]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (COLUMNS.replace("n bigint", "m bigint"), "no column 'n'"),
        (COLUMNS.replace("timestamptz", "date"), "column 't' is date"),
        (f"{COLUMNS}, owner text NOT NULL", "'owner' needs a value"),
        (f"{COLUMNS}, geom geometry(Polygon, 4326)", "holds POLYGON"),
        (f"{COLUMNS}, geom geometry(PointZ, 4326)", "demands heights"),
        (COLUMNS, "needs a unique key. Run: CREATE UNIQUE INDEX"),
    ],
)
def test_a_table_that_does_not_fit_fails_the_start(service, sql, columns, message):
    sql(f"CREATE TABLE work.fixes ({columns})")
    live(service)[1].output(sql.output(mode="latest"))
    with pytest.raises(gs.Error, match=message):
        service.start()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://fleet:hidden@{}/postgres", "password authentication failed"),
        ("postgresql://fleet:is@hidden@{}/postgres", "should be a URL"),
        ("postgresql://fleet:hidden%zz@{}/postgres", "should be a URL"),
        ("postgresql://fleet:open%20sesame@{}/nothing", 'database "nothing" does not exist'),
        ("postgresql://fleet:open%20sesame@{}/template1", "CREATE EXTENSION postgis"),
        ("postgresql://fleet:open%20sesame@{}/postgres?sslmode=require", "certificate verify failed"),
    ],
)
def test_a_login_that_will_not_do_fails_the_start_and_shows_no_password(service, sql, url, message):
    output = live(service)[1].output(sql.output(url=url.format(f"127.0.0.1:{sql.port}"), password=None))
    with pytest.raises(gs.Error, match=message) as raised:
        service.start()
    assert not any(word in f"{raised.value} {output!r} {output.destination}" for word in ("hidden", "sesame"))


def test_tls_with_a_private_ca(service, sql):
    live(service)[1].output(sql.output(tls=sql.tls))
    service.start()
    assert (True,) in sql(
        "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'geostreamz'"
    )


@pytest.mark.parametrize("in_url", [True, False])
def test_another_machine_is_verified_unless_the_url_says_otherwise(service, sql, monkeypatch, in_url):
    # The system takes 127.1 for the loopback address, and we take it for the name of another machine.
    monkeypatch.setenv("PGHOST", "127.0.0.1" if in_url else "127.1")
    url = f"postgresql://fleet@{'127.1' if in_url else ''}/postgres?port={sql.port}"
    fixes = live(service)[1]
    fixes.output(sql.output(url=url), name="out")
    with pytest.raises(gs.Error, match=r"certificate verify failed.*sslmode=disable"):
        service.start()
    fixes.output(sql.output(url=f"{url}&sslmode=disable"), name="out")
    service.start()
    assert service.stats().loc["out", "health"] == "connected"


def test_a_dropped_connection_loses_no_row(service, sql):
    stream, fixes = live(service)
    fixes.output(sql.output())
    service.start()
    sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'geostreamz'")
    stream.emit([fix(n, n=n) for n in range(3)])
    service.flush()
    assert sql("SELECT n FROM work.fixes ORDER BY fid") == [(0,), (1,), (2,)]


def test_a_database_that_is_down_at_first_and_a_lost_answer_to_a_commit_double_nothing(service, sql):
    cut, port = threading.Event(), free_port()

    class Relay(socketserver.BaseRequestHandler):
        """Hangs up once, in place of the answer to a commit of rows."""

        def handle(self):
            with socket.create_connection(("127.0.0.1", sql.port)) as server, contextlib.suppress(OSError):
                threading.Thread(target=self.forward, args=(server,), daemon=True).start()
                has_rows = False
                while answer := server.recv(65536):
                    has_rows |= b"COPY 2" in answer
                    if has_rows and b"COMMIT" in answer and not cut.is_set():
                        return cut.set()
                    self.request.sendall(answer)
            return None

        def forward(self, server):
            with contextlib.suppress(OSError):
                while request := self.request.recv(65536):
                    server.sendall(request)

    stream, fixes = live(service)
    fixes.output(sql.output(url=f"postgresql://fleet@127.0.0.1:{port}/postgres?sslmode=disable"), name="out")
    service.start()
    stream.emit([fix(0, n=1), fix(1, n=2)])
    assert "refused" in trouble(service, "out")
    with socketserver.ThreadingTCPServer(("127.0.0.1", port), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            until(lambda: service.stats().loc["out", "out"] == 2)
        finally:
            service.stop()
            relay.shutdown()
    assert (cut.is_set(), sql("SELECT n FROM work.fixes ORDER BY fid")) == (True, [(1,), (2,)])


def test_a_paced_replay_writes_nothing(service, sql):
    stored(service, [fix(0)], speed=1000).output(sql.output())
    service.run()
    assert (len(service.withheld()), sql("SELECT to_regclass('work.fixes')")) == (1, [(None,)])


@pytest.mark.parametrize(("options", "kept"), [({}, [1, 3]), ({"id_field": "uid", "key": "uid"}, [0, 1, 2, 3, 4])])
def test_a_replay_after_a_crash_leaves_a_keyed_table_as_it_would_be(sql, tmp_path, monkeypatch, options, kept):
    monkeypatch.setattr(coordinator, "SHORTEST_SECONDS", 3600)
    monkeypatch.setattr(coordinator, "LONGEST_SECONDS", 3600)
    lots = [[fix(0, id="b"), fix(5, id="b", n=1)], [fix(5, n=2), fix(5, n=3), fix(1, n=4)], []]
    for lot in lots:
        service = gs.Service("replayed", state=tmp_path / "state")
        service.input(gs.inputs.Push(), FIX, name="feed").output(sql.output(mode="latest", **options), name="out")
        service.start()
        for record in lot:
            service.push("feed", [record])
            service.flush()
        service.flush()
        service.stop(drain=lot is lots[0])
    assert sql("SELECT n FROM work.fixes ORDER BY n") == [(n,) for n in kept]


def run_with_state(output, state, records, *, crashes, change=lambda flow: flow, batch_rows=10_000):
    service = gs.Service("appending", state=state, batch_rows=batch_rows)
    change(service.input(gs.inputs.Push(), FIX, name="feed")).output(output, name="out")
    service.start()
    for record in records:
        service.push("feed", record)
    service.flush()
    service.stop(drain=not crashes)
    return service


@pytest.fixture
def no_periodic_checkpoints(monkeypatch):
    monkeypatch.setattr(coordinator, "SHORTEST_SECONDS", 3600)
    monkeypatch.setattr(coordinator, "LONGEST_SECONDS", 3600)


@pytest.mark.parametrize("options", [{}, {"id_field": "uid"}])
def test_appended_rows_stand_once_through_crashes(sql, tmp_path, no_periodic_checkpoints, options):
    for start, crashes in enumerate([False, True, True, False, True, False]):
        lots = [[fix(0, n=10 * start + n) for n in part] for part in (range(3), range(3, 10))]
        run_with_state(sql.output(**options), tmp_path / "state", lots, crashes=crashes, batch_rows=2 + start)
    assert sql("SELECT n FROM work.fixes ORDER BY fid") == [(n,) for n in range(60)]
    assert sql("SELECT rows FROM work.geostreamz_positions") == [(60,)]


def test_an_edit_that_gives_fewer_rows_after_a_crash_loses_none_of_the_new(sql, tmp_path, no_periodic_checkpoints):
    run_with_state(sql.output(), tmp_path / "state", [fix(n, n=n) for n in range(5)], crashes=True)
    records = [fix(n, n=n) for n in (5, 6)]
    run_with_state(sql.output(), tmp_path / "state", records, crashes=False, change=lambda flow: flow.filter("n > 3"))
    assert sql("SELECT n FROM work.fixes ORDER BY fid") == [(n,) for n in range(7)]


def test_a_user_who_may_only_insert_is_told_that_a_crash_can_repeat_rows(sql, tmp_path):
    sql(f"CREATE TABLE work.fixes ({COLUMNS}); CREATE ROLE inserter LOGIN PASSWORD '{PASSWORD}'")
    sql("GRANT USAGE ON SCHEMA work TO inserter; GRANT INSERT ON work.fixes TO inserter")
    output = sql.output(url=sql.url.replace("fleet@", "inserter@"))
    service = run_with_state(output, tmp_path / "state", [fix(0, n=1)], crashes=False)
    assert sql("SELECT n FROM work.fixes") == [(1,)]
    assert any("a crash can repeat rows" in notice for notice in service.notices())


@pytest.mark.parametrize("mode", ["append", "latest"])
def test_a_table_that_it_made_is_given_the_columns_that_its_flow_gains(sql, tmp_path, no_periodic_checkpoints, mode):
    run_with_state(sql.output(mode=mode), tmp_path / "state", [fix(0, n=1)], crashes=mode == "append")
    wider = {"change": lambda flow: flow.calculate({"more": "7"}), "crashes": False}
    run_with_state(sql.output(mode=mode), tmp_path / "state", [fix(1, id="b", n=2)], **wider)
    assert sql("SELECT n, more FROM work.fixes ORDER BY fid") == [(1, None), (2, 7)]
