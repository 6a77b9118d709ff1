import contextlib
import hashlib
import logging
import os
import uuid

import pytest
from aiohttp import web

from tests.connectors.wires import relay
from tests.servers import free_port, web_server


class Site:
    """A web server of `files`, by path. A value may also be a handler."""

    def __init__(self):
        self.files, self.requests, self.sent, self.tags = {}, [], [], True

    async def answer(self, request):
        self.requests.append(request)
        if (body := self.files.get(request.path)) is None:
            return web.Response(status=404)
        if callable(body):
            return await body(request)
        body = body.encode() if isinstance(body, str) else body
        tag = f'"{hashlib.md5(body).hexdigest()}"'
        if self.tags and request.headers.get("If-None-Match") == tag:
            return web.Response(status=304)
        self.sent.append(request.path)
        kind = "text/html" if request.path.endswith("/") else None
        return web.Response(body=body, headers={"ETag": tag} if self.tags else {}, content_type=kind)

    def put(self, name, body):
        self.files[f"/{name}"] = body
        return f"{self.url}/{name}"


@pytest.fixture
def site(folder):
    pytest.importorskip("fsspec")
    site = Site()
    with web_server(site.answer) as site.url:
        yield site


class Bucket:
    """A new bucket, which the product reaches through a relay that a test can cut."""

    def __init__(self, port):
        import botocore.session

        self.name, self.port, self.target = uuid.uuid4().hex, free_port(), port
        self.url, self.link = f"s3://{self.name}", contextlib.ExitStack()
        self.client = botocore.session.get_session().create_client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        self.client.create_bucket(Bucket=self.name)

    def up(self):
        self.link.enter_context(relay(self.port, self.target))

    def down(self):
        self.link.close()

    def put(self, name, body, **options):
        self.client.put_object(Bucket=self.name, Key=name, Body=body, **options)
        return f"{self.url}/{name}"

    def names(self):
        return [entry["Key"] for entry in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]

    def read(self, name):
        return self.client.get_object(Bucket=self.name, Key=name)["Body"].read()


@pytest.fixture(scope="session")
def s3_port():
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    yield port
    server.stop()


@pytest.fixture
def bucket(s3_port, folder, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
    settings |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull, "DEFAULT_REGION": "us-east-1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made = Bucket(s3_port)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{made.port}")
    made.up()
    yield made
    made.down()


@pytest.fixture(params=["site", pytest.param("bucket", marks=pytest.mark.server)])
def store(request, folder):
    """A web server, and then a bucket."""
    return request.getfixturevalue(request.param)
