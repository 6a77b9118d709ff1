import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from tests.connectors.generator.made import column


def items(resource):
    return column("item(r, event_number() - 1)", 9, resources={"r": resource}).dropna().tolist()


@pytest.mark.parametrize(
    "given",
    [(1, 2), {2, 1}, range(1, 3), np.array([1, 2]), list(np.array([1, 2])), pd.Series([1, 2, None], dtype="Int64")],
)
def test_python_collections(given):
    assert items(given) == [1, 2]


@pytest.mark.parametrize(
    ("name", "text", "options", "expected"),
    [
        ("a.txt", "\ufeffSmith, J\r\n\r\n Zoë \r\n", {}, ["Smith, J", "Zoë"]),
        ("a.txt", "a b\nb a", {"delimiter": " ", "kind": "set"}, ["a", "b"]),
        ("a.txt", "007\n8", {}, ["007", "8"]),
        ("a.txt", "1.5\n2", {"values": "double"}, [1.5, 2]),
        ("a.csv", "a\nb", {"delimiter": "\n"}, ["a", "b"]),
        ("a.csv", 'n,name\n1,"Smith, J"\n2,\n3,Zoë\n', {"column": "name"}, ["Smith, J", "Zoë"]),
        ("a.csv", "Code;n\n1.50;1\n8;2\n", {"column": "code"}, ["1.50", "8"]),
        ("a.csv", "a;n\nx;1,5\ny;2,25\n", {"column": "n", "values": "double"}, [1.5, 2.25]),
        ("a.jsonl", '{"n": 1}\n{"n": 2}\n', {"column": "n", "values": "long"}, [1, 2]),
    ],
)
def test_lists_from_files(folder, name, text, options, expected):
    (folder / name).write_bytes(text.encode())
    assert items({"path": name, **options}) == expected


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("m.txt", "a, 1\nb,2\na,1", {}),
        ("m.txt", "a=1;b=2", {"delimiter": ";", "separator": "="}),
        ("m.csv", '"n","id",note\n"1","a",x\n2,b,y\n', {"key": "id", "column": "n"}),
    ],
)
def test_maps_from_files(folder, name, text, options):
    (folder / name).write_text(text)
    resources = {"m": {"path": name, "kind": "map", "values": "long", **options}}
    assert column("lookup(m, 'a') * 10 + lookup(m, 'b')", 1, resources=resources).tolist() == [12]


def test_a_map_may_have_the_key_path():
    assert column("lookup(m, 'path')", 1, resources={"m": {"map": {"path": 3}}}).tolist() == [3]


@pytest.mark.parametrize(
    ("resource", "content", "message"),
    [
        ([], b"", "it is empty"),
        ([1, "a"], b"", "all text, all numbers or all booleans"),
        ("abc", b"", "it should be a list"),
        (range(10**12), b"", "1,000,000 items"),
        ({"path": "absent.txt"}, b"", "there is no file"),
        ({"path": "r.txt"}, b"caf\xe9", "not UTF-8"),
        ({"path": "r.txt", "values": "long"}, b"1\nx", "item 2: .*'x'"),
        ({"path": "r.txt", "kind": "map"}, b"a;1", "Set 'separator'"),
        ({"path": "r.txt", "kind": "map"}, b"a,1\na,2", "'a' stands twice"),
        ({"path": "r.txt", "kind": "map"}, b",1", "has no key"),
        ({"path": "r.csv"}, b"name\na", "name its 'column'"),
        ({"path": "r.csv", "column": "nmae"}, b"name\na", "nmae.*'name'"),
        ({"path": "r.csv", "column": "n", "kind": "map"}, b"n\n1", "'key' and 'column'"),
        ({"path": "r.csv", "column": "n", "values": "long"}, b"n\n1\nx", "record 2: .*'x'"),
    ],
)
def test_mistakes_are_named(service, folder, resource, content, message):
    for name in ("r.txt", "r.csv"):
        (folder / name).write_bytes(content)
    with pytest.raises(gs.Error, match=f"resources.r.*{message}"):
        service.input(gs.inputs.Generator(resources={"r": resource}, fields={"n": "len(r)"}))


def test_no_output_may_write_a_resource(service, folder):
    (folder / "r.csv").write_text("n\n1\n")
    generator = gs.inputs.Generator(
        events=1, resources={"r": {"path": "r.csv", "column": "n"}}, fields={"n": "pick(r)"}
    )
    service.input(generator).output(gs.outputs.File("r.csv"))
    with pytest.raises(gs.Error, match="r.csv"):
        service.run()
    assert (folder / "r.csv").read_text() == "n\n1\n"
