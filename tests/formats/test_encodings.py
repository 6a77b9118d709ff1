import json

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import result

NAMES = ["Café", "São Paulo", "12°", "£5", "€3", "Œuvre", "L’Île", "Hämeenlinna"]
SITE = gs.Definition(fields={"name": "string", "lon": "double", "lat": "double"})


def table(names):
    return "name,lon,lat\r\n" + "".join(f"{name},10.{row},50.5\r\n" for row, name in enumerate(names))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("names", [NAMES, *([name] for name in NAMES)], ids=str)
def test_text_needs_no_encoding_wherever_its_first_accent_is(saved, read, any_blocks, encoding, names):
    names = ["plain"] * 40 + names
    got = read(saved(table(names).encode(encoding)), SITE)
    assert ([row["name"] for row in got.rows], got.refused) == (names, [])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_tables_fences_and_json_are_read_alike(saved, read, encoding):
    path = saved(table(NAMES).encode(encoding), "sites.csv")
    fences = gs.Geofences.read(path)
    assert ([fence.name for fence in fences], fences.origin.format.encoding) == (NAMES, encoding)
    events = gs.Service("names").input(gs.inputs.Frame(pd.DataFrame({"name": NAMES})))
    assert result(events.enrich(path, key="name"))["lat"].tolist() == [50.5] * len(NAMES)
    text = json.dumps([{"name": name} for name in NAMES], ensure_ascii=False)
    assert [row["name"] for row in read(saved(text.encode(encoding), "a.json"), SITE).rows] == NAMES


def test_the_choice_is_shown_and_stored_and_outlasts_a_save_as_utf8(folder, caplog):
    (folder / "harbours.csv").write_bytes(table(NAMES).encode("cp1252"))
    service = gs.Service("harbours")
    service.input(gs.inputs.File("harbours.csv")).output(gs.outputs.File("out.csv"))
    service.save("harbours.yaml")
    assert caplog.text.count("harbours.csv is read as cp1252") == 1
    assert "encoding: cp1252" in (folder / "harbours.yaml").read_text()
    (folder / "harbours.csv").write_bytes(table(NAMES).encode())
    gs.Service.load("harbours.yaml").run()
    assert pd.read_csv(folder / "out.csv")["name"].tolist() == NAMES


def test_one_damaged_line_does_not_garble_utf8(saved, read):
    got = read(saved(table(NAMES).encode() + b"caf\xe9,1,2\r\n"), SITE)
    assert ([row["name"] for row in got.rows], len(got.refused)) == (NAMES, 1)


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "Новосибирск"), ("cp1253", "Θεσσαλονίκη")])
def test_another_alphabet_is_not_taken_for_windows_1252(saved, read, encoding, name):
    path = saved(table([name] * 5).encode(encoding))
    with pytest.raises(gs.Error, match="Set the format's 'encoding'"):
        read(path, SITE)
    assert {row["name"] for row in read(path, SITE, gs.formats.Csv(encoding=encoding)).rows} == {name}
