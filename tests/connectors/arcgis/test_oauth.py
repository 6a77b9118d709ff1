"""Signing in as an OAuth application, wherever a layer takes a login."""

import pytest

import geostreamz as gs
from tests.connectors.arcgis.fake import PATH
from tests.connectors.brokers import arrived, listen
from tests.scenes import fix, stored, until

APP = {"client_id": "app", "client_secret": "hunter2"}


@pytest.fixture
def federated(layer):
    layer.secured, layer.token_url = True, layer.url.replace(PATH, "/portal/sharing/rest/generateToken")
    layer.add({"x": 1, "y": 2}, id="a", n=7)
    return layer


def test_definitions_tables_fences_and_outputs_sign_in(service, federated):
    layer = gs.FeatureLayer(federated.url, **APP)
    assert gs.Definition.from_feature_layer(federated.url, **APP).track_id == "id"
    assert len(gs.Geofences.read(layer)) == 1
    enriched = stored(service, [fix(0, id="a")]).drop("n").enrich(layer, key="id", fields=["n"])
    enriched.output(gs.outputs.FeatureLayer(federated.url, **APP))
    service.run()
    assert federated.values("id", "n") == [("a", 7), ("a", 7)]


@pytest.mark.parametrize("ends", ["revoked", "expired"])
def test_an_inputs_token_is_renewed(service, federated, ends):
    federated.token_seconds = 0.2 if ends == "expired" else None
    rows = listen(service, gs.inputs.FeatureLayer(federated.url, every="20ms", **APP), None)
    arrived(rows, 1)
    before = federated.sign_ins
    if ends == "revoked":
        federated.tokens.clear()
    until(lambda: federated.sign_ins > before)
    federated.add(id="b")
    assert arrived(rows, 2)["id"].tolist() == ["a", "b"]
    assert service.stats()["last_error"].isna().all()


def test_the_secret_goes_to_another_host_only_when_that_is_named(federated):
    federated.token_url = federated.token_url.replace("127.0.0.1", "localhost")
    named = federated.token_url.replace("generateToken", "oauth2/token")
    with pytest.raises(gs.Error, match=f"trust it with the secret, set 'token_url' to {named}$"):
        gs.Definition.from_feature_layer(federated.url, **APP)
    assert federated.sign_ins == 0
    assert "id" in gs.Definition.from_feature_layer(federated.url, token_url=named, **APP)


def test_the_secret_needs_https(federated, monkeypatch):
    monkeypatch.setattr("geostreamz.connectors.arcgis.client.is_loopback", lambda host: False)
    with pytest.raises(gs.Error, match="Use https"):
        gs.Definition.from_feature_layer(federated.url, **APP)
    assert federated.sign_ins == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (APP | {"client_secret": "hunter3"}, r"Invalid client_secret \*\*\* .* Check 'client_id' and 'client_secret'"),
        ({"client_secret": "hunter2"}, "both 'client_id' and 'client_secret'"),
        (APP | {"token": "hunter3"}, "only one of those"),
    ],
)
def test_mistakes_are_named_without_the_secret(federated, options, words):
    with pytest.raises(gs.Error, match=words) as raised:
        gs.Definition.from_feature_layer(federated.url, **options)
    assert "hunter" not in str(raised.value)


def test_a_server_with_no_portal_says_so(layer):
    with pytest.raises(gs.Error, match="names no portal, and only a portal has OAuth"):
        gs.Definition.from_feature_layer(layer.url, **APP)


def test_only_a_variable_is_saved_and_checking_asks_for_no_token(service, federated, tmp_path, monkeypatch):
    literal = gs.outputs.FeatureLayer(federated.url, **APP)
    assert "hunter2" not in repr(literal)
    source = gs.inputs.FeatureLayer(federated.url, client_id="app", client_secret="${SECRET}")
    definition = gs.Definition(fields={"id": "string"})
    service.input(source, definition).output(gs.outputs.File(tmp_path / "out.csv"))
    monkeypatch.setenv("SECRET", "hunter2")
    service.save(path := tmp_path / "saved.yaml")
    assert "${SECRET}" in path.read_text()
    gs.Service.load(path).check()
    assert (federated.sign_ins, federated.requests) == (0, [])
    (other := gs.Service("other", state=False)).input(source, definition).output(literal)
    with pytest.raises(gs.Error, match="client_secret"):
        other.save(tmp_path / "other.yaml")
