"""Chooses where receipts go: the exporter given, else the lane's own endpoint, else the standard variables'."""

import importlib
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from opentelemetry.sdk.trace.export import SpanExporter

from otel_deadline._export import settings
from otel_deadline._export.report import logger
from otel_deadline._export.transport import Connection, ExporterTransport, Transport

_PATH = "/v1/traces"
_OTLP_PACKAGE = "opentelemetry.exporter.otlp."
_TENANT = re.compile("tenant|org|project|dataset|namespace|workspace", re.IGNORECASE)
_CREDENTIAL = re.compile("auth|key|token|secret", re.IGNORECASE)


class Destination(NamedTuple):
    label: str
    """Safe to log."""
    identity: str | None
    """Equal where receipts end up in the same place, whatever the credentials, which get replaced. None if unknown."""
    connect: Callable[[], Transport]
    """Makes the heavy imports, so only the sender calls it."""


def choose(exporter: SpanExporter | None) -> Destination:
    if exporter is not None:
        return _given(exporter)
    if url := settings.ENDPOINT.read():
        address = _split(url)
        address = address._replace(path=address.path.rstrip("/").removesuffix(_PATH) + _PATH)
        headers = _headers(settings.HEADERS.read(), settings.HEADERS.name)
        return _at(address, headers, partial(_http, Connection(address.geturl(), headers, settings.CERTIFICATE.read())))
    return _from_standard_variables()


def _given(exporter: SpanExporter) -> Destination:
    connect = partial(ExporterTransport, exporter)
    kind = type(exporter)
    stock = next((base for base in kind.__mro__ if base.__module__.startswith(_OTLP_PACKAGE)), None)
    # Exporters do not publish their address. Without it we cannot tell whose receipts are whose, so we share none.
    endpoint = getattr(exporter, "_endpoint", None)
    if stock is None or not isinstance(endpoint, str):
        return Destination(kind.__name__, None, connect)
    headers = getattr(exporter, "_headers", None) or getattr(getattr(exporter, "_client", None), "_headers", ())
    address = _grpc_address(endpoint) if ".grpc." in stock.__module__ else _split(endpoint)
    label, identity, _ = _at(address, dict(headers), connect)
    return Destination(label, identity if kind is stock else f"{identity} {kind.__qualname__}", connect)


def _from_standard_variables() -> Destination:
    headers = _headers(_standard("HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS")
    endpoint, protocol = _standard("ENDPOINT"), _standard("PROTOCOL").lower()
    # Python's own set-up takes no protocol to mean gRPC, and the specification HTTP. The port tells which was meant.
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
        insecure=_standard("INSECURE").lower() == "true",
    )
    return _at(address, headers, partial(connect, connection))


def _at(address: SplitResult, headers: Mapping[str, str], connect: Callable[[], Transport]) -> Destination:
    origin = f"{address.scheme}://{address.netloc.rpartition('@')[2].lower()}"
    tenant = sorted(
        (name.lower(), value)
        for name, value in (*headers.items(), *parse_qsl(address.query))
        if _TENANT.search(name) and not _CREDENTIAL.search(name)
    )
    # Some vendors put the key in the path, and a "/" in a password makes the start of it look like the host.
    label = "the configured endpoint" if "@" in "".join(address[2:]) else origin
    return Destination(label, f"{origin}{address.path} {tenant}", connect)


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
    """OpenTelemetry's own parser logs a malformed entry, token and all."""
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
