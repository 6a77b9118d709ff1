import pandas as pd
import streamz

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, boxes, fix, live, stored


def numbers_into(seen):
    return lambda batch: seen.extend(batch["n"].to_pylist())


def test_a_step_runs_only_while_it_is_watched_and_needs_no_commit(service):
    seen, (stream, fixes) = [], live(service)
    transitions = fixes.geofence(boxes(H=0)).output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit(fix(0, n=1))
    uncommitted = fixes.output(gs.outputs.Memory(last=9), name="uncommitted")
    watch = fixes.filter("n > 1", name="some").watch(numbers_into(seen))
    stream.emit([fix(1, n=1), fix(2, n=2)])
    watch.close()
    stream.emit(fix(3, OUTSIDE, n=3))
    service.flush()
    assert seen == [2]
    assert "some" not in service.stats().index
    assert uncommitted.to_pandas().empty
    assert transitions.to_pandas()["cause"].tolist() == ["first_seen", "moved"]


def test_a_service_with_no_outputs_waits_for_a_watch(service):
    seen, fixes = [], stored(service, [fix(0, n=1)])
    service.start()
    fixes.watch(numbers_into(seen))
    assert service.wait(30)
    assert seen == [1]


def test_watches_follow_the_name_into_a_new_description(service):
    by_flow, by_name, stream = [], [], streamz.Stream()
    for limit in (0, 5):
        again = gs.Service(service.name)
        some = again.input(gs.inputs.Streamz(stream), FIX).filter(f"n > {limit}", name="some")
        some.output(gs.outputs.Memory(last=1))
        if not limit:
            some.watch(numbers_into(by_flow))
            again.watch("some", numbers_into(by_name))
        again.start()
        stream.emit([fix(0, n=1), fix(0, n=9)])
    service.flush()
    assert by_flow == by_name == [1, 9, 9]
    assert service.newest is again


def test_a_watch_does_not_keep_an_input_of_an_older_description_running(service):
    watch = stored(service, [fix(0)], name="old").watch(lambda batch: None)
    service.run()
    again = gs.Service(service.name)
    stored(again, [fix(0)], name="new").output(gs.outputs.Memory())
    assert again.run().index.tolist() == ["new", "memory"]
    assert watch.name is None


def test_a_watch_hears_of_a_restart_and_its_faults_touch_no_data(service):
    restarts, fixes = [], stored(service, [fix(0), fix(1)])
    fixes.merge(fixes).watch(lambda batch: 1 / 0, on_restart=lambda: restarts.append(1 / 0 if restarts else 1))
    memory = fixes.output(gs.outputs.Memory())
    service.run()
    service.run()
    assert (restarts, len(memory.to_pandas()), service.status) == ([1], 2, "finished")


def test_preview_runs_a_sample_and_writes_nothing(service, folder):
    fixes = stored(service, [fix(9 - n, n=n) for n in range(9)])
    fixes.output(gs.outputs.File("out.csv"))
    assert fixes.filter("n > 0").preview(3)["n"].tolist() == [2, 1]
    assert live(service)[1].geofence(boxes(H=0)).preview(sample=pd.DataFrame([fix(0)]))["fence"].tolist() == ["H"]
    assert live(service)[1].preview().columns.tolist() == list(FIX.fields)
    assert (service.status, list(folder.iterdir())) == ("new", [])


def test_check_warns_of_a_spatial_filter_upstream_of_a_geofence(service):
    fixes, fences = stored(service, [fix(0)]), boxes(H=0)

    def warnings(flow):
        flow.output(gs.outputs.Memory())
        return [warning for warning in service.check() if "hides exits" in warning]

    assert warnings(fixes.filter("x < 1").calculate({"m": "n"}).geofence(fences))
    assert warnings(fixes.geotag(fences).filter("'H' in fences").geofence(fences))
    assert warnings(fixes.calculate({"east": "x > 0"}).filter("east").geofence(fences))
    assert not warnings(fixes.filter("n < 1").geofence(fences).filter("x < 1"))
    assert not warnings(fixes.filter("x < 1").merge(fixes.filter("x >= 1")).geofence(fences))


def test_a_follower_hears_of_a_start_in_time_to_see_its_first_row(service):
    seen, watches, fixes = [], {}, stored(service, [fix(0, n=7)], name="fixes")

    def watch_inputs(description):
        for name in description.keys() & {"fixes"} - watches.keys():
            watches[name] = service.watch(name, numbers_into(seen))

    service.follow(watch_inputs)
    fixes.output(gs.outputs.Memory())
    service.run()
    assert seen == [7]
    assert list(fixes.filter("n > 0", name="some").description) == ["fixes", "some"]
