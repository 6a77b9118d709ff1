"""Real files, read with no options, against the counts of other readers."""

import re
import zipfile

import pandas as pd
import pyogrio
import pytest

import geostreamz as gs
from tests.scenes import result

pytestmark = pytest.mark.slow


def events(path, **roles):
    service = gs.Service("real")
    rows = result(service.input(gs.inputs.File(path), gs.Definition.infer(path, guess_roles=True, **roles)))
    assert service.rejects().empty
    return rows


@pytest.mark.long
def test_gis_files_have_the_features_that_gdal_counts(real_data):
    paths = [*(real_data / "fences").iterdir(), real_data / "roads/seattle_network.zip"]
    for path in [*paths, *(real_data / "feeds").glob("esri_*.json"), real_data / "feeds/usgs_all_day.geojson"]:
        source = f"/vsigzip/{path}" if path.suffix == ".gz" else path
        if path.suffix == ".zip":  # GDAL does not look into its folders
            source = (
                f"/vsizip/{path}/{next(name for name in zipfile.ZipFile(path).namelist() if name.endswith('.shp'))}"
            )
        layers = pyogrio.list_layers(source)[:, 0]
        count = sum(pyogrio.read_info(source, layer=layer, force_feature_count=True)["features"] for layer in layers)
        assert len(events(path)) == count, path.name


def test_kml_has_a_fence_for_each_placemark_and_an_event_for_each_point_of_a_track(real_data):
    for path in (real_data / "kml").iterdir():
        placemarks = re.findall("<Placemark.*?</Placemark>", path.read_text("utf-8"), re.DOTALL)
        assert len(events(path)) == sum(text.count("<gx:coord>") or 1 for text in placemarks), path.name
        names = [
            re.search("<name>(.*?)</name>", text, re.DOTALL)
            for text in placemarks
            if re.search(r"coord(inates)?>\s*[-\d]", text)
        ]
        assert len(gs.Geofences.read(path)) == len({name[1] if name else row for row, name in enumerate(names)})


def test_tables_have_the_rows_that_pandas_reads(real_data):
    for path in [
        *(real_data / "tracks").iterdir(),
        *(real_data / "roads").glob("*.txt"),
        *real_data.glob("transit/*.gz"),
    ]:
        assert len(events(path)) == len(pd.read_csv(path, sep="\t" if path.suffix == ".txt" else ",")), path.name
    flights, quakes = (real_data / f"geoevent/simulator_{name}.csv" for name in ("flights", "earthquakes"))
    assert len(events(flights)) == len(pd.read_csv(flights, header=None))
    assert len(events(quakes, x="column_2", y="column_3")) == len(pd.read_csv(quakes, header=None))


def test_the_seattle_fixes_have_their_times_of_day(real_data):
    path = real_data / "roads/seattle_fixes.txt"
    table = pd.read_csv(path, sep="\t")
    right = pd.to_datetime(table["Date (UTC)"] + " " + table["Time (UTC)"], format="%d-%b-%Y %H:%M:%S", utc=True)
    assert events(path)["Date (UTC)"].tolist() == right.tolist()
