"""OTLP/HTTP.

The stock exporter does not serve here. It adds the standard variables' key and client certificate to any endpoint,
takes a login page for a delivery, hides the status from its caller, and sleeps between its own retries.

`requests` decides the proxy, the authorities and the credentials, once. Each request then goes straight to the
connection pool that it has set up, which takes far less of the host's CPU than `Session.send` does.
"""

import codecs
import encodings.idna  # noqa: F401  # Or the first request would import it, outside `lifecycle.import_lock`.
import gzip
from collections.abc import Sequence
from typing import Any, cast

import requests
import urllib3

from otel_deadline._export.protobuf import encode, read_response
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.transport import Connection, Failure

_CONNECT_SECONDS = 3
_ABOUT_THE_BATCH = (400, 413, 422, 500)
_CAUSES = (
    (urllib3.exceptions.SSLError, "SSLError"),
    (urllib3.exceptions.ProxyError, "ProxyError"),
    (urllib3.exceptions.NewConnectionError, "ConnectionError"),  # Before its base class, which is the next.
    (urllib3.exceptions.ConnectTimeoutError, "ConnectTimeout"),
    (urllib3.exceptions.ReadTimeoutError, "ReadTimeout"),
    (urllib3.exceptions.HTTPError, "ConnectionError"),
)


class HttpTransport:
    def __init__(self, connection: Connection) -> None:
        url, headers, authorities, certificate, key, self._compress, timeout, _ = connection
        self._timeout = urllib3.Timeout(connect=min(_CONNECT_SECONDS, timeout), read=timeout)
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
        request = session.prepare_request(requests.Request("POST", url))
        del request.headers["content-length"]
        self._headers = cast(dict[str, str], dict(request.headers))
        options = session.merge_environment_settings(url, {}, None, authorities or None, None)
        self._pool, self._target = _connection_pool(session, request, options)

    def export(self, resource: dict[str, str], records: Sequence[Record]) -> Failure | None:
        body = encode(resource, records)
        if self._compress:
            body = gzip.compress(body, 1)
        try:
            # A redirect usually leads to a login page, so it counts as a failure.
            response = self._pool.urlopen(
                "POST",
                self._target,
                body,
                self._headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=self._timeout,
            )
        except urllib3.exceptions.HTTPError as error:
            return Failure(next(cause for kind, cause in _CAUSES if isinstance(error, kind)))
        status, answer = response.status, response.data
        if not 200 <= status < 300:
            wait = _retry_after(response.headers.get("retry-after", "0"))
            return Failure(f"HTTP {status}", refused=status in _ABOUT_THE_BATCH and not wait, retry_after=wait)
        # Some backends answer in JSON or plain text, so only a web page is taken for the wrong server.
        is_otlp = read_response(answer, self._report)
        is_markup = answer.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")
        if (is_markup and not is_otlp) or (answer and "html" in response.headers.get("content-type", "")):
            return Failure(f"HTTP {status} with a web page, not an OTLP response")
        return None

    def close(self) -> None:
        self._pool.close()
        self._session.close()


def _connection_pool(
    session: requests.Session, request: requests.PreparedRequest, options: Any
) -> tuple[urllib3.HTTPConnectionPool, str]:
    """The pool that `session.send` would use, and the target for the request's first line."""
    url, proxies, verify, certificate = str(request.url), options["proxies"], options["verify"], options["cert"]
    adapter: Any = session.get_adapter(url)
    if hasattr(adapter, "get_connection_with_tls_context"):  # From requests 2.32.2.
        pool = adapter.get_connection_with_tls_context(request, verify, proxies, certificate)
    else:
        pool = adapter.get_connection(url, proxies)
    adapter.cert_verify(pool, url, verify, certificate)
    return pool, adapter.request_url(request, proxies)


def _retry_after(header: str) -> float:
    """The header holds either seconds or a date."""
    try:
        return urllib3.Retry().parse_retry_after(header)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0
