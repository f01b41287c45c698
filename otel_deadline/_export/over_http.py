"""OTLP/HTTP.

The stock exporter does not serve here. It adds the standard variables' key and client certificate to any endpoint,
takes a login page for a delivery, hides the status from its caller, and sleeps between its own retries.
"""

import codecs
import encodings.idna  # noqa: F401  # Or the first request would import it, outside `lifecycle.import_lock`.
import gzip
from collections.abc import Sequence

import requests
import urllib3

from otel_deadline._export.protobuf import encode, read_response
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.transport import Connection, Failure

_CONNECT_SECONDS = 3
_ABOUT_THE_BATCH = (400, 413, 422, 500)


class HttpTransport:
    def __init__(self, connection: Connection) -> None:
        url, headers, authorities, certificate, key, self._compress, timeout, _ = connection
        self._timeouts = min(_CONNECT_SECONDS, timeout), timeout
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

    def export(self, resource: dict[str, str], records: Sequence[Record]) -> Failure | None:
        body = encode(resource, records)
        request = self._request.copy()
        request.prepare_body(gzip.compress(body, 1) if self._compress else body, None)
        try:
            # A redirect usually leads to a login page, so it counts as a failure.
            response = self._session.send(request, timeout=self._timeouts, allow_redirects=False, **self._options)
        except OSError as error:
            return Failure(type(error).__name__)
        status = response.status_code
        if not 200 <= status < 300:
            wait = _retry_after(response)
            return Failure(f"HTTP {status}", refused=status in _ABOUT_THE_BATCH and not wait, retry_after=wait)
        # Some backends answer in JSON or plain text, so only a web page is taken for the wrong server.
        is_otlp = read_response(response.content, self._report)
        is_markup = response.content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")
        if (is_markup and not is_otlp) or (response.content and "html" in response.headers.get("content-type", "")):
            return Failure(f"HTTP {status} with a web page, not an OTLP response")
        return None

    def close(self) -> None:
        self._session.close()


def _retry_after(response: requests.Response) -> float:
    """The header holds either seconds or a date."""
    try:
        return urllib3.Retry().parse_retry_after(response.headers.get("retry-after", "0"))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0
