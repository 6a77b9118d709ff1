import random
from itertools import pairwise

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, at, live, stored
from tests.steps.streets.drives import Town, noisy, route_error, seattle, snapped
from tests.steps.streets.grid_town import DEGREES, drive, lines, streets, town
from tests.steps.test_removals import changed, removed, scooters
from tests.steps.tracks.voyages import columns, fed

ROUND = drive((50, 0), (600, 0), (600, 400), (250, 400))
ROUND_EDGES = ["e0,0", "e1,0", "e2,0", "n3,0", "n3,1", "e2,2", "e1,2"]


def driven(network, records, **options):
    return snapped(network, records, **options).rows("edges")["edge_id"].tolist()


def test_each_event_gets_its_place_and_each_edge_its_times():
    beside = [one | {"y": one["y"] + 7 * DEGREES[1]} if one["n"] == 1 else one for one in ROUND]
    run = snapped(town(), beside)
    events, edges, limits = run.rows(), run.rows("edges"), streets().set_index("id")["limit"]
    assert events["n"].tolist() == list(range(len(ROUND)))
    assert columns(events.iloc[[1, 13, -1]], "edge_id", "along_m", "offset_m") == [
        ("e0,0", 100, 7),
        ("n3,0", 100, 0),
        ("e1,2", 50, 0),
    ]
    assert events["limit"].tolist() == limits[events["edge_id"]].tolist()
    assert edges["edge_id"].tolist() == ROUND_EDGES
    times = [0, 15, 35, 55, 75, 95, 115, 130]
    assert sum(columns(edges, "entered", "left"), ()) == pytest.approx(sum(pairwise(times), ()), abs=0.01)
    assert edges["forward"].tolist() == [True] * 5 + [False] * 2
    assert edges["share"].tolist() == [0.75, 1, 1, 1, 1, 1, 0.75]


def test_the_edges_between_sparse_fixes_are_filled_in():
    assert driven(town(), [ROUND[0], ROUND[12], ROUND[-1]]) == ROUND_EDGES


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("every", [1, 5, 20])
def test_noise_marks_no_cross_street(seed, every):
    records = drive((50, 0), (600, 0), (600, 400), (250, 400), every=every)
    waiting = [records[15 // every] | {"t": at(15 // every * every + t)} for t in range(200)]  # at a junction
    later = [one | {"t": one["t"] + pd.Timedelta("200s")} for one in records[15 // every + 1 :]]
    assert driven(town(), noisy(pd.DataFrame(records[: 15 // every] + waiting + later), 6, seed)) == ROUND_EDGES


def test_one_way_streets_are_driven_one_way():
    there_and_back = drive((500, 200), (100, 200), every=40)
    assert driven(town(), there_and_back) == ["e2,1", "e1,1", "e0,1"]
    around = driven(town(one_way=["e1,1", "e1,0"]), [there_and_back[0], there_and_back[-1] | {"t": at(80)}])
    assert around == ["e2,1", "n2,1", "e1,2", "n1,1", "e0,1"]
    carriageways = gs.Network.read(lines([(0, 0), (900, 0)], [(900, 12), (0, 12)], id=["east", "west"]), one_way=True)
    assert set(snapped(carriageways, drive((800, 2), (100, 2))).rows()["edge_id"]) == {"west"}


def test_a_plough_that_turns_in_a_street_has_driven_part_of_it_twice():
    edges = snapped(town(), drive((50, 200), (200, 200), (200, 320), (200, 200), (350, 200), every=2)).rows("edges")
    assert edges["edge_id"].tolist() == ["e0,1", "n1,1", "n1,1", "e1,1"]
    assert edges["share"].tolist() == pytest.approx([0.75, 0.6, 0.6, 0.75], abs=0.06)


@pytest.mark.parametrize("lost", [None, 3.0], ids=["no position", "a stray"])
def test_a_tunnel_or_a_stray_is_bridged(lost):
    records = [one | {"x": lost} if one["n"] in ((7,) if lost else range(4, 15)) else one for one in ROUND]
    run = snapped(town(), records)
    assert run.rows()["edge_id"].isna().tolist() == [one["x"] == lost for one in records]
    assert run.rows("edges")["edge_id"].tolist() == ROUND_EDGES


def test_a_stretch_off_the_network_passes_unmatched_and_is_not_filled_in():
    records = drive((50, 0), (200, 0), (200, -500), (600, -500), (600, 0), (750, 0))
    run = snapped(town(), records)
    far = [one["y"] < -51 * DEGREES[1] for one in records]
    assert run.rows()["edge_id"][far].isna().all()
    assert run.stats()["unmatched"].sum() == run.rows()["edge_id"].isna().sum() <= sum(far) + 2
    assert run.rows("edges")["edge_id"].tolist() == ["e0,0", "e3,0"]


def test_nothing_is_filled_in_across_a_gap_or_a_leap():
    for start in (400, 16):
        assert driven(town(), drive((20, 0), (170, 0)) + drive((620, 800), (770, 800), start=start)) == ["e0,0", "e3,4"]


def test_no_event_waits_longer_than_the_delay():
    run = fed(lambda flow: flow.snap(town(), max_delay="30s"), ROUND[:3])
    run.advance(to=at(40))
    assert len(run.rows()) == 2
    run.advance("1s")
    assert (len(run.rows()), len(run.rows("edges"))) == (3, 0)
    run.advance("5min")
    assert columns(run.rows("edges"), "edge_id", "driven_m") == [("e0,0", 100)]


def test_a_stop_gives_what_waits_and_a_start_goes_on(service):
    stream, flow = live(service)
    matched = flow.snap(town())
    events, edges = (matched[port].output(gs.outputs.File(f"{port}.csv")) for port in ("out", "edges"))
    for part in (ROUND[:9], ROUND[9:]):
        service.start()
        stream.emit(pd.DataFrame(part))
        service.stop()
        assert pd.read_csv(events.path)["n"].tolist() == list(range(part[-1]["n"] + 1))
    assert pd.read_csv(edges.path)["edge_id"].tolist() == ROUND_EDGES[:-1]


def test_a_network_that_has_changed_by_a_restart_loses_no_event(folder):
    streets().to_file("town.gpkg")
    run = fed(lambda flow: flow.snap("town.gpkg"), ROUND[:9])
    streets()[::-1].to_file("town.gpkg")
    run.restart()
    run.feed(ROUND[9:])
    run.finish()
    assert run.rows()["n"].tolist() == list(range(len(ROUND)))
    assert run.rows("edges")["edge_id"].tolist()[-4:] == ROUND_EDGES[-4:]


def test_a_removal_follows_the_events_that_waited():
    run = gs.testing.Harness(scooters().snap(town()))
    run.feed([*(changed(t, x=(50 + 10 * t) * DEGREES[0], y=0.0) for t in (0, 10)), removed(10), changed(11, "b")])
    assert columns(run.rows(), "change", "edge_id")[:3] == [("changed", "e0,0")] * 2 + [("removed", None)]
    assert len(run.rows("edges")) == 1


def test_attributes_are_chosen_and_keep_clear_of_the_events_fields():
    network, source = gs.Network(streets().assign(n=5)), gs.testing.source(FIX)
    assert list(source.snap(network).definition.fields)[5:] == [
        "edge_id",
        "along_m",
        "offset_m",
        "limit",
        "oneway",
        "edge_n",
    ]
    assert list(source.snap(network, attributes="limit").definition.fields)[-2:] == ["offset_m", "limit"]
    with pytest.raises(gs.Error, match="no column 'limt'. Did you mean 'limit'"):
        source.snap(network, attributes="limt")


@pytest.fixture(scope="module")
def helsinki():
    network = gs.Network.read(gs.sample.STREETS)
    city = Town(network)
    return network, city.lengths, *city.fleet(12, seed=7)


@pytest.mark.parametrize(("every", "metres", "most"), [(1, 4, 0.03), (10, 4, 0.04), (30, 4, 0.1), (10, 15, 0.08)])
def test_made_up_drives_on_real_streets(helsinki, every, metres, most):
    network, lengths, fixes, truth = helsinki
    edges = snapped(network, noisy(fixes[fixes["n"] % every == 0], metres)).rows("edges")
    assert route_error(truth, edges, lengths) < most


@pytest.mark.parametrize("seed", range(3))
def test_the_same_rows_at_any_split_and_through_restarts(helsinki, seed):
    network, _, fixes, _ = helsinki
    fixes = noisy(fixes[(fixes["n"] % 7 == 0) & (fixes["n"] < 500) & ~fixes["n"].between(200, 260)], 20, seed)
    fixes.loc[fixes.sample(20, random_state=seed).index, "x"] = None
    runs = [
        fed(lambda flow: flow.snap(network, max_delay="20s", gap="1min"), fixes, size)
        for size in (None, random.Random(seed).choice([3, 11, 40]))
    ]
    for port in ("out", "edges"):
        pd.testing.assert_frame_equal(*(run.rows(port) for run in runs))


@pytest.mark.slow
def test_the_seattle_drive(real_data):
    network, fixes, truth, lengths = seattle(real_data)
    for every in (1, 10, 30):
        assert route_error(truth, snapped(network, fixes[::every]).rows("edges"), lengths) <= 0.005
    for seed in range(10):
        assert route_error(truth, snapped(network, noisy(fixes[::10], 15, seed)).rows("edges"), lengths) <= 0.02


@pytest.mark.parametrize(("north", "is_told"), [(500_000, True), (-500, False)])
def test_it_says_so_if_the_events_are_nowhere_near_the_network(service, north, is_told):
    stored(service, drive((0, north), (400, north))).snap(town()).output(gs.outputs.Memory())
    before = len(service.notices())
    service.run()
    assert any("far from the whole network" in notice for notice in service.notices()[before:]) == is_told


def test_one_way_streets_can_be_ignored():
    network = gs.Network(streets().assign(oneway=True), one_way=False)
    assert snapped(network, drive((400, 0), (0, 0))).rows("edges")["edge_id"].tolist() == ["e1,0", "e0,0"]
