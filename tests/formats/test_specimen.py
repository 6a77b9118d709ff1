import json

import pandas as pd
import pytest

import geostreamz as gs


def test_a_trial_counts_as_a_run_does():
    definition = gs.Definition.infer(gs.sample.AIS, guess_roles=True).with_fields({"SOG": "short"})
    trial = gs.formats.Specimen(gs.sample.AIS).trial(definition)
    service = gs.Service("trial")
    service.input(gs.inputs.File(gs.sample.AIS), definition).output(gs.outputs.Memory())
    counts = service.run().loc["ais"]
    assert (trial.passed, len(trial.refused)) == (counts["accepted"], counts["rejected"])
    assert trial.passed
    assert trial.refused


def test_every_unclear_field_is_told_and_the_rest_is_read(tmp_path):
    (tmp_path / "a.csv").write_text('time,size,n\n03/04/2025,"1,234",7\n')
    specimen = gs.formats.Specimen(tmp_path / "a.csv")
    definition = specimen.infer()
    assert (definition.name, definition.time) == ("a", "time")
    trial = specimen.trial(definition.with_fields({"gone": "long"}))
    assert trial.problems.keys() == {"time", "size", "gone"}
    assert trial.rows.to_numpy().tolist() == [["03/04/2025", "1,234", 7]]


def test_projected_coordinates_infer_and_the_trial_asks_for_their_crs():
    specimen = gs.formats.Specimen(pd.DataFrame({"x": [583_000.5], "y": [4_507_000.5]}))
    assert "are not degrees" in specimen.trial(specimen.infer()).crs_problem


def test_a_key_that_no_record_has_is_null_unless_it_has_a_role():
    trial = gs.formats.Specimen([{"a": 1, "b": 2}]).trial(
        gs.Definition(fields={"a": "long", "c": "long", "id": "string"}, track_id="id")
    )
    assert (trial.absent, list(trial.problems), trial.unread) == (["c", "id"], ["id"], ["b"])


def test_record_paths_are_those_that_the_format_can_read(tmp_path):
    document = {"tags": [1], "a.b": [{"n": 0}], "data": {"rows": [{"n": 1}, {"n": 2}]}}
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert gs.formats.Specimen(tmp_path / "a.json").record_paths() == [
        ((), None),
        (("data",), None),
        (("data", "rows"), 2),
    ]
    assert gs.formats.Specimen(tmp_path / "a.json", gs.formats.Json(records="data.rows")).values("n") == ["1", "2"]


def test_values_reach_into_groups_and_lists():
    specimen = gs.formats.Specimen([{"stops": [{"At": "a"}, {"At": "b"}]}, {"stops": None}])
    assert (specimen.values("stops", "at"), specimen.values("stops", "no"), specimen.values("no")) == (
        ["a", "b"],
        [],
        [],
    )


def test_a_source_with_no_records_cannot_be_inferred():
    with pytest.raises(gs.Error, match="no records"):
        gs.formats.Specimen([]).infer()


def test_geojson_is_tried_with_its_geometry():
    specimen = gs.formats.Specimen(gs.sample.SHORELINE)
    trial = specimen.trial(specimen.infer())
    assert (trial.problems, trial.refused, specimen.record_paths()) == ({}, [], [])
    assert specimen.values("geometry")
