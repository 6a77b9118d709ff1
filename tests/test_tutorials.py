"""Each tutorial runs twice in a real kernel, and its results are those that its text describes."""

import contextlib
import json
import re
import tomllib

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.scenes import until
from tests.tutorials import ROOT, TUTORIALS, run_twice

BEFORE = """
import time, psutil

def flowing(service, output):
    deadline = time.monotonic() + 60
    while not service.stats().loc[output, "out"]:
        assert time.monotonic() < deadline, service.stats()
        time.sleep(0.02)
    assert service.status == "running" and service.stats()["error"].isna().all(), service.stats()
"""
AFTER = "\n[child.pid for child in psutil.Process().children(recursive=True)]"
CLAIMS = {
    "01_harbor": """
flowing(harbor, "arrivals"); assert harbor.rejects().empty
assert counts == {"positions": 8689, "enter": 119, "exit": 103, "still inside": 16}
""",
    "02_streamz": """
assert len(rejects) == 1 and "latitude" in rejects[0] and visits.stats().loc[visits.name, "out"] == 2
assert len(frames) == 1 and len(pd.read_csv("crossings.csv")) == len(saved["crossings"].preview(10_000)) > 20
assert dashboard.details.snapshot().content["graph"]["nodes"][0]["type"] == "from_iterable"
""",
    "03_definitions": """
assert len(rows.to_pandas()) == 7 and len(trial.rejects()) == 2
assert rows.to_pandas()["Heading"].isna().sum() == 1
written = gs.Service("written").input(gs.inputs.File("vessels.csv")).preview(10_000)
assert list(written) == list(vessel.fields) and written["seen"].is_monotonic_increasing
assert set(written["source"].head(100)) == {"AIS"} and (written["source"] == "survey").sum() == 7
""",
    "04_fences": """
assert ferry["transition"].tolist() == ["enter", "exit", "enter", "dwell"]
assert 0 < len(calm.preview(10_000).query("transition == 'enter'")) < (transitions["transition"] == "enter").sum()
assert set(alerts["status"]) == {"Started", "Ended"}
assert (crossings.preview(10_000).query("direction == 'right_to_left'")["LAT"] > 40.675).all()
flowing(watch, "alerts")
""",
    "05_enrichment": """
assert len(set(asked)) == rows.to_pandas()["MMSI"].nunique() == 295
assert (sums.preview()[["kmh_1", "kmh_2", "kmh_3"]].nunique(axis=1) == 1).all()
assert "buffer_first" in before.costs.index and "buffer_first" not in after.costs.index
flowing(harbor, "rows")
""",
    "06_live_feeds": """
assert [each["reading"] for each in readings] == [1, 2, 3, 4, 5, 6]
assert live.rejects().empty and "canoe" in set(live.latest("trackers")["id"])
assert {"kayak", "canoe"} <= set(live["crossings"].current()["id"])
flowing(live, "ships")
""",
    "07_load": """
flowing(patrol, "log")
counts = patrol_of(fleet(events=5_000, faults=faults | {"late_by": "20s"})).run()
assert counts.loc["boats", "rejected"] and counts.loc["unique", "filtered"] and counts.loc["crossings", "late"]
""",
    "08_production": """
assert visit["transition"].tolist() == ["enter", "exit"] and visit["visit_id"].nunique() == 1
assert psutil.Process().children() == [psutil.Process(process.pid)]
flowing(sender, "to_gate")
""",
    "09_scaling_out": 'assert len(together) > 100; flowing(busy, "log"); assert busy.workers()',
    "10_from_geoevent": """
assert list(report.problems) == ["arrival-times"]
assert times["Estimate-arrival"].preview()["minutes"].between(0, 2_000).all()
flowing(alerts, "speeding-out"); flowing(alerts, "arrivals-out"); assert alerts.rejects().empty
""",
    "11_writing_a_step": 'assert rows["sailings"].max() > 1; flowing(harbor, "newest")',
    "12_ploughs": """
assert len(journeys) == 6 and 0 < len(left) < len(table) and edges["name"].nunique() > 10
flowing(depot, "file")
""",
    "13_buses": """
assert errors.iloc[-1] < errors.iloc[0] and missed.preview(10_000)["trackId"].tolist() == ["A-east-0740"]
flowing(agency, "arrivals")
""",
    "14_looking_back": """
culprit = nearby.nlargest(1, "SOG").iloc[0]
assert 15 < culprit["SOG"] < 40 and str(culprit["MMSI"]) in set(change.added["trackId"])
assert len(everywhere.added) > 5 * len(change.added) and change.removed.empty
assert better.alerts()["assignedTo"].tolist() == ["night shift"] and len(past.between()) == 8690
flowing(better, "alerts")
""",
}


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    "tutorial",
    [pytest.param(path, id=path.stem, marks=[pytest.mark.long] * ("scaling" in path.stem)) for path in TUTORIALS],
)
def test_a_tutorial_runs_twice_ends_in_a_widget_and_leaves_no_process(tutorial, tmp_path):
    *cells, check = run_twice(tutorial, tmp_path, BEFORE + CLAIMS[tutorial.stem] + AFTER)
    assert any("application/vnd.jupyter.widget-view+json" in each.get("data", {}) for each in cells[-1].outputs)
    printed = "".join(each.get("text", "") for cell in cells for each in cell.outputs)
    assert not re.search(r"Traceback|Warning:", printed), printed
    children = json.loads(check.outputs[-1].data["text/plain"])
    until(lambda: not any(map(is_alive, children)))


def test_the_tutorials_have_no_outputs_and_each_leads_to_the_next():
    assert [path.stem for path in TUTORIALS] == list(CLAIMS)
    listed = re.findall(r"]\(\.\./notebooks/(.*?)\)", (ROOT / "docs/tutorials.md").read_text("utf-8"))
    assert listed == [path.name for path in TUTORIALS]
    for path, following in zip(TUTORIALS, [*listed[1:], None], strict=True):
        cells = json.loads(path.read_text("utf-8"))["cells"]
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
        text = "".join(line for cell in cells if cell["cell_type"] == "markdown" for line in cell["source"])
        assert re.findall(r"\*\*Next:\*\* \[.*?]\((.*?)\)", text) == ([following] if following else [])
        assert set(re.findall(r"]\((?!http)(.*?)\)", text)) <= set(listed)
        assert all((ROOT / name).exists() for name in re.findall(r"`((?:docs|examples)/.*?)`", text))


def test_binder_pins_all_that_the_project_needs_and_opens_the_first_tutorial():
    lines = (ROOT / "binder/requirements.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    needed = project["dependencies"] + project["optional-dependencies"]["dask"] + settings["build-system"]["requires"]
    for requirement in map(Requirement, needed):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
    assert f'"path": "notebooks/{TUTORIALS[0].name}"' in (ROOT / "binder/workspace.json").read_text()
