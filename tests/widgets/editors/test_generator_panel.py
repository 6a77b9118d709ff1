import json
import threading

import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from tests.scenes import until
from tests.widgets.designer.driver import DesignerDriver

VANS = gs.inputs.Movers(count=3, area=[4, 52, 5, 53])


@pytest.fixture
def make():
    made = []
    yield lambda *source, **options: made.append(gw.GeneratorPanel(*source, **options)) or made[-1]
    for panel in made:
        panel.close()


def shown(panel):
    return json.loads(json.dumps(panel.snapshot().content))


def edit(panel, fields=None, **options):
    """Send a draft as the browser does. A field's id is its position."""
    content = shown(panel)
    draft = content["draft"]
    if fields is not None:
        draft["fields"] = [{"id": str(n), "name": name, "text": text} for n, (name, text) in enumerate(fields)]
    draft["options"] |= options
    panel.receive({"draft": draft, "generation": content["generation"]})
    return shown(panel)


def test_the_preview_and_the_python_are_those_of_the_value(make):
    panel = make()
    now = edit(panel, [("a", "random(0, 100)"), ("b", "'x'"), ("", "")], seed="7", events="3", rate="")
    assert panel.value == gs.inputs.Generator(fields={"a": "random(0, 100)", "b": "'x'"}, seed=7, events=3)
    assert now["types"]["1"] == "string"
    service = gs.Service("tried")
    kept = service.input(panel.value).output(gs.outputs.Memory())
    service.run()
    column = now["preview"]["columns"].index("a")
    assert [float(row[column]) for row in now["preview"]["rows"]] == pytest.approx(kept.to_pandas().a.tolist())
    names = {}
    exec(panel.python, names)
    assert names["generator"] == panel.value


def test_each_mistake_stands_beside_its_field_or_option(make):
    panel = make()
    now = edit(panel, [("a", "1 +"), ("b", "2"), ("b", "3"), ("", "4"), ("c", ""), ("d", "randum(1, 2)")], rate="fast")
    assert panel.value is None
    assert set(now["faults"]) == set("02345")
    assert "randum" in now["faults"]["5"]
    assert list(now["types"]) == ["1"]
    assert list(now["problems"]) == ["rate"]
    assert edit(panel, [("a", "1")], rate="5")["valid"]


def test_other_options_are_kept_and_a_value_can_be_assigned(make):
    panel = make()
    panel.value = gs.inputs.Generator(movers=VANS)
    now = edit(panel, [("kmh", "speed_mps * 3.6")])
    assert panel.value.movers == VANS
    assert {"id", "x", "kmh"} <= set(now["preview"]["columns"])
    with pytest.raises(gs.Error, match="should be a gs.inputs.Generator"):
        make("vans")


def test_apply_gives_the_input_the_new_fields_and_keeps_its_roles(make):
    service = gs.Service("applied")
    generator = gs.inputs.Generator(fields={"ship": "'a'", "old": "1"}, events=2)
    flow = service.input(generator, generator.infer().copy(track_id="ship"), name="made")
    kept = flow.output(gs.outputs.Memory())
    panel = make(flow)
    edit(panel, [("ship", "'b'"), ("new", "5")])
    assert service.description["made"].element == generator
    panel.receive({"apply": True})
    service.run()
    assert kept.to_pandas()[["ship", "new"]].to_numpy().tolist() == [["b", 5]] * 2
    assert service["made"].definition.track_id == "ship"


@pytest.mark.slow
def test_the_rate_changes_while_the_service_runs(make):
    service = gs.Service("paced")
    flow = service.input(gs.inputs.Generator(fields={"n": "event_number()"}, rate=1), name="made")
    flow.output(gs.outputs.Memory(last=1))
    panel = make(flow)
    assert not shown(panel)["live"]["running"]
    service.start()
    try:
        panel.receive({"rate": -1})
        assert "rate" in shown(panel)["refusal"]
        assert shown(panel)["live"]["asked"] == 1
        panel.receive({"rate": 5000})
        until(lambda: shown(panel)["live"]["measured"] > 100)
        assert shown(panel)["live"]["asked"] == 5000
        service.start()
        assert shown(panel)["live"]["asked"] == 1
        until(lambda: shown(panel)["live"]["measured"] < 100)
    finally:
        service.stop()


def test_the_designer_adds_a_generator():
    service = gs.Service("designed")
    driver = DesignerDriver(service)
    try:
        name = driver.add("input", "generator", fields=[["n", "event_number()"]], events="3")["form"]["name"]
        driver.say("set", name, option="movers", value="{count: 2, area: [4, 52, 5, 53]}")
        assert service[name].preview()["id"].tolist() == ["mover-1", "mover-2", "mover-1"]
    finally:
        driver.designer.close()


def test_a_move_is_never_echoed_with_the_rate_from_before_it(make, monkeypatch):
    service = gs.Service("moved")
    flow = service.input(gs.inputs.Generator(fields={"n": "event_number()"}, rate=1))
    flow.output(gs.outputs.Memory(last=1))
    panel, stats, here = make(flow), service.stats, threading.current_thread()

    def overtaken():
        before = stats()
        if threading.current_thread() is here:
            monkeypatch.undo()
            panel.receive({"rate": 50, "move": "newest"})
        return before

    service.start()
    monkeypatch.setattr(service, "stats", overtaken)
    echoes = [(live["move"], live["asked"]) for live in (shown(panel)["live"], shown(panel)["live"])]
    service.stop()
    assert echoes == [(None, 1), ("newest", 50)]


def test_an_editor_that_is_slow_to_open_sends_nothing_until_it_has_a_draft():
    sent, ticks = [], []

    class Other(gw.GeneratorPanel):
        def refresh(self):
            ticks.append(1)

    class Slow(gw.GeneratorPanel):
        def assess(self):
            until(lambda: len(ticks) > 3)
            return super().assess()

        def send(self, content, buffers=None):
            sent.append(content)

    other, slow = Other(), Slow()
    until(lambda: sent)
    other.close(), slow.close()
    assert all("draft" in content for content in sent)


def test_start_runs_what_is_shown_and_a_pause_is_told_with_the_true_rate(make, service):
    panel = make(service.input(gs.inputs.Generator(fields={"n": "1"}, pause="200ms"), name="made"))
    edit(panel, [("n", "2")])
    panel.receive({"run": "start"})
    until(lambda: shown(panel)["note"] == "Started." and len(service.latest("made")))
    assert (set(service.latest("made")["n"]), shown(panel)["live"]["paused"]) == ({2}, None)
    panel.receive({"rate": 50})
    assert shown(panel)["live"]["paused"] == {"rate": pytest.approx(1 / 0.22), "pause": "200ms"}
    until(lambda: not shown(panel)["applying"])
    panel.receive({"run": "stop"})
    until(lambda: service.status == "stopped")


def test_a_changed_expression_goes_on_after_the_earlier_rows(make, service):
    flow = service.input(gs.inputs.Generator(fields={"n": "event_number()", "v": "1"}, rate=200), name="made")
    kept, panel = flow.output(gs.outputs.Memory(last=100_000)), make(flow)
    service.start()
    for value, expression in [(2, "last(0) + 2"), (-1, "-1")]:
        until(lambda: len(kept.to_pandas()) > 9)
        edit(panel, [("n", "event_number()"), ("v", expression)])
        panel.receive({"apply": True})
        until(lambda value=value: not shown(panel)["applying"] and kept.to_pandas()["v"].iloc[-1] / value >= 1)
    rows = kept.to_pandas()
    assert (rows["n"].tolist(), rows["v"][0]) == (list(range(1, len(rows) + 1)), 1)
