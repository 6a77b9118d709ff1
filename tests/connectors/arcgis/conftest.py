import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.connectors.arcgis.fake import PATH, FakeLayer
from tests.servers import free_port, need, web_server

KOOP = Path(__file__).parents[1] / "koop"


@pytest.fixture
def layer():
    fake = FakeLayer()
    with web_server(fake.handle) as url:
        fake.url = url + PATH
        yield fake


@pytest.fixture(scope="session")
def koop(tmp_path_factory):
    """Gives a function that publishes GeoJSON features under a name, and returns the layer's URL."""
    modules = Path(os.environ.get("GEOSTREAMZ_KOOP", KOOP)).absolute() / "node_modules"
    need(shutil.which("node") and (modules / "@koopjs/koop-core").is_dir(), "Koop")
    folder, port = tmp_path_factory.mktemp("koop"), free_port()

    def publish(name, features, **metadata):
        collection = {"type": "FeatureCollection", "features": features, "metadata": {"idField": "fid", **metadata}}
        (folder / "next").write_text(json.dumps(collection))
        (folder / "next").replace(folder / f"{name}.geojson")
        return f"http://127.0.0.1:{port}/files/rest/services/{name}/FeatureServer/0"

    command, environment = ["node", KOOP / "server.js", folder, str(port)], os.environ | {"NODE_PATH": str(modules)}
    with subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "listening\n" in server.stdout
            yield publish
        finally:
            server.kill()
