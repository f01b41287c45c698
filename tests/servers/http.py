"""HTTP for tests: any status is a reply, and no proxy is used."""

import json
import urllib.error
import urllib.parse
import urllib.request
from email.message import Message
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    headers: Message
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


def fetch(url, body=None, *, params=None, headers=None, method=None, tls=None):
    """GET, or POST if there is a body. `tls` is an `ssl.SSLContext`."""
    if params:
        url += "?" + urllib.parse.urlencode(params)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        response = opener.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Reply(response.status, response.headers, response.read())


def answers(url, **options):
    try:
        return fetch(url, **options).status == 200
    except OSError:
        return False


def post_traces(url, request, *, headers=None, tls=None):
    """Send an OTLP request: a dict as JSON, or a protobuf message, or its bytes."""
    if isinstance(request, dict):
        body, kind = json.dumps(request).encode(), "application/json"
    else:
        body, kind = request if isinstance(request, bytes) else request.SerializeToString(), "application/x-protobuf"
    return fetch(f"{url}/v1/traces", body, headers={"Content-Type": kind, **(headers or {})}, tls=tls)
