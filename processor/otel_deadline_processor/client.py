"""Asking a running stage."""

import http.client
import json
import ssl
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlencode, urlsplit

from otel_deadline_processor.access import is_loopback
from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.outputs.wording import printable

_TIMEOUT = 30


class NotFound(SetupError):
    """The stage has no such thing."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: object) -> None:
        """A stage never redirects, and the token must go nowhere but where the user sent it."""


class Client:
    """Reads from the stage at `url`, with its read `token` if it has one.

    `authorities` is a PEM file of certificate authorities to trust besides the system's.

    Raises `Unavailable` if the stage does not answer, and `SetupError` if the address, token or request is wrong.
    """

    def __init__(self, url: str, token: str | None, authorities: str = "") -> None:
        self.url, host = _base(url)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        proxies = urllib.request.ProxyHandler({} if is_loopback(host) else None)
        tls = None
        if authorities and self.url.startswith("https:"):
            tls = ssl.create_default_context()
            try:
                tls.load_verify_locations(authorities)
            except OSError:
                raise SetupError("the file of certificate authorities cannot be read as PEM") from None
        self._opener = urllib.request.build_opener(proxies, _NoRedirects, urllib.request.HTTPSHandler(context=tls))

    def get(self, path: str, key: str, **query: object) -> dict[str, Any]:
        """The JSON object at `path`, asked with `query`. It must have `key`, or it is not a stage's answer."""
        return self._answer(self.read(path, **query), key)

    def post(self, path: str, key: str, fields: dict[str, Any], token: str | None) -> dict[str, Any]:
        """Send `fields` to `path` with `token`, in place of the read token. The answer must have `key`."""
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        request = urllib.request.Request(self.url + path, json.dumps(fields).encode(), headers)
        return self._answer(self._send(request), key)

    def _answer(self, body: bytes, key: str) -> dict[str, Any]:
        try:
            answer = json.loads(body)
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or key not in answer:
            raise self._not_a_stage()
        return answer

    def read(self, path: str, **query: object) -> bytes:
        asked = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return self._send(urllib.request.Request(f"{self.url}{path}?{asked}", headers=self._headers))

    def _send(self, request: urllib.request.Request) -> bytes:
        try:
            try:
                with self._opener.open(request, timeout=_TIMEOUT) as response:
                    return bytes(response.read())
            except urllib.error.HTTPError as error:
                with error:
                    raise self._refusal(error) from None
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            why = printable(str(getattr(cause, "strerror", None) or cause))[:200]
            raise Unavailable(f"no answer from {self.url} ({why}): is the stage running, and is --url right?") from None

    def _refusal(self, error: urllib.error.HTTPError) -> Exception:
        if 300 <= error.code < 400:
            target = printable(error.headers.get("Location", ""))[:200]
            return SetupError(f"{self.url} redirects to {target}, which is not followed: give the final --url")
        if error.code == 401:
            problem = "refused the token in" if self._headers else "needs its read token: set"
            return SetupError(f"{self.url} {problem} OTEL_DEADLINE_READ_TOKEN")
        try:
            text = printable(json.loads(error.read())["error"])
        except (ValueError, LookupError, TypeError, AttributeError):
            if error.code < 500:
                return self._not_a_stage()
            text = f"HTTP {error.code}"
        if error.code == 404:
            return NotFound(text)
        return Unavailable(f"{self.url} cannot answer: {text}") if error.code >= 500 else SetupError(text)

    def _not_a_stage(self) -> SetupError:
        return SetupError(f"{self.url} does not answer as a stage does (is it a Collector?): check --url")


def _base(url: str) -> tuple[str, str]:
    """The address without a final slash, and its host."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        usable = parts.scheme in ("http", "https") and parts.port != 0 and parts.geturl().isprintable()
    except ValueError:
        usable = False
    if not usable or not parts.hostname:
        raise SetupError("--url must be the stage's HTTP address, such as http://127.0.0.1:4318")
    if "@" in parts.netloc:
        raise SetupError("--url must hold no password: set OTEL_DEADLINE_READ_TOKEN")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1/traces')}", parts.hostname
