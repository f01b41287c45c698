"""OTLP/HTTP. The stock exporter would add a vendor's key and certificate, hide the status, and sleep between tries."""

import contextlib
import encodings.idna  # noqa: F401  # Else the first request imports it, where a fork does not wait for it.
import gzip
from collections.abc import Sequence

import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource

from otel_deadline._lane.protobuf import encode
from otel_deadline._lane.record import Record
from otel_deadline._lane.report import Report
from otel_deadline._lane.transport import Failure

_TIMEOUTS = (3, 10)
"""Seconds to connect, and to answer."""
_ABOUT_THE_BATCH = (400, 413, 422, 500)


class HttpTransport:
    def __init__(
        self, url: str, headers: dict[str, str], authorities: str, client: tuple[str, str], compress: bool
    ) -> None:
        self._compress = compress
        self._report = Report()
        self._session = session = requests.Session()
        session.headers.update({"user-agent": "otel-deadline", **headers, "content-type": "application/x-protobuf"})
        if compress:
            session.headers["content-encoding"] = "gzip"
        if client[0]:
            session.cert = client if client[1] else client[0]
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
        with contextlib.suppress(DecodeError):
            answer = ExportTraceServiceResponse.FromString(response.content).partial_success
            if answer.rejected_spans:
                self._report.once(
                    "The destination rejected %d receipts: %.300r", answer.rejected_spans, answer.error_message
                )
        return None

    def close(self) -> None:
        self._session.close()
