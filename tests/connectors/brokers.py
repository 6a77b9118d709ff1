"""Mosquitto, and librdkafka's mock cluster, on the loopback address."""

import ctypes
import getpass
import os
import shutil
import socket
import subprocess

import geostreamz as gs
from tests.scenes import FIX, until
from tests.servers import certificates, free_port, need

PASSWORD = "open sesame"


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def listen(service, source, definition=FIX):
    """Start a service that keeps what `source` gives. Return a function that gives the rows so far."""
    memory = service.input(source, definition, name="feed").output(gs.outputs.Memory(last=1_000_000))
    service.start()
    return memory.to_pandas


def arrived(rows, count):
    until(lambda: len(rows()) >= count)
    return rows()


def trouble(service, name):
    error = service.stats().loc[name, "error"]
    return error if isinstance(error, str) else ""


class Mosquitto:
    """Its one user may use every topic but those under `private`."""

    def __init__(self, folder, *lines, websockets=False):
        self._program = need(shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin"), "mosquitto")
        self.port, self.tls_port, *self._web_ports = (free_port() for _ in range(4 if websockets else 2))
        server, self.tls = certificates(folder)
        subprocess.run(["mosquitto_passwd", "-b", "-c", folder / "passwords", "fleet", PASSWORD], check=True)
        (folder / "rules").write_text("user fleet\ntopic readwrite #\ntopic deny private/#\n")
        self._settings, self.log = folder / "mosquitto.conf", folder / "log"
        settings = [
            f"user {getpass.getuser()}",
            f"password_file {folder / 'passwords'}\nacl_file {folder / 'rules'}\nlog_dest file {self.log}",
            f"persistence true\npersistence_location {folder}/\nmax_queued_messages 100000\nset_tcp_nodelay true",
            *lines,
            f"listener {self.port} 127.0.0.1\nlistener {self.tls_port} 127.0.0.1",
            f"certfile {server['cert']}\nkeyfile {server['key']}\n",
        ]
        self.urls = {}
        for scheme, port in zip(("ws", "wss"), self._web_ports, strict=False):
            settings.append(f"listener {port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4")
            settings += [f"certfile {server['cert']}\nkeyfile {server['key']}\n"] * (scheme == "wss")
            self.urls[scheme] = f"{scheme}://127.0.0.1:{port}/mqtt"
        self._settings.write_text("\n".join(settings))
        self.login = {"host": "127.0.0.1", "port": self.port, "username": "fleet", "password": PASSWORD}
        self.start()

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._settings], stderr=subprocess.DEVNULL)
        until(lambda: all(map(is_open, (self.port, self.tls_port, *self._web_ports))))

    def stop(self):
        self._process.terminate()
        self._process.wait()


class MockCluster:
    """One broker. Python's client does not offer the mock's controls, so they are called in its librdkafka."""

    def __init__(self):
        from confluent_kafka import cimpl

        self._library = library = ctypes.CDLL(cimpl.__file__)
        need(hasattr(library, "rd_kafka_mock_cluster_new"), "librdkafka's mock cluster")
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        settings, error = ctypes.c_void_p(library.rd_kafka_conf_new()), (None, ctypes.c_size_t(0))
        library.rd_kafka_conf_set(settings, b"log_level", b"0", *error)
        self._owner = ctypes.c_void_p(library.rd_kafka_new(0, settings, *error))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._owner, 1))
        self.brokers = self.call("cluster_bootstraps").decode()
        self.call("group_initial_rebalance_delay_ms", 0)

    def call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def close(self):
        self.call("cluster_destroy")
        self._library.rd_kafka_destroy(self._owner)
