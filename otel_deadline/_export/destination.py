"""Chooses where receipts go: the exporter given, else OTEL_DEADLINE_ENDPOINT, else the standard variables."""

import contextlib
import hashlib
import importlib
import math
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from opentelemetry.sdk.trace.export import SpanExporter

from otel_deadline._export import settings, token_mark
from otel_deadline._export.report import logger
from otel_deadline._export.transport import DEFAULT_TIMEOUT, Connection, ExporterTransport, Transport

_PATH = "/v1/traces"
_OTLP_PACKAGE = "opentelemetry.exporter.otlp."
_TENANT = re.compile("tenant|org|project|dataset|namespace|workspace", re.IGNORECASE)
_CREDENTIAL = re.compile("auth|key|token|secret", re.IGNORECASE)
_NOT_CREDENTIALS = ("user-agent", "content-type", "content-encoding")
_SURELY_MILLISECONDS = 500


class Destination(NamedTuple):
    label: str
    """Safe to log."""
    identity: str | None
    """The address and the tenant, without credentials. None if we cannot tell where an exporter sends."""
    connect: Callable[[], Transport]
    """Makes the heavy imports, so only the sender calls it."""
    reason: str = ""
    """Why this destination was chosen, as a clause. Safe to log."""
    credentials: str = ""
    """A digest of the headers, and of whatever else may say whose account it is."""
    token: str = ""
    """A digest of the bearer token, if there is one."""


def choose(exporter: SpanExporter | None) -> Destination:
    """Where this process's receipts go, and why. It reads the environment and does not touch the network."""
    if exporter is not None:
        return _given(exporter)._replace(reason="the processor was given an exporter")
    if settings.ENDPOINT.read():
        return _from_own_variables()._replace(reason=f"{settings.ENDPOINT.name} is set")
    names = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"
    name = next((name for name in names if os.environ.get(name, "").strip()), "no endpoint")
    return _from_standard_variables()._replace(reason=f"{name} is set")


def _from_own_variables() -> Destination:
    address = _split(settings.ENDPOINT.read())
    address = address._replace(path=address.path.rstrip("/").removesuffix(_PATH) + _PATH)
    headers = _headers(settings.HEADERS.read(), settings.HEADERS.name)
    connection = Connection(address.geturl(), headers, settings.CERTIFICATE.read(), timeout=_timeout())
    return _at(address, headers, partial(_http, connection))


def _given(exporter: SpanExporter) -> Destination:
    connect = partial(ExporterTransport, exporter)
    kind = type(exporter)
    stock = next((base for base in kind.__mro__ if base.__module__.startswith(_OTLP_PACKAGE)), None)
    # An exporter's address is private. If we cannot read it, no other process may send these receipts.
    endpoint = getattr(exporter, "_endpoint", None)
    if stock is None or not isinstance(endpoint, str):
        return Destination(kind.__name__, None, connect)
    headers = getattr(exporter, "_headers", None) or getattr(getattr(exporter, "_client", None), "_headers", ())
    address = _grpc_address(endpoint) if ".grpc." in stock.__module__ else _split(endpoint)
    destination = _at(address, dict(headers), connect)
    if kind is stock:
        return destination
    return destination._replace(identity=f"{destination.identity} {kind.__qualname__}")  # It may send elsewhere.


def _from_standard_variables() -> Destination:
    headers = _headers(_standard("HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS")
    endpoint, protocol = _standard("ENDPOINT"), _standard("PROTOCOL").lower()
    # With no protocol set, Python's SDK assumes gRPC and the specification HTTP. So the port decides.
    if protocol == "grpc" or (not protocol and _split(endpoint).netloc.endswith(":4317")):
        protocol, connect = "grpc", _grpc
        url = endpoint or "http://localhost:4317"
        address = _grpc_address(url)
    else:
        protocol, connect = "http", _http
        address = _split(endpoint or "http://localhost:4318")
        if not os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
            address = address._replace(path=address.path.rstrip("/") + _PATH)
        url = address.geturl()
    if _standard("CREDENTIAL_PROVIDER", f"OTEL_PYTHON_EXPORTER_OTLP_{protocol.upper()}"):
        return _at(address, headers, partial(_stock, protocol, url))
    connection = Connection(
        url,
        headers,
        authorities=_standard("CERTIFICATE"),
        client_certificate=_standard("CLIENT_CERTIFICATE"),
        client_key=_standard("CLIENT_KEY"),
        gzip=_standard("COMPRESSION").lower() == "gzip",
        timeout=_timeout(),
        insecure=_standard("INSECURE").lower() == "true",
    )
    return _at(address, headers, partial(connect, connection), connection.client_certificate)


def _at(
    address: SplitResult, headers: Mapping[str, str], connect: Callable[[], Transport], client_certificate: str = ""
) -> Destination:
    origin = f"{address.scheme}://{address.netloc.rpartition('@')[2].lower()}"
    tenant = sorted(
        (name.lower(), value)
        for name, value in (*headers.items(), *parse_qsl(address.query))
        if _TENANT.search(name) and not _CREDENTIAL.search(name)
    )
    # The label omits the path, which may hold a key. A password with a "/" looks like a host, so it is hidden too.
    label = "the configured endpoint" if "@" in "".join(address[2:]) else origin
    given = sorted((name.lower(), value) for name, value in headers.items() if name.lower() not in _NOT_CREDENTIALS)
    credentials = ascii((address.netloc, address.query, given, client_certificate))
    digest = hashlib.sha256(credentials.encode()).hexdigest()
    identity = f"{origin}{address.path} {tenant}"
    return Destination(label, identity, connect, credentials=digest, token=token_mark.digest(headers))


def _timeout() -> float:
    """In seconds, as Python's exporters read it. The specification says milliseconds, so a large number means those."""
    text = _standard("TIMEOUT") or str(DEFAULT_TIMEOUT)
    with contextlib.suppress(ValueError):
        if 0 < (number := float(text)) < math.inf:
            return number if number < _SURELY_MILLISECONDS else number / 1000
    logger.warning("OTEL_EXPORTER_OTLP_TIMEOUT must be a number above 0, not %r. Using %s s.", text, DEFAULT_TIMEOUT)
    return DEFAULT_TIMEOUT


def _standard(name: str, prefix: str = "OTEL_EXPORTER_OTLP") -> str:
    return os.environ.get(f"{prefix}_TRACES_{name}", "").strip() or os.environ.get(f"{prefix}_{name}", "").strip()


def _split(url: str) -> SplitResult:
    try:
        return urlsplit(url if "://" in url else f"http://{url}")
    except ValueError:
        logger.error("The endpoint for receipts is not a valid URL, so none can be delivered.")
        return SplitResult("invalid", "", "", "", "")


def _grpc_address(endpoint: str) -> SplitResult:
    address = _split(endpoint)
    return address._replace(scheme="grpc", path=address.path.rstrip("/"))


def _headers(text: str, variable: str) -> dict[str, str]:
    """Not OpenTelemetry's parser, because that logs a malformed entry with the token in it."""
    headers = {}
    for entry in filter(str.strip, text.split(",")):
        name, equals, value = (unquote(part).strip() for part in entry.partition("="))
        if equals and re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable():
            headers[name.lower()] = value
        else:
            logger.warning("An entry of %s is not of the form name=value, and is left out.", variable)
    return headers


def _http(connection: Connection) -> Transport:
    from otel_deadline._export.over_http import HttpTransport

    return HttpTransport(connection)


def _grpc(connection: Connection) -> Transport:
    from otel_deadline._export.over_grpc import GrpcTransport

    return GrpcTransport(connection)


def _stock(protocol: str, url: str) -> Transport:
    """Only the stock exporters can load a credential provider."""
    module = importlib.import_module(f"{_OTLP_PACKAGE}proto.{protocol}.trace_exporter")
    return ExporterTransport(module.OTLPSpanExporter(url))
