"""What differs on Windows and macOS, with stand-ins for the parts of them that differ."""

import asyncio
import fcntl
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import pytest

import geostreamz as gs
from geostreamz.disks import sqlite_uri, sync_descriptor
from tests.connectors.brokers import Mosquitto, arrived, listen
from tests.scenes import fix, stored


class LoopOfWindows(asyncio.SelectorEventLoop):
    """It lacks what asyncio's proactor loop lacks."""

    def add_reader(self, *arguments):
        raise NotImplementedError

    add_writer = remove_reader = remove_writer = add_signal_handler = add_reader


@pytest.mark.server
def test_mqtt_works_where_the_default_loop_cannot_watch_a_socket(service, tmp_path, monkeypatch):
    pytest.importorskip("paho.mqtt")
    monkeypatch.setattr(asyncio, "new_event_loop", LoopOfWindows)
    broker = Mosquitto(tmp_path)
    try:
        rows = listen(service, gs.inputs.Mqtt(topics="bus", **broker.login))
        sender = gs.Service("sender")
        stored(sender, [fix(0, n=1), fix(1, n=2)]).output(gs.outputs.Mqtt(topic="bus", **broker.login))
        sender.run()
        assert arrived(rows, 2)["n"].tolist() == [1, 2]
        service.stop()
    finally:
        broker.stop()


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\server\share\a b.gpkg"), "file:////server/share/a%20b.gpkg?mode=rw"),
        (PureWindowsPath(r"C:\maps\a#1.gpkg"), "file:///C:/maps/a%231.gpkg?mode=rw"),
        (PurePosixPath("/maps/a?.gpkg"), "file:///maps/a%3F.gpkg?mode=rw"),
    ],
)
def test_the_uri_of_a_geopackage_names_no_host(path, uri):
    assert sqlite_uri(path, "mode=rw") == uri


def test_sqlite_opens_the_uri_of_a_share(tmp_path):
    share = PureWindowsPath(f"/{tmp_path}/a.gpkg")  # Linux reads two slashes as one
    with pytest.raises(sqlite3.OperationalError, match="invalid uri authority"):
        sqlite3.connect(share.as_uri(), uri=True)
    with closing(sqlite3.connect(sqlite_uri(share, "mode=rwc"), uri=True)) as database:
        database.execute("CREATE TABLE a (b)")
    assert (tmp_path / "a.gpkg").exists()


def test_the_sqlite_process_is_out_of_the_reach_of_ctrl_c(service, tmp_path, monkeypatch):
    flags, popen = [], subprocess.Popen

    def windows_popen(command, creationflags=0, **options):
        flags.append(creationflags)
        return popen(command, **options)

    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess, "Popen", windows_popen)
    stored(service, [fix(0)]).output(gs.outputs.GeoPackage(tmp_path / "a.gpkg"))
    service.run()
    assert set(flags) == {0x200}


@pytest.mark.parametrize("is_refused", [False, True])
def test_macos_empties_the_drives_cache_where_it_can(monkeypatch, is_refused):
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if is_refused:
            raise OSError

    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", control)
        macos.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
        sync_descriptor(-1)
    assert calls == [51, "fsync"][: 1 + is_refused]
