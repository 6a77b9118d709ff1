"""Every input's and output's form is filled in with text, and started against a real server."""

import contextlib

import pytest
from aiohttp import web

import geostreamz as gs
from tests.connectors.arcgis.fake import PATH, FakeLayer
from tests.connectors.brokers import PASSWORD as MQTT_PASSWORD
from tests.connectors.brokers import MockCluster, Mosquitto
from tests.connectors.databases.postgres import PASSWORD, postgis
from tests.connectors.test_email import smtp
from tests.scenes import until
from tests.servers import free_port, web_server
from tests.widgets.designer.driver import Board, DesignerDriver

SECRETS = {"MQTT_PASSWORD": MQTT_PASSWORD, "PG_PASSWORD": PASSWORD}
FIXES = "id,t,x,y,n\n" + "".join(f"a,2024-01-01T00:00:0{n}Z,4.5,52.5,{n}\n" for n in range(4))


@pytest.fixture
def forms(tmp_path, monkeypatch):
    """The outputs, the inputs that listen for them, and the inputs that read what they have stored."""
    tcp, udp, http, socket, stream = (str(free_port()) for _ in range(5))

    async def answer(request):
        return web.json_response([{"n": n} for n in range(4)])

    with contextlib.ExitStack() as stack:
        mosquitto, kafka, box = Mosquitto(tmp_path), MockCluster(), stack.enter_context(smtp())
        stack.callback(mosquitto.stop)
        stack.callback(kafka.close)
        kafka.call("topic_create", b"fixes", 1, 1)
        layer = stack.enter_context(web_server(FakeLayer().handle)) + PATH
        port, _ = stack.enter_context(postgis())
        database = {"url": f"postgresql://fleet@127.0.0.1:{port}/postgres", "password": "${PG_PASSWORD}"}
        with pytest.importorskip("psycopg").connect(database["url"], password=PASSWORD) as connection:
            connection.execute("CREATE EXTENSION postgis")
        broker = {"host": "127.0.0.1", "port": str(mosquitto.port), "username": "fleet", "password": "${MQTT_PASSWORD}"}
        mail = {"host": "127.0.0.1", "port": str(box.email().port), "sender": "a@example.org", "subject": "{id}"}
        monkeypatch.setitem(SECRETS, "CHAT_URL", stack.enter_context(web_server(answer)).replace("http", "json"))
        listening = {
            "tcp": {"port": tcp},
            "udp": {"port": udp},
            "http": {"port": http, "record": "recorded"},
            "websocket": {"port": socket},
            "mqtt": broker | {"topics": ["fixes"]},
            "poll": {"url": stack.enter_context(web_server(answer))},
            "push": {},
        }
        outputs = {
            "tcp": {"port": tcp},
            "udp": {"port": udp},
            "webhook": {"url": f"http://127.0.0.1:{http}/"},
            "websocket": {"url": f"ws://127.0.0.1:{socket}/"},
            "mqtt": broker | {"topic": "fixes"},
            "kafka": {"brokers": [kafka.brokers], "topic": "fixes"},
            "feature_layer": {"url": layer},
            "postgis": database | {"table": "fixes"},
            "email": mail | {"to": ["b@example.org"]},
            "notify": {"url": "${CHAT_URL}"},
            "history": {"path": "kept"},
            "stream_service": {"port": stream},
            "geopackage": {"path": "sent.gpkg"},
            "file": {"path": "sent/fixes.csv"},
            "memory": {},
        }
        reading = {
            "kafka": {"brokers": [kafka.brokers], "topics": ["fixes"], "group": "g"},
            "feature_layer": {"url": layer},
            "sql": database | {"sql": "SELECT n FROM fixes"},
            "file": {"path": "sent.gpkg"},
            "folder": {"path": "sent", "settle": "100ms"},
            "archive": {"path": "sent"},
            "recording": {"path": "recorded"},
            "history": {"path": "kept"},
            "generator": {"fields": [["n", "event_number()"]], "events": "4"},
        }
        yield listening, outputs, reading
        assert len(box.mails) == 4


def fill_in_and_start(forms, new_designer, folder):
    """`new_designer` gives something with the methods `add`, `press` and `rows`."""
    listening, outputs, reading = forms
    assert {*listening, *reading, "frame", "streamz"} == set(gs.catalog.type_names("input"))
    assert {*outputs, "streamz"} == set(gs.catalog.type_names("output"))
    (folder / "four.csv").write_text(FIXES)
    (folder / "sent").mkdir()

    def started(name, elements):
        designer = new_designer(name)
        for kind, type_name, values in elements:
            designer.add(kind, type_name, **values)
        designer.press("start")
        return designer

    listener = started("listener", [("input", *form) for form in listening.items()])
    sender = started(
        "sender", [("input", "file", {"path": "four.csv"}), *(("output", *form) for form in outputs.items())]
    )
    until(lambda: all(sender.rows(f"{name}_output") == 4 for name in outputs), 60)
    until(lambda: all(listener.rows(f"{name}_input") == 4 * (name != "push") for name in listening), 60)
    listener.press("stop")
    reader = started("reader", [("input", *form) for form in reading.items()])
    until(lambda: all(reader.rows(f"{name}_input") == 4 for name in reading), 60)
    reader.press("stop")


@pytest.mark.server
def test_in_the_kernel(forms, driver, folder, monkeypatch):
    class Checked(DesignerDriver):
        def press(self, command):
            now = super().press(command)
            assert (now["refused"], now["errors"]) == ({}, [])

        def rows(self, name):
            return self.see()["counts"][name][0]

    for name, secret in SECRETS.items():
        monkeypatch.setenv(name, secret)
    with contextlib.ExitStack() as stack:

        def new_designer(name):
            made = Checked(name)
            stack.callback(made.designer.close)
            stack.callback(made.designer.value.stop)
            return made

        fill_in_and_start(forms, new_designer, folder)


@pytest.mark.long
@pytest.mark.server
def test_in_jupyterlab(forms, lab):
    lab.open("forms")
    lab.python(f"import os, geostreamz_widgets as gw; os.environ |= {SECRETS!r}")
    lab.run("import ipywidgets\nall_three = ipywidgets.VBox()\nall_three")

    def new_designer(name):
        lab.python(f"all_three.children += (gw.Designer({name!r}),)")
        return Board(lab, name)

    fill_in_and_start(forms, new_designer, lab.server.folder)
