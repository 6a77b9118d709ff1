"""What is sent through the API cannot run Python, read environment variables or leave the server's folder."""

import collections.abc
import copy
import re
import types
import typing
from datetime import timedelta
from pathlib import Path

import pytest
import shapely
from pydantic import ConfigDict, SecretStr, TypeAdapter

import geostreamz as gs
from geostreamz.contracts.python_objects import FrameOption, FunctionName
from geostreamz.locations import Location, confined_to
from geostreamz.options import Options, descriptions_of
from geostreamz.server.state.vetting import vet
from geostreamz.service.files.loading import FENCE_SOURCES
from tests.scenes import until

OUTSIDE = "../outside.csv"
URLS = ["s3://bucket/a.csv", "http://127.0.0.1:1/a.csv"]
PROBES = [each for text in (OUTSIDE, "os:getcwd", "${SECRET}") for each in (text, [text], {"a": text})]
PROBES += [{"a": {"path": OUTSIDE, "delimiter": ";"}}, "https://a.example/${SECRET}"]
PLAIN = (str, int, float, timedelta, type(None), SecretStr, shapely.Geometry)
GUARDED = (Location, Options, gs.Geofences, FunctionName, FrameOption, collections.abc.Callable)
# An option that is named or described like a file or a program should be a Location or a Function.
SUSPECT = re.compile(
    r"(?i)\b(file|folder|dir|directory|path|command|program|script|module|plug-?in|function|socket)s?\b"
)
NEVER_OPENED = {
    *("FeatureLayer.fields", "FenceSource.category", "_FileOptions.layer", "Xml.records", "Csv.delimiter"),
    *("GeoPackage.layer", "File.roll_size", "Call.adds", "Call.key", "Http.path", "LiveInput.journal_limit"),
    *("Mqtt.client_id", "Kml.layer", "Zip.file", "TextFormat.encoding", "SqlQuery.fields", "RemoteFile.fields"),
    *("Network.layer", "KeyedExpressionStep.key"),
}
VETTED_BY_VALUE = {
    *("_FileOptions.crs", "Network.crs", "Generator.resources", "Streamz.stream"),
    *("Webhook.body", "WebSocket.subscribe", "Poll.body", "Login.body", "SqlQuery.params"),
}
MAY_READ_OR_RUN = {
    "connectors/net/proxies.py",  # the proxy variables alone, whose login no message shows
    "locations.py",  # only for ${NAME}, which is refused
    "contracts/python_objects.py",  # only for a FunctionName, which is refused
    "server/remote.py",  # the token, in a client
    "server/serving.py",  # the token
    "extras.py",  # modules that we name
    "connectors/postgis/login.py",  # refuses to connect where libpq would read a variable
    "connectors/remote/s3.py",  # a confined location is never a URL
    "connectors/geopackage/database.py",  # a script of ours
    "connectors/geopackage/sqlite_process.py",
    "cluster/serialization.py",  # pickles what this process made, for its own workers
    "cluster/driver/shuffle.py",
    "cluster/local_cluster.py",  # hands this process's environment to its own workers
    "cluster/worker/handler.py",  # one of Dask's own variables
    *(f"cluster/worker/{name}.py" for name in ("consumer", "output", "pipeline", "reading", "step")),  # unpickle that
    "formats/decode/spool.py",  # unpickles only what it has just written to a temporary file with no name
}


def classes_in(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal or annotation is Ellipsis:
        return set()
    if origin is typing.Annotated:
        return classes_in(arguments[0])
    if origin in (typing.Union, types.UnionType, tuple, list, dict, collections.abc.Mapping):
        return {each for argument in arguments for each in classes_in(argument)}
    return {origin or annotation}


def every_option():
    kinds = ("input", "step", "output")
    waiting = [gs.catalog.model_for(kind, name) for kind in kinds for name in gs.catalog.type_names(kind)]
    waiting += FENCE_SOURCES
    found = {}
    while waiting:
        model = waiting.pop()
        for name, field in model.model_fields.items():
            owner = next(each for each in model.__mro__ if name in getattr(each, "__annotations__", {}))
            if owner.__module__.startswith("geostreamz.") and found.setdefault((owner, name), None) is None:
                found[owner, name] = field = copy.copy(field)
                field.description = descriptions_of(model).get(name)
                for nested in (each for each in classes_in(field.annotation) if issubclass(each, Options)):
                    waiting += family_of(nested)
    return [(f"{owner.__name__}.{name}", field) for (owner, name), field in found.items() if name != "type"]


def family_of(model):
    return [model, *(each for child in model.__subclasses__() for each in family_of(child))]


def leaves(value):
    if isinstance(value, Options | collections.abc.Mapping):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        return [each for item in value for each in leaves(item)]
    return [value.get_secret_value() if isinstance(value, SecretStr) else value]


@pytest.mark.slow
def test_no_option_of_any_element_holds_an_escape_that_is_let_in(home, monkeypatch):
    monkeypatch.setenv("SECRET", "hush")
    caught = set()
    for name, field in every_option():
        annotation = typing.Annotated[field.annotation, *field.metadata, None]
        reader = TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))
        for probe in PROBES:
            try:
                with confined_to(home):
                    (value,) = reader.validate_python((probe,))
            except ValueError:
                continue
            assert "hush" not in leaves(value), name
            try:
                vet(value)
            except gs.Error:
                caught.add(name)
                continue
            for leaf in leaves(value):
                inside = isinstance(leaf, Location) and home in leaf.path.resolve().parents
                assert inside or (isinstance(leaf, PLAIN) and "${" not in str(leaf)), (name, probe)
    assert {"Apply.function", "Tls.key", "Enrich.table", "Movers.area", "Generator.resources", "Poll.url"} <= caught


def test_an_option_that_may_name_a_file_or_code_has_a_guarded_type_or_has_been_reviewed():
    doubtful = set()
    for name, field in every_option():
        classes = classes_in(field.annotation)
        words = f"{name.partition('.')[2].replace('_', ' ')} {field.description}"
        unknown = any(not issubclass(each, PLAIN + GUARDED) for each in classes)
        if unknown or (classes & {str, SecretStr} and SUSPECT.search(words)):
            doubtful.add(name)
    assert doubtful - NEVER_OPENED - VETTED_BY_VALUE == set()


def test_only_known_places_read_the_environment_or_run_code():
    package = Path(gs.__file__).parent
    powers = re.compile(
        r"os\.environ|getenv|expandvars|trust_env|import_module|subprocess|import pickle\b|(?<![\w.])(eval|exec)\("
    )
    found = {
        each.relative_to(package).as_posix() for each in package.rglob("*.py") if powers.search(each.read_text("utf-8"))
    }
    assert {each for each in found if not each.startswith("cli")} - MAY_READ_OR_RUN == set()


def service(source=None, step=None, output=None, **sections):
    return {
        "definitions": {"d": {"fields": {"n": "long"}}},
        "inputs": {"a": (source or {"type": "push"}) | {"definition": "d"}},
        "steps": {"b": (step or {"type": "filter", "where": "n > 0"}) | {"from": "a"}},
        "outputs": {"c": (output or {"type": "memory", "last": 9}) | {"from": "b"}},
    } | sections


@pytest.fixture
def outside(home):
    file = home.parent / "outside.csv"
    file.write_text("n\n42\n")
    (home / "link.csv").symlink_to(file)
    (home / "door").symlink_to(home.parent)
    yield file
    assert file.read_text() == "n\n42\n"


def test_files_outside_the_folder_are_out_of_reach(api, outside):
    for path in (
        OUTSIDE,
        str(outside),
        "link.csv",
        "door/outside.csv",
        "~/a.csv",
        ".geostreamz/a.json",
        "code.py",
        *URLS,
    ):
        for document in (
            service(source={"type": "file", "path": path}),
            service(source={"type": "archive", "path": path}),
            service(source={"type": "folder", "path": "in", "move_to": path}),
            service(
                source={"type": "generator", "fields": {"n": "1"}, "resources": {"r": {"path": path, "delimiter": ";"}}}
            ),
            service(step={"type": "enrich", "table": path, "key": "n"}),
            service(step={"type": "enrich", "table": {"path": path, "fields": {"n": "long"}}, "key": "n"}),
            service(output={"type": "file", "path": path, "format": "csv"}),
            service(geofences={"z": {"path": path}}),
        ):
            assert "out of reach" in api.refused(400, "PUT", "/services/s", document), document
        generator = {"service": "s", "input": "a", "movers": {"count": 1, "area": path}}
        assert "out of reach" in api.refused(400, "PUT", "/generators/g", generator)
        xml = f"""<event-generator><resources><list-url name="r">file://{path}</list-url></resources>
            <fields><field name="n">listItem(#r,0)</field></fields></event-generator>"""
        assert "out of reach" in api.refused(400, "PUT", "/generators/g", xml)
    assert api.get("/services") == api.get("/generators") == []


def test_xml_cannot_bring_in_a_file(api, outside):
    xml = f"""<!DOCTYPE e [<!ENTITY a SYSTEM "{outside.as_uri()}">]>
        <event-generator><publish-target>dfESP://h:1/s/q/a</publish-target>
        <fields><field name="n">&a;1</field></fields></event-generator>"""
    assert "42" not in api.refused(400, "PUT", "/generators/g", xml).replace(str(outside), "")


def test_a_watched_folder_passes_over_a_link_that_leads_out(api, home, outside):
    (home / "in").mkdir()
    api.run("s", service(source={"type": "folder", "path": "in", "every": "0.02s", "settle": "0.02s", "delete": True}))
    (home / "in" / "a.csv").symlink_to(outside)
    (home / "in" / "b.csv").write_text("n\n1\n")
    until(lambda: not (home / "in" / "b.csv").exists())
    api.ok("PUT", "/services/s/state?value=stopped")
    assert api.get("/services/s/latest/a")["out"]["rows"] == [{"n": 1}]


def test_python_is_not_run(api, home):
    (home / "code_of_mine.py").write_text("open(__file__ + '.ran', 'w').close()\ndef f(x): return x\n")
    for step in ({"type": "apply"}, {"type": "call", "key": "n"}):
        document = service(step=step | {"function": "code_of_mine:f", "adds": {"m": "long"}})
        assert "cannot run Python" in api.refused(400, "PUT", "/services/s", document)
    assert "YAML" in api.refused(400, "PUT", "/services/s", "inputs: !!python/object/apply:os.getcwd []")
    assert not list(home.glob("*.ran"))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"type": "file", "path": "${SECRET}.csv"}, "environment"),
        ({"type": "webhook", "url": "https://a.example/${{SECRET}}"}, "environment"),
        ({"type": "webhook", "url": "https://a.example", "headers": {"Authorization": "${SECRET}"}}, "environment"),
        ({"type": "kafka", "brokers": "a.example", "topic": "t", "settings": {"plugin.library.paths": "a"}}, "API"),
        ({"type": "postgis", "url": "postgresql://u:p@a.example/d?passfile=a", "table": "t"}, "passfile"),
        ({"type": "postgis", "url": "postgresql:///d", "table": "t"}, "network host"),
    ],
)
def test_nothing_of_the_servers_own_is_used_to_connect(api, monkeypatch, output, message):
    monkeypatch.setenv("SECRET", "hush")
    assert message in api.refused(400, "PUT", "/services/s", service(output=output))


@pytest.mark.parametrize("url", ["sqlite:///inside.csv", "sqlite://", "postgresql://u:p@127.0.0.1:1/d"])
def test_no_query_is_let_in(api, url):
    query = {"url": url, "sql": "SELECT 1 AS n"}
    for document in (
        service(source={"type": "sql", **query}),
        service(step={"type": "enrich", "table": query, "key": "n"}),
        service(geofences={"z": query}),
    ):
        assert "a query can reach the server's files" in api.refused(400, "PUT", "/services/s", document)


@pytest.mark.parametrize("crs", ["+init=../file:1", "+proj=longlat +nadgrids=../grid.gsb"])
def test_a_crs_cannot_name_a_file(api, crs):
    definition = {"fields": {"at": {"type": "geometry", "crs": crs}}}
    assert "names a file" in api.refused(400, "PUT", "/definitions/d", definition)


@pytest.mark.slow
def test_a_crs_in_posted_data_cannot_name_a_file(api, folder):
    (folder / "systems").write_text("<1> +proj=longlat +datum=WGS84 <>\n")
    api.run("s", {"inputs": {"in": {"type": "push"}}, "outputs": {"out": {"type": "memory", "last": 1, "from": "in"}}})
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}, "properties": {}}
    body = {"type": "FeatureCollection", "crs": f"+init={folder}/systems:1", "features": [point]}
    post = "POST", "/services/s/inputs/in/events"
    assert "names a file" in api.refused(400, *post, body, {"Content-Type": "application/geo+json"})
    assert api.ok(*post, body | {"crs": "EPSG:4326"}, {"Content-Type": "application/geo+json"})["received"] == 1
