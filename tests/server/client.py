"""A client of the management API, and a service to send it."""

import http.client
import json
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tests.scenes import until

TOKEN = "a-token-for-tests"
SHOP = """
definitions:
  trade: {fields: {n: long, symbol: string}}
inputs:
  trades: {type: push, definition: trade}
outputs:
  log: {type: file, from: trades, path: log.jsonl}
"""


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any


class Client:
    def __init__(self, url, token=TOKEN, context=None):
        self.place, self.token, self.context = urlsplit(url).netloc, token, context

    def ask(self, method, path, body=None, headers=None):
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        body = json.dumps(body) if isinstance(body, dict | list) else body
        if self.context:
            connection = http.client.HTTPSConnection(self.place, timeout=60, context=self.context)
        else:
            connection = http.client.HTTPConnection(self.place, timeout=60)
        try:
            connection.request(method, path, body.encode() if isinstance(body, str) else body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = response.headers["Content-Type"] == "application/json"
        return Reply(response.status, json.loads(text) if is_json else text, response.headers)

    def ok(self, method, path, body=None, headers=None):
        reply = self.ask(method, path, body, headers)
        assert reply.status in (200, 201), reply
        return reply.body

    def get(self, path):
        return self.ok("GET", path)

    def refused(self, status, method, path, body=None, headers=None):
        reply = self.ask(method, path, body, headers)
        assert reply.status == status, reply
        return reply.body["error"] if isinstance(reply.body, dict) else reply.body

    def run(self, name, text):
        self.ok("PUT", f"/services/{name}", text)
        self.ok("PUT", f"/services/{name}/state?value=started")

    def stats(self, name):
        return {row["element"]: row for row in self.get(f"/services/{name}/stats")}

    def counted(self, name, element, count):
        until(lambda: self.stats(name)[element]["in"] >= count)
        return self.stats(name)[element]
