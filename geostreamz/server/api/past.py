"""The answers about a service's histories."""

from geostreamz.connectors.history.history import History
from geostreamz.events.batch import Batch
from geostreamz.formats.decode.records import to_json_texts
from geostreamz.messages import Error
from geostreamz.server import wire
from geostreamz.server.api.requests import Request, Response
from geostreamz.server.state.names import look_up
from geostreamz.server.state.newest_rows import RowsSince
from geostreamz.service.inspect.mapped import histories_in

MOST_ROWS = 500_000


def history_at(request: Request) -> Response:
    """Give each track's last event at or before a time."""
    return rows_answer(request, _history(request).batch_at(request.query["time"], max_age=request.query.get("max_age")))


def history_between(request: Request) -> Response:
    """Give the events in a range of time, in order."""
    query, box = request.query, None
    if "within" in query:
        try:
            west, south, east, north = map(float, query["within"].split(","))
        except ValueError:
            raise Error("within: it should be WEST,SOUTH,EAST,NORTH in degrees.") from None
        box = west, south, east, north
    rows = _history(request).batch_between(
        query.get("start"), query.get("end"), track=query.get("track"), within=box, most=MOST_ROWS
    )
    return rows_answer(request, rows)


def history_firsts(request: Request) -> Response:
    """Give the first event with each value of a field, such as the start of each incident."""
    return rows_answer(request, _history(request).batch_of_firsts(request.query["field"], request.query["most"]))


def history_activity(request: Request) -> Response:
    """Give a history's first and last microsecond, about how many events lie in each bin between, and its fields."""
    history = _history(request)
    first, last, counts = history.activity(request.query.get("bins", 200))
    definition = {"name": history.definition.name, **history.definition.to_plain()}
    return Response({"first": first, "last": last, "counts": counts.tolist(), "definition": definition})


def rows_answer(request: Request, rows: Batch) -> Response:
    """Return rows as a JSON array or, if that is asked for, as Arrow."""
    if request.query.get("arrow"):
        return Response(wire.write_news(RowsSince(rows, "", anew=True)), media_type=wire.ARROW)
    return Response(f"[{','.join(to_json_texts(rows.data, rows.definition).to_pylist())}]".encode())


def _history(request: Request) -> History:
    return look_up(histories_in(request.state.services[request.name].description), request.path["output"], "history")
