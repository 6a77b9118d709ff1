"""A strict stand-in for one ArcGIS feature layer, written from the REST reference. SQLite runs its where clauses."""

import json
import re
import sqlite3
import time
from datetime import UTC, datetime

from aiohttp import web

PATH = "/arcgis/rest/services/Buses/FeatureServer/0"
_TYPES = {"String": str, "Integer": int, "SmallInteger": int, "Date": int, "Double": int | float, "GUID": str}
_QUERY = {"where", "outFields", "returnGeometry", "outSR", "returnZ", "objectIds", "returnIdsOnly", "returnCountOnly"}
_GRANT = {"grant_type", "client_id", "client_secret", "expiration"}


class Refusal(Exception):
    pass


def column(name, kind, **more):
    return {"name": name, "type": f"esriFieldType{kind}", "nullable": True, "editable": kind != "OID", **more}


class FakeLayer:
    def __init__(self):
        self.info = {
            "name": "Buses",
            "fields": [
                column("OBJECTID", "OID", nullable=False),
                column("id", "String", length=20),
                column("t", "Date"),
                column("n", "Integer"),
            ],
            "geometryType": "esriGeometryPoint",
            "extent": {"spatialReference": {"wkid": 4326}},
            "capabilities": "Create,Query,Update,Editing",
            "maxRecordCount": 3,
            "advancedQueryCapabilities": {"supportsPagination": True, "supportsOrderBy": True},
            "timeInfo": {"startTimeField": "t", "trackIdField": "id"},
        }
        self.url = self.token_url = self.token_seconds = None
        self.rows, self.last_id = {}, 0
        self.requests, self.tokens = [], set()
        self.secured, self.sign_ins, self.hours_ahead, self.always_rolls_back = False, 0, 0, False
        self.rollback_code = 1003
        self.before = lambda operation, form: None
        """May change the layer, or raise a `Refusal`."""
        self.row_error = lambda attributes: None

    def add(self, geometry=None, **attributes):
        self.last_id += 1
        blank = dict.fromkeys(column["name"] for column in self.info["fields"])
        attributes = blank | attributes | {"OBJECTID": self.last_id}
        self.rows[self.last_id] = {"attributes": attributes, "geometry": geometry}
        return self.last_id

    def values(self, *names):
        return [tuple(row["attributes"][name] for name in names) for row in self.rows.values()]

    async def handle(self, request):
        form, operation = dict(await request.post()), request.path.removeprefix(PATH).strip("/")
        assert (request.method, request.query_string, form.pop("f")) == ("POST", "", "json")
        try:
            return web.json_response(self._answer(operation, form, request.headers.get("Referer")))
        except Refusal as refusal:
            code, message = refusal.args
            return web.json_response({"error": {"code": code, "message": message, "details": []}})

    def _answer(self, operation, form, referer):
        if operation == "arcgis/rest/info":
            tokens = self.token_url or self.url.replace(PATH, "/arcgis/tokens/")
            return {"authInfo": {"isTokenBasedSecurity": True, "tokenServicesUrl": tokens}}
        if operation == "arcgis/tokens/generateToken":
            if (form["username"], form["password"], form["client"]) != ("me", "hunter2", "referer"):
                raise Refusal(400, "Unable to generate token.")
            self.sign_ins += 1
            self.tokens.add((token := f"token{self.sign_ins}", form["referer"]))
            return {"token": token, "expires": int(time.time() + 60 * int(form["expiration"])) * 1000}
        if operation == "portal/sharing/rest/oauth2/token":
            assert (form.keys(), form["grant_type"]) == (_GRANT, "client_credentials")
            if (form["client_id"], form["client_secret"]) != ("app", "hunter2"):
                raise Refusal(400, f"Invalid client_secret {form['client_secret']}")
            self.sign_ins += 1
            self.tokens.add((token := f"token{self.sign_ins}", None))
            return {"access_token": token, "expires_in": self.token_seconds or 60 * int(form["expiration"])}
        token = form.pop("token", None)
        if self.secured and (token, referer) not in self.tokens:
            raise Refusal(498, f"Invalid token {token}") if token else Refusal(499, "Token Required")
        if operation not in ("", "query", "applyEdits"):
            raise Refusal(400, "Invalid URL")
        self.requests.append((operation, form))
        self.before(operation, form)
        form = dict(form)
        knows = form.pop("timeReferenceUnknownClient", None) == "true"
        if operation and self.info.get("datesInUnknownTimezone") and not knows:
            raise Refusal(400, "This service has dates in an unknown time zone.")
        return self._query(form) if operation == "query" else self._edit(form) if operation else self.info

    def _matching(self, where):
        def milliseconds(match):
            local = datetime.strptime(match[1], "%Y-%m-%d %H:%M:%S").replace(tzinfo=UTC)
            return str(int(local.timestamp() - 3600 * self.hours_ahead) * 1000)

        names, database = [column["name"] for column in self.info["fields"]], sqlite3.connect(":memory:")
        database.execute(f"CREATE TABLE layer ({','.join(names)})")
        database.executemany(f"INSERT INTO layer VALUES ({','.join('?' * len(names))})", self.values(*names))
        where = re.sub(r"TIMESTAMP '([^']*)'", milliseconds, where)
        try:
            # With no order asked for, none is promised.
            return [row[0] for row in database.execute(f"SELECT OBJECTID FROM layer WHERE {where} ORDER BY 1 DESC")]
        except sqlite3.Error:
            raise Refusal(400, "Unable to complete operation.") from None
        finally:
            database.close()

    def _query(self, form):
        paging = {"orderByFields", "resultRecordCount"} if self.info.get("advancedQueryCapabilities") else set()
        if form.keys() - _QUERY - paging:
            raise Refusal(400, "Pagination is not supported.")
        ids = self._matching(form["where"])
        if "objectIds" in form:
            ids = [row_id for row_id in ids if str(row_id) in form["objectIds"].split(",")]
        if form.get("returnCountOnly"):
            return {"count": len(ids)}
        if form.get("returnIdsOnly"):
            return {"objectIdFieldName": "OBJECTID", "objectIds": ids or None}
        ids = sorted(ids) if form.get("orderByFields") == "OBJECTID" else ids
        size = min(int(form.get("resultRecordCount", 10**9)), self.info["maxRecordCount"])
        fields = [column for column in self.info["fields"] if {"*", column["name"]} & set(form["outFields"].split(","))]
        features = [
            {"attributes": {column["name"]: row["attributes"][column["name"]] for column in fields}}
            | ({"geometry": row["geometry"]} if form["returnGeometry"] == "true" else {})
            for row in map(self.rows.get, ids[:size])
        ]
        more = {"exceededTransferLimit": True} if len(ids) > size else {}
        return {**self.info["extent"], "fields": fields, "features": features, **more}

    def _edit(self, form):
        assert form.keys() <= {"adds", "updates", "rollbackOnFailure"}
        edits = [(kind, feature) for kind in ("add", "update") for feature in json.loads(form.get(f"{kind}s", "[]"))]
        errors = [self._error(kind, feature) for kind, feature in edits]
        if any(errors) and (self.always_rolls_back or form.get("rollbackOnFailure") != "false"):
            errors = [
                error or {"code": self.rollback_code, "description": "Operation rolled back."} for error in errors
            ]
        answer = {"addResults": [], "updateResults": [], "deleteResults": []}
        for (kind, feature), error in zip(edits, errors, strict=True):
            number = feature["attributes"].get("OBJECTID")
            if not error and kind == "add":
                number = self.add(feature.get("geometry"), **feature["attributes"])
            elif not error:
                self.rows[number]["attributes"] |= feature["attributes"]
                self.rows[number]["geometry"] = feature.get("geometry", self.rows[number]["geometry"])
            answer[f"{kind}Results"].append(
                {"objectId": number, "success": not error} | ({"error": error} if error else {})
            )
        return answer

    def _error(self, kind, feature):
        fields = {column["name"]: column for column in self.info["fields"]}
        for name, value in feature["attributes"].items():
            expected = _TYPES.get(fields[name]["type"].removeprefix("esriFieldType"), int)
            assert value is None or (isinstance(value, expected) and not isinstance(value, bool))
            assert fields[name]["editable"] or (name, kind) == ("OBJECTID", "update")
        if kind == "update" and feature["attributes"]["OBJECTID"] not in self.rows:
            return {"code": 1019, "description": "Object is missing."}
        geometry = feature.get("geometry") or {"m": 0}
        if self.info.get("hasM") and "m" not in geometry and not geometry.get("hasM"):
            return {"code": 1002, "description": "Geometry does not have m-values."}
        return self.row_error(feature["attributes"])
