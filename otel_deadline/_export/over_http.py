"""OTLP/HTTP. The stock exporter would add a vendor's key and certificate, hide the status, and sleep between tries."""

import encodings.idna  # noqa: F401  # Else the first request imports it, where a fork does not wait for it.
import gzip
from collections.abc import Sequence

import requests
from opentelemetry.sdk.resources import Resource

from otel_deadline._export.protobuf import encode, note_rejections
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.transport import ANSWER_SECONDS, Connection, Failure

_TIMEOUTS = (3, ANSWER_SECONDS)
"""Seconds to connect, and to answer."""
_ABOUT_THE_BATCH = (400, 413, 422, 500)


class HttpTransport:
    def __init__(self, connection: Connection) -> None:
        url, headers, authorities, certificate, key, self._compress, _ = connection
        self._report = Report()
        self._session = session = requests.Session()
        session.headers.update({"user-agent": "otel-deadline", **headers, "content-type": "application/x-protobuf"})
        if self._compress:
            session.headers["content-encoding"] = "gzip"
        if certificate:
            session.cert = (certificate, key) if key else certificate
        # With no `auth`, requests would let ~/.netrc replace the headers that we were given.
        user = requests.utils.get_auth_from_url(url)
        session.auth = user if any(user) else lambda request: request
        # Once, because reading the environment for proxies costs more than a request does.
        self._request = session.prepare_request(requests.Request("POST", url))
        self._options = session.merge_environment_settings(url, {}, None, authorities or None, None)

    def deliver(self, resource: Resource, records: Sequence[Record]) -> Failure | None:
        body = encode(resource, records)
        request = self._request.copy()
        request.prepare_body(gzip.compress(body, 1) if self._compress else body, None)
        try:
            # No redirects: a login page's 200 is no delivery.
            response = self._session.send(request, timeout=_TIMEOUTS, allow_redirects=False, **self._options)
        except OSError as error:
            return Failure(type(error).__name__)
        if not 200 <= response.status_code < 300:
            return Failure(f"HTTP {response.status_code}", refused=response.status_code in _ABOUT_THE_BATCH)
        note_rejections(response.content, self._report)
        return None

    def close(self) -> None:
        self._session.close()
