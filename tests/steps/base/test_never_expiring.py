"""`expire_after=None` is never, however the step is made."""

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, boxes, fix, stored

FENCES = boxes(A=0)
OPTIONS = {
    "calculate": {"fields": {"before": "previous(n)"}},
    "choice": {"when": {"more": "n > previous(n)"}},
    "clean_tracks": {},
    "filter": {"where": "n > previous(n)"},
    "geofence": {"fences": FENCES},
    "idle": {},
    "incident": {"open": "n >= 0"},
    "join": {"prefix": "r_"},
    "motion": {},
    "proximity": {"distance": "1km"},
    "throttle": {"interval": "1s"},
    "track_gap": {"after": "1min"},
    "trips": {},
    "window": {"length": "3650d", "present": True},
}
each_step = pytest.mark.parametrize("kind", OPTIONS)


def added(flow, kind, **options):
    return getattr(flow, kind)(*[flow] * (kind == "join"), **OPTIONS[kind], **options, name="step")


def test_every_step_with_the_option_is_listed():
    kinds = gs.catalog.type_names("step")
    assert set(OPTIONS) == {kind for kind in kinds if "expire_after" in gs.catalog.model_for("step", kind).model_fields}


@each_step
def test_nothing_is_forgotten(kind):
    def expired(**options):
        run = gs.testing.Harness(added(gs.testing.source(FIX), kind, **options))
        run.feed([fix(0), fix(1)])
        run.restart()
        run.advance("300000d")
        return run.stats().get("expired", pd.Series()).sum()

    assert (expired(), expired(expire_after=None)) == (1, 0)


@each_step
def test_in_a_service_file_in_python_and_in_a_form(kind, service, folder):
    pd.DataFrame([fix(0)]).to_parquet("fixes.parquet")
    added(service.input(gs.inputs.File("fixes.parquet"), FIX), kind, expire_after=None).output(gs.outputs.Memory())
    step = service.description["step"].element
    assert step == type(step)(**OPTIONS[kind], expire_after=None) != type(step)(**OPTIONS[kind])
    assert "expire_after=None" in service.to_python()
    form = gs.catalog.to_form(step)
    assert (form["expire_after"], gs.catalog.from_form(type(step), form)) == ("never", step)
    service.save("service.yaml")
    assert gs.Service.load("service.yaml").description["step"].element.expire_after is None


@pytest.mark.parametrize(
    ("kind", "option"), [("proximity", "max_age"), ("geofence", "cross_within"), ("idle", "after")]
)
def test_none_is_refused_by_a_method_where_the_model_refuses_it(kind, option, service):
    with pytest.raises(gs.Error, match=f"{option}: None is not a duration"):
        added(stored(service, [fix(0)]), kind, **{option: None})
