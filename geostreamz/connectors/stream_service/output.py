"""The stream service's description, and its two kinds of WebSocket."""

import json
import re
from typing import Any, Literal

import shapely
from aiohttp import WSMsgType, web

from geostreamz.connectors.http.client import web_url
from geostreamz.connectors.net.listeners import Port, WebListenerOptions, is_loopback
from geostreamz.connectors.stream_service.subscription import Subscription
from geostreamz.connectors.websocket.broadcast import BroadcastWriter, Subscriber
from geostreamz.connectors.websocket.endpoint import refusal
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.esri.fields import esri_fields
from geostreamz.formats.esri.geometry import crs_to_esri
from geostreamz.messages import Error, about

_DIMENSIONS = {"point": 0, "multipoint": 0, "polyline": 1, "polygon": 2}
_GREEN, _WHITE = [0, 122, 120, 255], [255, 255, 255, 255]
_LINE = {"type": "esriSLS", "style": "esriSLSSolid", "color": _GREEN, "width": 1.5}
_SYMBOLS = [
    {"type": "esriSMS", "style": "esriSMSCircle", "color": _GREEN, "size": 7, "outline": _LINE | {"color": _WHITE}},
    _LINE,
    {"type": "esriSFS", "style": "esriSFSSolid", "color": [*_GREEN[:3], 80], "outline": _LINE},
]


class StreamService(Sender, WebListenerOptions):
    """An output that serves events as an ArcGIS stream service, for web maps and ArcGIS Pro to subscribe to."""

    type: Literal["stream_service"] = "stream_service"
    port: Port
    """The port to listen on."""
    shape: Literal["point", "multipoint", "polyline", "polygon"] | None = None
    """The kind of geometry. It is needed unless the flow holds nothing but points."""
    public_url: str | None = None
    """The service's URL as subscribers see it, if a proxy stands before it."""

    @property
    def destination(self) -> str:
        return f"port {self.port}"

    @property
    def claims(self) -> frozenset[str]:
        return frozenset({f"tcp {self.port}"})

    @property
    def reaches_out(self) -> bool:
        return not is_loopback(self.host)

    @property
    def public_host(self) -> str | None:
        with about("public_url"):
            return self.public_url and web_url(re.sub("^ws", "http", self.public_url)).host

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        if not (definition and definition.geometry):
            raise Error("a stream service needs a definition with a geometry.")
        if not (self.shape or definition.has_points):
            raise Error(
                "shape: a stream service has one kind of geometry. Set 'point', 'multipoint', 'polyline' or 'polygon'."
            )

    def open(self, context: WriterContext) -> Writer:
        return StreamServiceWriter(self, context)


class StreamServiceWriter(BroadcastWriter):
    """The writer of a stream service, which also answers requests for its description."""

    def __init__(self, output: StreamService, context: WriterContext) -> None:
        super().__init__(output, output.port, context.notify)
        self._output, self._definition, self._shape = output, context.definition, output.shape or "point"

    async def send(self, batch: Batch) -> Problems:
        problems = NO_PROBLEMS
        if not (batch.definition.has_points and self._shape == "point"):
            wrong = (kinds := shapely.get_dimensions(batch.shapes())) != _DIMENSIONS[self._shape]
            problems = Problems.where(wrong & (kinds >= 0), f"its geometry is no {self._shape}.")
            batch = batch.take(problems.valid_rows(len(batch)))
        made: dict[str, list[bytes]] = {}
        for subscriber in self.subscribers:
            if subscription := subscriber.subscription:
                if subscription.key not in made:
                    made[subscription.key] = subscription.messages(batch)
                subscriber.offer(made[subscription.key])
        await self.keep_pace()
        return problems

    async def answer(self, request: web.Request) -> web.StreamResponse:
        subscribes = request.path.rstrip("/").endswith("/subscribe")
        if not subscribes and "Upgrade" not in request.headers:
            if request.path.rstrip("/").endswith("/StreamServer") or request.path == "/":
                return web.json_response(self._description(request))
            return web.json_response({"error": {"code": 404, "message": "The path ends in StreamServer."}}, status=404)
        if (refused := refusal(request, len(self.subscribers))) is not None:
            return refused
        try:
            query = request.query
            subscription = (
                Subscription(self._definition, query.get("outSR"), query, wrapped=False) if subscribes else None
            )
        except Error as error:
            return web.json_response({"error": {"code": 400, "message": str(error)}}, status=400)
        async with self.join(request, subscription) as subscriber:
            async for message in subscriber.connection:
                if message.type == WSMsgType.TEXT:
                    subscriber.offer([json.dumps(self._reply(subscriber, message.data)).encode()])
        return subscriber.connection

    def _reply(self, subscriber: Subscriber, text: str) -> dict[str, Any]:
        """Change what a subscriber gets, and return the confirmation that ArcGIS's client waits for."""
        before: Subscription | None = subscriber.subscription
        try:
            asked: dict[str, Any] = json.loads(text)
            filter = dict(asked.get("filter") or {})
            if before:
                subscriber.subscription = Subscription(
                    self._definition, before.reference, before.filter | filter, wrapped=before.wrapped
                )
                return {"error": None, "filter": subscriber.subscription.filter}
            if asked.get("format", "json") != "json":
                raise Error("the only format is json.")
            reference = asked.get("spatialReference") or crs_to_esri(str(self._definition.crs))
            subscriber.subscription = Subscription(
                self._definition, reference, filter | {"outFields": asked.get("outFields")}, wrapped=True
            )
            return asked | {"format": "json", "spatialReference": reference}
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            reason = str(error) if isinstance(error, Error) else "it should be a JSON object."
            return {"error": [reason], "filter": before.filter if before else {}}

    def _description(self, request: web.Request) -> dict[str, Any]:
        definition, output = self._definition, self._output
        url = (output.public_url or str(request.url.with_query(None))).rstrip("/").replace("http", "ws", 1)
        token = {"token": secret.decode()} if (secret := output.secret()) else {}  # the asker has just shown it
        return {
            "currentVersion": 10.9,
            "description": definition.name,
            "capabilities": "subscribe",
            "objectIdField": None,
            "displayField": definition.track_id,
            "timeInfo": {"trackIdField": definition.track_id, "startTimeField": definition.time, "endTimeField": None},
            "geometryType": f"esriGeometry{self._shape.title()}",
            "spatialReference": crs_to_esri(str(definition.crs)),
            "drawingInfo": {"renderer": {"type": "simple", "symbol": _SYMBOLS[_DIMENSIONS[self._shape]]}},
            "fields": [field | {"nullable": True} for field in esri_fields(definition)],
            "streamUrls": [{"transport": "ws", "urls": [url], **token}],
        }
