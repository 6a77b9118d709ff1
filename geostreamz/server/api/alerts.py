"""The answers about a service's incidents."""

import contextlib
import json
from typing import Any

from geostreamz.connectors.http.request_bodies import RefusalError
from geostreamz.messages import Error
from geostreamz.resources.actions import Action
from geostreamz.server.api.past import rows_answer
from geostreamz.server.api.requests import Request, Response
from geostreamz.service.alerts import UnknownIncidentError, alert_rows, work
from geostreamz.service.deployment import Deployment


def list_alerts(request: Request) -> Response:
    """List the incidents that are open or have ended lately. The newest that are not acknowledged come first."""
    return rows_answer(request, alert_rows(_deployment(request), request.query.get("last")))


def acknowledge(request: Request) -> Response:
    """Acknowledge an incident. The body may give `by` and `note`."""
    body = _body(request, "by", "note")
    return _work(request, acknowledges=True, assignee=body.get("by"), note=body.get("note"))


def assign(request: Request) -> Response:
    """Assign an incident `to` someone. The body may give a `note` too."""
    body = _body(request, "to", "note")
    return _work(request, assignee=body.get("to"), note=body.get("note"))


def annotate(request: Request) -> Response:
    """Set an incident's `note`."""
    return _work(request, note=_body(request, "note").get("note"))


def _deployment(request: Request) -> Deployment:
    return Deployment.named(request.state.services[request.name].service.name)


def _body(request: Request, *keys: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(request.text.strip() or "{}"), dict) and body.keys() <= set(keys):
            return body
    raise Error(f"the body should be a JSON object with no keys but {' and '.join(keys)}.")


def _work(request: Request, **change: Any) -> Response:
    deployment, action = _deployment(request), Action.on(request.path["incident"], **change)
    try:
        work(deployment, action)
    except Error as error:
        raise RefusalError(404 if isinstance(error, UnknownIncidentError) else 409, str(error)) from None
    return Response({"id": action.incident})
