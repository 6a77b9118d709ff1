"""A pipeline that grows into a service."""

import json
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest
import streamz

import geostreamz as gs
from tests.scenes import FIX, INSIDE, OUTSIDE, boxes, fix, story

RECORDS = [fix(t, INSIDE if t % 4 > 1 else OUTSIDE, "ab"[t % 2], n=t) for t in range(24)]
KNOTS = gs.Definition(
    "knots",
    fields={
        **{name: FIX[name] for name in ("id", "t", "x", "y")},
        "kn": gs.Field("double", column="speed"),
        "note": "string",
    },
    **{role: getattr(FIX, role) for role in ("track_id", "time", "geometry")},
)


def rows_of(stream, records=RECORDS):
    """Return what the service of a pipeline gives for a frame of records."""
    service = gs.Service.from_streamz(stream, name="grown")
    service.put("fix", gs.inputs.Frame(pd.DataFrame(records)))
    memory = service[list(service.description)[-1]].output(gs.outputs.Memory())
    service.run()
    return memory.to_pandas()


def scaled(row, by, *, note):
    return {"ID": row["id"], "t": row["t"], "x": row["x"], "y": row["y"], "speed": row["n"] * by, "note": note}


@pytest.mark.parametrize(
    "middle",
    [
        lambda events: events.filter(lambda row: row["n"] % 3),
        lambda events: events.remove(lambda row: row["n"] % 3 == 0),
        lambda events: events.filter(lambda row: row["id"] == "a").union(events.filter(lambda row: row["id"] == "b")),
        lambda events: (
            events.map(scaled, 2, note="x")
            .map(lambda row: row | {"x": row["x"] if row["speed"] != 12 else "?"})
            .define(KNOTS)
        ),
        lambda events: events.choice({"big": "n > 9"})["otherwise"],
        lambda events: events.define(FIX.keeping(["id", "t", "x", "y"])),
    ],
)
def test_the_service_gives_the_pipelines_rows(middle):
    crossings = middle((source := streamz.Stream()).define(FIX)).geofence(boxes(yard=0))
    given = crossings.sink_to_list()
    for record in RECORDS:
        source.emit(record)
    assert len(given) > 3
    rows = rows_of(crossings)
    assert rows.astype(object).where(rows.notna(), None).to_dict("records") == given


def test_a_map_of_frames():
    events = (source := streamz.Stream()).define(FIX)
    crossings = (
        events.map(lambda frame: frame[frame["n"] > 5].rename(columns={"n": "speed"}).assign(note="x"))
        .define(KNOTS)
        .geofence(boxes(yard=0))
    )
    given = crossings.sink_to_list()
    source.emit(pd.DataFrame(RECORDS))
    pd.testing.assert_frame_equal(rows_of(crossings), given[0])


def test_elements_have_the_names_of_the_nodes_and_what_is_left_out_is_told():
    def moving(row):
        return row["n"] > 0

    crossings = streamz.Stream().map(json.loads).define(FIX).filter(moving).buffer(5).geofence(boxes(yard=0))
    service = gs.Service.from_streamz([crossings.sink(print), crossings.rejects], name="named")
    kinds = {name: logical.type for name, logical in service.description.items()}
    assert kinds == {"fix": "push", "moving": "apply", crossings.name: "geofence", "rejects": "merge"}
    notices = " ".join(service.notices())
    assert all(
        text in notices for text in ("map(loads)", "put('fix', gs.inputs.File(...))", "sink(print)", "given dicts")
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda events: events.unique(key=str).motion(), r"unique\(...\) cannot be a step. Use deduplicate"),
        (lambda events: events.rate_limit(1).motion(), "rate_limit.* Use throttle"),
        (lambda events: events.accumulate(max).define(FIX), r"accumulate\(max\) cannot be a step. Use window"),
        (lambda events: events.zip(events).map(max).define(FIX), "zip.* Use join"),
        (lambda events: events.map(dict), r"nothing says what map\(dict\) gives. Call define"),
        (
            lambda events: events.upstream.filter(bool).define(FIX),
            r"filter\(bool\) comes before define.* Move it after",
        ),
        (lambda events: events.upstream, "no define node"),
    ],
)
def test_a_node_that_cannot_be_carried_over_is_named(build, message):
    with pytest.raises(gs.Error, match=message):
        gs.Service.from_streamz(build(streamz.Stream().define(FIX)))


def test_a_filter_of_whole_frames_is_refused():
    kept = (source := streamz.Stream()).define(FIX).filter(len)
    source.emit(pd.DataFrame(RECORDS))
    with pytest.raises(gs.Error, match=r"filter\(len\) keeps or drops whole frames"):
        gs.Service.from_streamz(kept)


SCRIPT = """
import json, math, functools, re
import xml.dom.pulldom
import limits
from limits import under
import shapely, streamz
import geostreamz as gs

LEAST, PREFIXES = 2, ("a", "b")
FIX = gs.Definition("fix", fields={"id": "string", "t": "date", "x": "double", "y": "double", "n": "long"},
                    track_id="id", time="t", geometry={"x": "x", "y": "y"})

def root(n: float, power: "Missing" = 1 / 2) -> float:
    return math.pow(n, power)

def with_root(row):
    # the root, rounded
    return row | {"n": round(root(row["n"]))}

def more_than(limit):
    return lambda row: row["n"] > limit

source = streamz.Stream()
events = source.map(json.loads).define(FIX).filter(lambda r: r["n"] >= LEAST)
LETTER = re.compile("[A-Z]", re.I)
events = events.filter(lambda r: xml.dom.pulldom.START_ELEMENT and LETTER.match(r["id"]))
events = events.filter(lambda r: limits.under(r)).filter(under)
events = events.filter(lambda r: r["x"] < 99).filter(lambda r: r["id"].startswith(PREFIXES))
events = events.filter(more_than(3)).filter(functools.partial(lambda least, r, odd=LEAST - 1: r["n"] != least + odd, 8))
events = events.map(with_root).map(dict, note=None).define(FIX)
crossings = events.geofence(gs.Geofences({"yard": shapely.box(0, 0, 1, 1)}))
given = crossings.sink_to_list()
for line in open("fixes.jsonl"):
    source.emit(line)
harbor = gs.Service.from_streamz(crossings, name="harbor")
harbor.save("deployed/harbor.yaml")
harbor.put("fix", gs.inputs.File("fixes.jsonl"))
harbor[crossings.name].output(gs.outputs.File("out.jsonl"))
harbor.save("deployed/harbor.yaml")
"""


@pytest.mark.slow
def test_saved_with_its_functions_and_run_by_the_command_line(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    Path("limits.py").write_text("from highest import MOST\ndef under(row): return row['n'] < MOST")
    Path("highest.py").write_text("MOST = 22")
    Path("fixes.jsonl").write_text("".join(json.dumps(record, default=str) + "\n" for record in RECORDS))
    Path("script.py").write_text(SCRIPT)
    made = runpy.run_path("script.py", run_name="__main__")
    for name in ("script", "limits", "highest"):
        Path(f"{name}.py").unlink()
    assert len(made["given"]) > 3

    def check():
        rows = pd.DataFrame(map(json.loads, Path("out.jsonl").read_text().splitlines()))
        assert (story(rows), list(rows["n"])) == (
            story(pd.DataFrame(made["given"])),
            [row["n"] for row in made["given"]],
        )
        Path("out.jsonl").unlink()

    subprocess.run([sys.executable, "-m", "geostreamz", "run", "deployed/harbor.yaml"], check=True)
    check()
    gs.Service.load("deployed/harbor.yaml").save("moved/harbor.yaml")
    subprocess.run([sys.executable, "-m", "geostreamz", "run", "moved/harbor.yaml"], check=True)
    check()
    subprocess.run([sys.executable, "-c", gs.Service.load("deployed/harbor.yaml").to_python()], check=True)
    check()


def saved_with(code):
    Path("script.py").write_text(textwrap.dedent(code))
    function = runpy.run_path("script.py", run_name="__main__")["keeps"]
    gs.Service.from_streamz(streamz.Stream().define(FIX).filter(function), name="saved").save("saved.yaml")


def test_a_function_that_is_saved_again_is_loaded_anew(folder):
    for least, count in ((20, 4), (10, 14)):
        saved_with(f"keeps = lambda row: row['n'] >= {least}" + " " * least)
        service = gs.Service.load("saved.yaml")
        assert len(service[list(service.description)[-1]].preview(sample=RECORDS)) == count


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("API_KEY = 'abc123'\ndef keeps(row): return API_KEY", "keeps uses API_KEY: API_KEY looks like a secret"),
        ("LOGIN = {'password': 'abc123'}\ndef keeps(row): return LOGIN", "password looks like a secret"),
        ("URL = 'https://x.example/?token=abc123'\ndef keeps(row): return URL", "looks like a secret"),
        (
            "import threading\nLOCK = threading.Lock()\ndef keeps(row): return LOCK",
            "keeps uses LOCK: .* Move it to a .py file",
        ),
        ("seen = set()\ndef keeps(row): return seen.add(row['id'])", "it changes seen, .* deduplicate"),
        ("count = 0\ndef keeps(row):\n    global count\n    count += 1", "it changes count"),
        ("keeps = eval('lambda row: True')", "source of <lambda> cannot be found"),
    ],
)
def test_a_function_that_cannot_be_saved_is_named_and_nothing_is_written(folder, code, message):
    with pytest.raises(gs.Error, match=message):
        saved_with(code)
    assert [path.name for path in folder.iterdir()] == ["script.py"]


def test_a_loaded_service_takes_all_its_modules_elsewhere_but_no_secret(folder):
    Path("first.py").write_text("import second\nkeep = second.keep\n")
    Path("second.py").write_text("from third import keep\n")
    Path("third.py").write_text("TOKEN = 'abc123'\nkeep = lambda frame: frame\n")
    Path("own.yaml").write_text("""
        definitions: {d: {fields: {n: long}}}
        inputs: {a: {type: push, definition: d}}
        steps: {b: {type: apply, from: a, function: "first:keep", returns: d}}
    """)
    service = gs.Service.load("own.yaml")
    with pytest.raises(gs.Error, match=r"TOKEN in third\.py looks like a secret"):
        service.save("elsewhere/own.yaml")
    assert not Path("elsewhere").exists()
    Path("third.py").write_text("keep = lambda frame: frame\n")
    service.save("elsewhere/own.yaml")
    assert sorted(path.stem for path in Path("elsewhere").glob("*.py")) == ["first", "second", "third"]
