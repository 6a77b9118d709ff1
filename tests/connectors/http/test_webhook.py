"""The webhook output, and the waiting and retrying that all senders share."""

import asyncio
import contextlib
import json
import threading
import time

import numpy as np
import pandas as pd
import pytest
from aiohttp import web

import geostreamz as gs
from tests.connectors.wires import health, numbers
from tests.scenes import FIX, START, counts, fix, live, stored, until
from tests.servers import certificates, free_port, web_server


@contextlib.contextmanager
def hook(answer=lambda body: 200, **site):
    """Yield a URL, and the requests that it has accepted, each with its body as `json`."""
    accepted = []

    async def take(request):
        body = json.loads(await request.read())
        status = answer(body)
        if status == 200:
            accepted.append({"json": body, "path": request.raw_path, "headers": request.headers})
        return status if isinstance(status, web.Response) else web.Response(status=status)

    with web_server(take, **site) as url:
        yield url, accepted


def sent(accepted):
    return [request["json"]["n"] for request in accepted]


def test_event_text_stays_text_in_the_url_and_the_body(service, monkeypatch):
    monkeypatch.setenv("KEY", "k1")
    name = '../a?b="c"\n${KEY}'
    with hook() as (url, accepted):
        body = {"text": "{id} is at {x}", "n": "{n}", "more": [True, "${KEY}", {}]}
        output = gs.outputs.Webhook(url + "/ships/{id}", body=body, headers={"Authorization": "Bearer ${KEY}"})
        stored(service, [fix(0, id=name, n=7), fix(1, id="..")]).output(output)
        service.run()
    (request,) = accepted
    assert request["json"] == {"text": f"{name} is at 0.5", "n": 7, "more": [True, "k1", {}]}
    assert request["path"] == "/ships/..%2Fa%3Fb%3D%22c%22%0A%24%7BKEY%7D"
    assert (request["headers"]["Authorization"], request["headers"]["Content-Type"]) == (
        "Bearer k1",
        "application/json",
    )
    assert len(service.rejects()) == 1


def test_templates_name_members_with_dots(service):
    records = [{"van": {"id": "a/1", "seats": 3}}]
    with hook() as (url, accepted):
        output = gs.outputs.Webhook(url + "/{van.id}", body={"text": "van {van.id}", "n": "{van.seats}"})
        stored(service, records, gs.Definition.infer(records)).output(output)
        service.run()
    assert [(request["path"], request["json"]) for request in accepted] == [("/a%2F1", {"text": "van a/1", "n": 3})]


def test_templates_take_number_formats_and_time_zones(service):
    records = [fix(18 * 3600 + 300, 15.64, n=1234) | {"geo:lat": 1.25, "zone": "Asia/Kolkata"}]
    definition = FIX.with_fields({"geo:lat": "double", "zone": "string"})
    body = {"text": "{x:.1f} knots at {t:%H:%M@Atlantic/Bermuda}", "own": "{t:%H:%M@zone}", "n": "{n:,}"}
    with hook() as (url, accepted):
        output = gs.outputs.Webhook(url + "/{t:%Y/%m}", body=body | {"colon": "{geo:lat} {geo:lat:.1f}"})
        stored(service, records, definition).output(output)
        service.run()
    texts = {"text": "15.6 knots at 14:05", "own": "23:35", "n": "1,234", "colon": "1.25 1.2"}
    assert [(request["path"], request["json"]) for request in accepted] == [("/2024%2F01", texts)]


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("{x:%H}", "not a number format"),
        ("{t:%H@Mars}", "not a time zone"),
        ("{id:.1f}", "for numbers and dates"),
        ("{sog:.1f}", "no field 'sog'"),
    ],
)
def test_a_format_that_does_not_fit_is_refused(service, part, message):
    with pytest.raises(gs.Error, match=message):
        stored(service, [fix(0)]).output(gs.outputs.Webhook("http://127.0.0.1:1", body={"text": f"a {part}"}))


def test_a_refused_row_costs_no_other_of_its_request(service):
    with hook(lambda rows: 422 if any(row["n"] == 5 for row in rows) else 200) as (url, accepted):
        stored(service, [fix(n, n=n) for n in range(20)]).output(gs.outputs.Webhook(url, batch=8), name="out")
        service.run()
    assert [row["n"] for request in accepted for row in request["json"]] == [n for n in range(20) if n != 5]
    assert counts(service, "out") == [20, 19, 0, 0, 1, 19]
    assert "answered 422" in service.rejects()["reason"][0]


@pytest.mark.slow
def test_it_waits_as_long_as_it_is_asked_to(service):
    times = []

    def busy_once(body):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"}) if len(times) == 1 else 200

    with hook(busy_once) as (url, accepted):
        stored(service, [fix(n, n=n) for n in range(2)]).output(gs.outputs.Webhook(url))
        service.run()
    assert (sent(accepted), times[1] - times[0] >= 1) == ([0, 1], True)


def test_while_it_is_down_other_branches_go_on_and_its_alerts_wait_in_order(service):
    port, (stream, flow) = free_port(), live(service)
    flow.output(gs.outputs.Webhook(f"http://127.0.0.1:{port}"), name="out")
    memory = flow.output(gs.outputs.Memory(last=9))
    service.start()
    for n in range(5):
        stream.emit(fix(n, n=n))
        numbers(memory, n + 1)
    flow.filter("n > 0").output(gs.outputs.Memory(last=1), name="an edit")
    service.start()
    assert (health(service, "out"), counts(service, "out")[-1]) == ("failed", 0)
    with hook(port=port) as (_, accepted):
        until(lambda: counts(service, "out")[-1] == 5)
    assert sent(accepted) == [0, 1, 2, 3, 4]
    assert "Connection refused" in service.stats().loc["out", "last_error"]


@pytest.mark.slow
def test_more_than_memory_holds_waits_on_disk(service):
    (stream, flow), up, rows = live(service), threading.Event(), 300_000
    with hook(lambda body: 200 if up.is_set() else 503) as (url, accepted):
        flow.select(["n"]).output(gs.outputs.Webhook(url, batch=100_000), name="out")
        flow.output(gs.outputs.Memory(last=1), name="other")
        service.start()
        stream.emit(pd.DataFrame({"id": "a", "t": START, "x": 0.0, "y": 0.0, "n": np.arange(rows)}))
        until(lambda: counts(service, "other")[-1] == rows)
        up.set()
        until(lambda: counts(service, "out")[-1] == rows)
    assert [row["n"] for request in accepted for row in request["json"]] == list(range(rows))


def test_rows_wait_for_a_wrong_key_to_be_mended(service):
    stream, flow = live(service)
    with hook(lambda body: 401) as (wrong, _), hook() as (right, accepted):
        flow.output(gs.outputs.Webhook(wrong), name="out")
        service.start()
        stream.emit([fix(1, n=1), fix(2, n=2)])
        until(lambda: "answered 401" in str(service.stats().loc["out", "error"]))
        flow.output(gs.outputs.Webhook(right), name="out")
        service.start()
        until(lambda: sent(accepted) == [1, 2])
    assert service.rejects().empty


def test_giving_up_makes_rejects_and_fails_the_run(service):
    async def hang(request):
        await asyncio.Event().wait()

    with web_server(hang) as url:
        output = gs.outputs.Webhook(url + "/?token=sesame", timeout="50ms", give_up_after="100ms")
        stored(service, [fix(0), fix(1)]).output(output)
        with pytest.raises(gs.Error, match="gave up.*did not answer within") as error:
            service.run()
    assert len(service.rejects()) == 2
    assert "sesame" not in f"{error.value} {service} {service.notices()} {service.rejects().to_csv()}"


def test_mistakes_show_at_the_start(service, folder):
    with pytest.raises(gs.Error, match="should begin with http://"):
        gs.outputs.Webhook("chat.example/hook")
    with pytest.raises(gs.Error, match="may not choose the host"):
        gs.outputs.Webhook("https://a{id}/hook")
    flow, (listener, client) = stored(service, [fix(0)]), certificates(folder)
    with hook(ssl_context=gs.inputs.Tls(**listener).for_listener()) as (url, accepted):
        for options, words in (({}, "is not trusted"), ({"body": {"a": "{ID}"}}, "body: .* Did you mean 'id'")):
            with pytest.raises(gs.Error, match=words):  # noqa: PT012
                flow.output(gs.outputs.Webhook(url, **options))
                service.run()
        flow.output(gs.outputs.Webhook(url, tls=client))
        service.run()
    assert len(accepted) == 1


def test_a_paced_replay_shows_what_it_would_send(service):
    with hook() as (url, accepted):
        stored(service, [fix(0)], speed=60).output(gs.outputs.Webhook(url, body={"text": "{id}", "key": "${NOT_SET}"}))
        service.run()
    assert (accepted, service.withheld()["message"].tolist()) == ([], ['{"text":"a","key":"${NOT_SET}"}'])


def slowly(body):
    time.sleep(0.05)
    return 200


@pytest.mark.slow
def test_a_slow_output_is_mended_without_waiting_for_its_rows(service):
    stream, flow = live(service)
    with hook(slowly) as (slow, first), hook() as (quick, rest):
        flow.output(gs.outputs.Webhook(slow), name="out")
        service.start()
        stream.emit([fix(n, n=n) for n in range(200)])
        until(lambda: len(first) > 45)
        flow.output(gs.outputs.Webhook(quick, batch=100), name="out")
        service.start()
        service.flush()
    assert 0 < len(rest) < 5
    assert sent(first) + [row["n"] for request in rest for row in request["json"]] == list(range(200))


def test_nothing_more_is_sent_once_the_rows_are_given_up(service):
    stream, flow = live(service)
    with hook(slowly) as (url, accepted):
        flow.output(gs.outputs.Webhook(url))
        service.start()
        stream.emit([fix(n, n=n) for n in range(400)])
        until(lambda: accepted)
        service.stop(drain=False)
        assert not [thread for thread in threading.enumerate() if thread.name == "geostreamz output: webhook"]
        assert len(accepted) < 40


def test_one_failure_during_a_stop_costs_no_row(service):
    stream, flow = live(service)
    failures = [503]
    with hook(lambda body: failures.pop() if body["n"] == 8 and failures else slowly(body)) as (url, accepted):
        flow.output(gs.outputs.Webhook(url))
        service.start()
        stream.emit([fix(n, n=n) for n in range(10)])
        service.stop()
    assert sent(accepted) == list(range(10))


def test_waiting_rows_are_cut_anew_for_a_smaller_batch(service):
    stream, flow = live(service)
    with hook(lambda body: 503) as (wrong, _), hook() as (right, accepted):
        flow.output(gs.outputs.Webhook(wrong, batch=100), name="out")
        service.start()
        stream.emit([fix(n, n=n) for n in range(5)])
        until(lambda: "answered 503" in str(service.stats().loc["out", "error"]))
        flow.output(gs.outputs.Webhook(right), name="out")
        service.start()
        service.stop()
    assert sent(accepted) == list(range(5))


def test_a_row_keeps_its_id_however_requests_are_cut(service):
    found = {}
    with hook() as (url, accepted):
        for size in (1, 2, 3):
            output = gs.outputs.Webhook(url, batch=size, id_field="uid", body={"key": "{uid}"})
            stored(service, [fix(0)] * 6, name="feed").output(output, name="out")
            service.run()
            found[size], accepted[:] = list(accepted), []
    ids = [request["json"]["key"] for request in found[1]]
    assert [request["headers"]["Idempotency-Key"] for request in found[1]] == [f'"{row_id}"' for row_id in ids]
    assert all([row["key"] for request in found[size] for row in request["json"]] == ids for size in (2, 3))
    assert (
        len({request["headers"]["Idempotency-Key"] for requests in found.values() for request in requests}) == 6 + 3 + 2
    )


def test_an_id_does_not_take_the_place_of_a_field(service):
    with pytest.raises(gs.Error, match="already have a field 'id'"):
        stored(service, [fix(0)]).output(gs.outputs.Webhook("http://127.0.0.1:1", id_field="id"))
