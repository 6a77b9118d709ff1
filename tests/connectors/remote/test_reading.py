"""File and archive inputs at http, https and s3 URLs."""

import asyncio
import gzip
import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.connectors.remote import downloads
from geostreamz.connectors.remote import store as stores
from geostreamz.connectors.remote import web as web_store
from geostreamz.locations import Location
from tests.connectors.wires import listening
from tests.scenes import result
from tests.servers import certificates, free_port, web_server

ROW = gs.Definition("row", fields={"t": "date", "n": "long"}, time="t")
SIGNED = "?X-Amz-Credential=a%2Fb&X-Amz-Signature=sesame&as=x.json"


def csv(*numbers):
    return "".join(["t,n\n", *(f"2024-01-01T00:00:{n:02}Z,{n}\n" for n in numbers)]).encode()


def read(service, source, definition=ROW):
    return result(gs.Service(service.name).input(source, definition))["n"].tolist()


def test_a_file_is_replayed_and_read_anew_when_it_has_changed(service, store):
    url = store.put("day one/fixes.csv.gz", gzip.compress(csv(2, 1)))
    inferred = gs.Definition.infer(url, time="t")
    assert (inferred.name, read(service, gs.inputs.File(url), inferred)) == ("fixes", [1, 2])
    store.put("day one/fixes.csv.gz", gzip.compress(csv(3)))
    assert read(service, gs.inputs.File(url)) == [3]


@pytest.mark.parametrize(("tags", "downloads"), [(True, 1), (False, 2)])
def test_a_run_downloads_a_file_once_at_most(service, site, tags, downloads):
    site.tags = tags
    for _ in range(2):
        assert read(service, gs.inputs.File(site.put("fixes.csv", csv(2, 1)))) == [1, 2]
    assert len(site.sent) == downloads


def test_checking_saving_and_loading_open_no_connection(service, site, folder):
    for source in (gs.inputs.File(site.put("a.csv", csv(1)) + "?sheet=2"), gs.inputs.Archive(f"{site.url}/days/")):
        service.input(source, ROW).output(gs.outputs.Memory(), name=f"{source.type}_rows")
    service.check()
    service.save("other/service.yaml")
    loaded = gs.Service.load("other/service.yaml")
    loaded.check()
    assert f'gs.inputs.File("{site.url}/a.csv?sheet=2")' in loaded.to_python()
    (folder / "bare.yaml").write_text(f"inputs: {{a: {{type: file, path: '{site.url}/a.csv'}}}}")
    with pytest.raises(gs.Error, match="an input at a URL needs a definition with fields"):
        gs.Service.load("bare.yaml")
    assert site.requests == []


def test_a_signed_url_is_sent_as_it_is_and_is_neither_shown_nor_saved(service, site, caplog):
    caplog.set_level("DEBUG")
    url = site.put("fixes.csv", csv(1)).replace("//", "//me:sesame@") + SIGNED
    assert read(service, gs.inputs.File(url)) == [1]
    assert (site.requests[0].raw_path, "Authorization" in site.requests[0].headers) == (f"/fixes.csv{SIGNED}", True)
    site.files.clear()
    with pytest.raises(gs.Error, match="fixes.csv: 127.0.0.1:.* answered 404") as missing:
        read(service, source := gs.inputs.File(url))
    service.input(source, ROW).output(gs.outputs.Memory())
    with pytest.raises(gs.Error, match="its URL holds a secret") as unsaved:
        service.save("service.yaml")
    with pytest.raises(gs.Error, match="its URL holds a secret"):
        service.to_python()
    shown = f"{source!r} {service!r} {missing.value} {unsaved.value} {gs.catalog.to_form(source)} {caplog.text}"
    assert "sesame" not in shown


@pytest.mark.slow
def test_the_command_infers_a_definition_from_a_url(site):
    command = [sys.executable, "-m", "geostreamz", "infer", site.put("fixes.csv", csv(1))]
    assert "time: t" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_variable_may_hold_the_whole_url(service, site, monkeypatch):
    monkeypatch.setenv("FIXES", site.put("fixes.csv", csv(1)) + SIGNED)
    assert result(service.input(gs.inputs.File("${FIXES}")))["n"].tolist() == [1]
    service.save("service.yaml")
    assert "sesame" not in Path("service.yaml").read_text()


def test_a_redirect_is_followed_and_the_login_stays_behind(service, site):
    async def moved(request):
        raise web.HTTPFound(site.put("blob", csv(1)))

    with web_server(moved) as url:
        assert read(service, gs.inputs.File(url.replace("//", "//me:sesame@") + f"/fixes.csv{SIGNED}")) == [1]
    assert {(request.raw_path, request.headers.get("Authorization")) for request in site.requests} == {("/blob", None)}


@pytest.mark.slow
def test_https_is_verified_and_not_given_up_in_a_redirect(service, site, folder, monkeypatch):
    async def answer(request):
        if request.path == "/moved.csv":
            raise web.HTTPFound(site.put("fixes.csv", csv(2)))
        return web.Response(body=csv(1))

    (files, client), context = certificates(folder), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(files["cert"], files["key"])
    with web_server(answer, ssl_context=context) as url:
        with pytest.raises(gs.Error, match="is not trusted.*SSL_CERT_FILE"):
            read(service, gs.inputs.File(f"{url}/fixes.csv"))
        monkeypatch.setenv("SSL_CERT_FILE", client["ca"])
        assert read(service, gs.inputs.File(f"{url}/fixes.csv")) == [1]
        with pytest.raises(gs.Error, match="redirects to http://"):
            read(service, gs.inputs.File(f"{url}/moved.csv"))


@pytest.mark.parametrize("name", ["fixes.csv", "fixes.csv.gz"])
def test_a_file_that_the_server_calls_compressed_is_read(service, site, name):
    async def packed(request):
        return web.Response(body=gzip.compress(csv(1)), headers={"Content-Encoding": "gzip"})

    assert read(service, gs.inputs.File(site.put(name, packed))) == [1]


async def cut_short(request):
    answer = web.StreamResponse(headers={"Content-Length": "1000"})
    await answer.prepare(request)
    await answer.write(csv(1))
    request.transport.close()
    return answer


async def endless(request):
    await (answer := web.StreamResponse()).prepare(request)
    while True:
        await answer.write(b"1\n" * 10_000)


async def silent(request):
    await (answer := web.StreamResponse()).prepare(request)
    await asyncio.Future()
    return answer


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (cut_short, "broke off"),
        (endless, "it is over"),
        (b"1\n" * 1_000_000, "it is over"),
        (silent, "was silent"),
        ("\n<!DOCTYPE html><p>Sign in", "it is a web page"),
    ],
    ids=["cut short", "endless", "large", "silent", "page"],
)
def test_a_download_that_is_no_whole_file_fails_and_leaves_nothing(service, site, monkeypatch, body, message):
    monkeypatch.setattr(stores, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(web_store, "SECONDS_OF_SILENCE", 0.3)
    copies = Location.of(site.put("other.csv", csv(1))).fetched().parent.parent
    before = set(copies.iterdir())
    with pytest.raises(gs.Error, match=message):
        read(service, gs.inputs.File(site.put("fixes.csv", body)))
    assert set(copies.iterdir()) <= before


def test_a_server_that_is_down_is_named(service):
    pytest.importorskip("fsspec")
    with pytest.raises(gs.Error, match="the connection to 127.0.0.1:.* failed"):
        read(service, gs.inputs.File(f"http://127.0.0.1:{free_port()}/fixes.csv"))


def test_copies_are_removed_beyond_a_limit_unless_they_are_in_use(site, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_BYTES_KEPT", 1)
    held = Location.of(site.put("0.csv", csv(0))).fetched()
    paths = [Path(Location.of(site.put(f"{n}.csv", csv(n))).fetched()) for n in (1, 2)]
    assert [path.exists() for path in (held, *paths)] == [True, False, True]


@pytest.mark.slow
@pytest.mark.long
def test_copies_are_removed_at_exit_or_by_the_next_process(site, folder):
    code = f"import os, geostreamz as gs; gs.Definition.infer({site.put('a.csv', csv(1))!r})"
    (temporary := folder / "tmp").mkdir()
    for ending, left in (("; os._exit(0)", 1), ("", 0)):
        subprocess.run([sys.executable, "-c", code + ending], env=os.environ | {"TMPDIR": str(temporary)}, check=True)
        assert len(list(temporary.glob("geostreamz-*"))) == left


def test_an_archive_reads_the_files_below_a_url_in_the_order_of_time(service, store):
    names = {"day=9/a b.csv": csv(3, 1), "day=10/${A}.csv": csv(2), "_tmp/c.csv": csv(7), "notes.txt": b"n\nx\n"}
    for name, body in names.items():
        store.put(f"days/{name}", body)
    store.put("days-old/d.csv", csv(8))
    if hasattr(store, "files"):
        links = ["../", "?C=N", "day=9/", "/days/day=10/", "_tmp/", "notes.txt", "/days-old/d.csv", "mailto:a@b.csv"]
        store.put("days/", "".join(f'<a href="{link}">.</a>' for link in links))
        for page, link in (("day=9", "a%20b.csv"), ("day=10", "%24%7BA%7D.csv"), ("_tmp", "c.csv")):
            store.put(f"days/{page}/", f'<a href="{link}">.</a><a href="/days/">up</a>')
    source = gs.inputs.Archive(f"{store.url}/days", pattern="*.CSV")
    assert read(service, source, source.infer(time="t")) == [1, 2, 3]
    with pytest.raises(gs.Error, match=r"there is no file '\*.xml' at"):
        read(service, source.copy(pattern="*.xml"))


def test_a_run_with_state_begins_again_only_if_the_file_has_changed(request, store, folder):
    def run(*numbers):
        service = gs.Service(request.node.nodeid, state=folder / "state")
        return list(result(service.input(gs.inputs.File(store.put("a.csv", csv(*numbers))), ROW)).get("n", []))

    assert [run(1), run(1), run(2)] == [[1], [], [2]]


def test_what_is_not_in_a_bucket_is_named(service, bucket):
    bucket.put("days/a.csv", csv(1))
    for url, message in ((f"{bucket.url}/b.csv", "no such file"), (f"{bucket.url}/days", "it is a folder")):
        with pytest.raises(gs.Error, match=message):
            read(service, gs.inputs.File(url))
    bucket.down()
    with pytest.raises(gs.Error, match="cannot be reached"):
        read(service, gs.inputs.File(f"{bucket.url}/days/a.csv"))


def test_a_public_bucket_needs_no_login(service, bucket, monkeypatch):
    url = bucket.put("a.csv", csv(1), ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert read(service, gs.inputs.File(url)) == [1]


@pytest.mark.parametrize(
    "url", ["s3://me:sesame@bucket/a", "https://127.0.0.1/a?sig=sesame", "ftp://me:sesame@127.0.0.1/a"]
)
def test_an_option_that_takes_only_a_path_says_so(service, url):
    with pytest.raises(gs.Error, match="is not a local file. Only the file and archive inputs") as raised:
        listening(service, gs.inputs.Folder(url), ROW)
    assert "sesame" not in str(raised.value)
