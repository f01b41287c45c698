"""OTLP/HTTP. The stock exporter would add a vendor's key and certificate, hide the status, and sleep between tries."""

import contextlib
import encodings.idna  # noqa: F401  # Else the first request imports it, where a fork does not wait for it.
import gzip
from collections.abc import Sequence

import requests
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource

from otel_deadline._lane.record import Record, to_span
from otel_deadline._lane.report import Report
from otel_deadline._lane.transport import Failure

_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 10
_ABOUT_THE_BATCH = (400, 413, 422, 500)


class HttpTransport:
    def __init__(
        self, url: str, headers: dict[str, str], authorities: str, client: tuple[str, str], compress: bool
    ) -> None:
        self._url = url
        self._authorities = authorities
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

    def deliver(self, resource: Resource, records: Sequence[Record]) -> Failure | None:
        body = encode_spans([to_span(record, resource) for record in records]).SerializeToString()
        try:
            response = self._session.post(
                self._url,
                gzip.compress(body, 1) if self._compress else body,
                timeout=(_CONNECT_SECONDS, _ANSWER_SECONDS),
                verify=self._authorities or True,
                allow_redirects=False,  # A login page's 200 is no delivery.
            )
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
