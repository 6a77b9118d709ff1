"""Every HTTP client, behind a proxy. The name `feed.test` is known to the proxy alone."""

import base64
import contextlib
import re
import select
import socket
import ssl
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web
from yarl import URL

import geostreamz as gs
from geostreamz.connectors.net.proxies import proxy_for
from tests.connectors.arcgis.fake import PATH, FakeLayer
from tests.connectors.wires import line, listening, numbers, tcp_server
from tests.scenes import fix, stored
from tests.servers import free_port, web_server


@pytest.fixture(autouse=True)
def office(monkeypatch):
    """No proxy is set, and no name outside can be looked up, but for `inside.test`."""
    resolve = socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", "inside.test"):
            raise socket.gaierror(socket.EAI_NONAME, "no address")
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def proxy(monkeypatch):
    """Passes each connection to the port that it names on this machine, or refuses it with `status`."""
    state = SimpleNamespace(heads=[], status=None)

    def relay(client):
        state.heads.append((head := client.recv(65_536)).decode())
        if state.status:
            return client.sendall(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % state.status)
        with socket.create_connection(("127.0.0.1", int(re.search(rb":(\d+)", head)[1]))) as server:
            if head.startswith(b"CONNECT"):
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(re.sub(rb"\w+://[^/ ]+/?", b"/", head, count=1))
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(65_536):
                (server if ready is client else client).sendall(data)
        return None

    with tcp_server(relay) as port:
        state.url = f"http://me:p%40ss@127.0.0.1:{port}"
        monkeypatch.setenv("HTTP_PROXY", state.url)
        monkeypatch.setenv("HTTPS_PROXY", state.url)
        yield state


@contextlib.contextmanager
def outside(tmp_path=None):
    """Yield a server of records, a WebSocket and a layer. Given a folder for its CA, it speaks TLS."""
    site, layer, options = SimpleNamespace(requests=[], tls=None), FakeLayer(), {}
    layer.add(id="a", n=1, t=0, geometry={"x": 0.5, "y": 0.5})

    async def handle(request):
        site.requests.append(request)
        if request.path.startswith(PATH):
            return await layer.handle(request)
        if "Upgrade" not in request.headers:
            return web.Response(body=line(1))
        await (connection := web.WebSocketResponse()).prepare(request)
        await connection.send_bytes(line(1))
        await connection.receive()
        return connection

    if tmp_path:
        (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
        site.tls, options["ssl_context"] = {"ca": tmp_path / "ca.pem"}, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("feed.test").configure_cert(options["ssl_context"])
    with web_server(handle, **options) as url:
        site.url = url.replace("127.0.0.1", "feed.test")
        yield site


def poll(service, site):
    assert numbers(listening(service, gs.inputs.Poll(site.url, tls=site.tls)), 1) == [1]


def websocket(service, site):
    source = gs.inputs.WebSocket(site.url.replace("http", "ws"), tls=site.tls)
    assert numbers(listening(service, source), 1) == [1]


def webhook(service, site):
    stored(service, [fix(0)]).output(gs.outputs.Webhook(site.url, tls=site.tls), name="hook")
    assert service.run().loc["hook", "accepted"] == 1


def feature_layer(service, site):
    assert gs.Definition.from_feature_layer(gs.FeatureLayer(site.url + PATH, tls=site.tls)).track_id == "id"


def call(service, site):
    memory = stored(service, [fix(0)]).call(site.url + "/{id}", adds={"m": {"type": "long", "column": "n"}})
    memory = memory.output(gs.outputs.Memory())
    service.run()
    assert memory.to_pandas()["m"].tolist() == [1]


CLIENTS = [poll, websocket, webhook, feature_layer]


@pytest.mark.parametrize(
    ("client", "secure"), [(call, False), *((client, tls) for client in CLIENTS for tls in (0, 1))]
)
def test_each_client_goes_through_the_proxy_and_sends_no_netrc(service, proxy, tmp_path, monkeypatch, client, secure):
    (tmp_path / "netrc").write_text("default login netrc password netrc")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with outside(secure and tmp_path) as site:
        client(service, site)
        service.stop()
    assert [request.headers.get("Authorization") for request in site.requests] == [None]
    (head,) = filter(None, proxy.heads)
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}" in head
    if secure:
        assert head.startswith("CONNECT feed.test:")
        assert "Proxy-Authorization" not in site.requests[0].headers


@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [("127.0.0.1", ""), ("localhost", ""), ("inside.test", "a.test, inside.test"), ("inside.test", ".test")],
)
def test_this_machine_and_no_proxy_are_reached_directly(service, proxy, monkeypatch, host, no_proxy):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with outside() as site:
        site.url = site.url.replace("feed.test", host)
        poll(service, site)
    assert proxy.heads == []


def test_no_proxy_takes_a_range_of_addresses(proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "a.test,192.0.2.0/25")
    assert [bool(proxy_for(URL(f"https://192.0.2.{last}/"))) for last in (1, 129)] == [False, True]


def test_no_proxy_takes_wildcards(proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*.Inside.test, 192.0.2.*,*.port.test:8443")
    direct = ["a.inside.test", "a.b.inside.test:1", "192.0.2.7", "a.port.test:8443"]
    proxied = ["notinside.test", "a.inside.test.example", "192.0.20.7", "a.port.test"]
    assert [host for host in direct + proxied if proxy_for(URL(f"https://{host}/"))] == proxied


def test_a_proxy_may_be_named_without_a_scheme(service, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.rpartition("@")[2])
    with outside() as site:
        poll(service, site)


@pytest.mark.parametrize(
    "source",
    [gs.inputs.Poll("https://feed.test"), gs.inputs.Poll("http://feed.test"), gs.inputs.WebSocket("wss://a.test")],
)
def test_trouble_with_the_proxy_is_laid_at_its_door(service, proxy, monkeypatch, source):
    def refusal():
        with pytest.raises(gs.Error) as error:
            listening(gs.Service(service.name), source)
        assert "p%40ss" not in str(error.value)
        return str(error.value)

    proxy.status = 407
    assert re.search("the proxy 127.0.0.1:.* answered 407 .* Give it a login", refusal())
    for address, words in [
        (f"http://me:p%40ss@127.0.0.1:{free_port()}", "the connection to the proxy 127.0.0.1"),
        ("http://misspelt.test:1", "the host of the proxy misspelt.test:1 is not known"),
        ("socks5://me:p%40ss@127.0.0.1:1", "_PROXY should be a URL such as"),
    ]:
        monkeypatch.setenv("HTTP_PROXY", address)
        monkeypatch.setenv("HTTPS_PROXY", address)
        assert words in refusal()


def test_a_server_elsewhere_cannot_redirect_to_this_machine(service, proxy):
    async def redirect(request):
        raise web.HTTPFound(site.url.replace("feed.test", "127.0.0.1"))

    with outside() as site, web_server(redirect) as url, pytest.raises(gs.Error, match="redirects to http://127.0.0.1"):
        listening(service, gs.inputs.Poll(url.replace("127.0.0.1", "feed.test")))
    assert site.requests == []
