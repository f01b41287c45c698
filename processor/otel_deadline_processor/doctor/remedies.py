"""What is broken, and what to do about it. Each text names the variable that is in use, and never its value."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from otel_deadline.delivery import Setup
from otel_deadline_processor.doctor.listener import identify

NO_SERVICE_NAME = (
    "No service.name is set. Unless your code sets one, alerts cannot name this service, and its spooled receipts "
    "are stranded when its token changes. Set OTEL_SERVICE_NAME."
)
NO_SPOOL = "so receipts wait in memory and die with their process. Set OTEL_DEADLINE_SPOOL to a writable directory."
_SEND_DIRECTLY = "set OTEL_DEADLINE_ENDPOINT to the stage's HTTP address"
_NO_CONNECTION = ("ConnectionError", "ConnectTimeout", "ReadTimeout", "SSLError", "UNAVAILABLE", "DEADLINE_EXCEEDED")


def stranded(old: Path, new: Path) -> str:
    """For receipts that wait in this service's folder for another destination."""
    source, target = shlex.quote(str(old)), shlex.quote(str(new))
    return (
        "Receipts of this service wait for another address. If that has become this one, hand them over with: "
        f"mkdir -p -m 700 {target} && mv {source}/*.jsonl {target}"
    )


def not_taken(setup: Setup, cause: str) -> str:
    """Why the destination did not take the message. `cause` is the SDK's: a status, or an exception's name."""
    endpoint = _variable(setup, "ENDPOINT")
    if cause in _NO_CONNECTION:
        return _no_connection(setup, cause)
    if cause in ("HTTP 401", "UNAUTHENTICATED"):
        return (
            f"The write token is wrong or missing. Set {_variable(setup, 'HEADERS')} to "
            "Authorization=Bearer%20TOKEN, where TOKEN is the stage's OTEL_DEADLINE_WRITE_TOKEN."
        )
    if cause in ("HTTP 403", "PERMISSION_DENIED"):
        return (
            f"Access is denied. Check the write token in {_variable(setup, 'HEADERS')}. "
            "A stage without tokens answers only to a loopback name, such as 127.0.0.1."
        )
    if cause in ("HTTP 404", "HTTP 405", "HTTP 415", "UNIMPLEMENTED"):
        return (
            f"The path is wrong, or this server takes no traces. Check {endpoint}: the SDK adds /v1/traces to it, "
            "but uses OTEL_EXPORTER_OTLP_TRACES_ENDPOINT as it is."
        )
    if cause.startswith("HTTP 3") or "web page" in cause:
        return f"That is a redirect or a web page, such as a login page. Set {endpoint} to the OTLP receiver itself."
    if cause.startswith("HTTP 5") or cause in ("HTTP 429", "RESOURCE_EXHAUSTED", "INTERNAL"):
        return "The server, or what is behind it, is overloaded or cannot store. Read its log."
    if cause == "ProxyError":
        return "The proxy failed. Check HTTP_PROXY and HTTPS_PROXY, or add this host to NO_PROXY."
    if cause in ("OSError", "FileNotFoundError", "PermissionError", "IsADirectoryError"):
        return f"A file for TLS cannot be read. Check {_variable(setup, 'CERTIFICATE')} and any client certificate."
    if cause == "HTTP 400" and setup.destination.startswith("http:"):  # How many TLS servers answer plain HTTP.
        return _no_connection(setup, cause)
    return f"Check that {endpoint} is the URL of an OTLP receiver, such as http://127.0.0.1:4318."


def _no_connection(setup: Setup, cause: str) -> str:
    endpoint, scheme = _variable(setup, "ENDPOINT"), setup.destination.partition(":")[0]
    try:
        address = urlsplit(setup.destination)
        host, port = address.hostname, address.port or (80 if scheme == "http" else 443)
    except ValueError:
        host = None
    if not host:
        return f"Check that {endpoint} is right, and that its server is running."
    trust = f"set {_variable(setup, 'CERTIFICATE')} to its authority's PEM file, and use a host name that it lists"
    match identify(host, port), scheme:
        case "unknown_host", _:
            return f"The host name is unknown. Correct {endpoint}."
        case "nothing", _:
            return f"Nothing is listening there. Start the stage or the Collector, or correct {endpoint}."
        case "unreachable", _:
            return f"The host cannot be reached. Check {endpoint}, and any firewall or network policy on the way."
        case "tls", "http":
            return f"That port speaks TLS. Write https:// in {endpoint}."
        case "tls", "grpc":
            return f"That port speaks TLS. Write https:// in {endpoint}; if it is there already, {trust}."
        case "tls", "https" if cause == "SSLError":
            return f"TLS failed. If the server's certificate is in date and it asks for none of ours, {trust}."
        case "grpc", "http" | "https":
            remedy = "" if setup.is_own_endpoint else ", or set OTEL_EXPORTER_OTLP_PROTOCOL=grpc"
            return f"Wrong protocol: that port speaks gRPC. Put the HTTP port, usually 4318, in {endpoint}{remedy}."
        case "http", "grpc":
            return "Wrong protocol: that port speaks HTTP. Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf."
        case "http", "https":
            return f"That port does not speak TLS. Write http:// in {endpoint}."
        case "grpc", "grpc":
            return f"That port speaks gRPC without TLS. Write http:// in {endpoint}; if it is there, read its log."
    return f"Something listens there, but gave no OTLP answer. Check the port in {endpoint}, and the server's log."


def not_heard(setup: Setup, refused: Mapping[str, int], *, other_stage: bool) -> str:
    """Why a message that was taken did not come. `refused` counts the requests that the stage refused meanwhile."""
    if other_stage:
        return "Receipts go to another stage. Give that one as --url, or " + _SEND_DIRECTLY + "."
    if refused.get("unauthorized"):
        return (
            "Meanwhile it refused requests for their token, so the Collector's write token is probably wrong. "
            "Give the Collector the stage's OTEL_DEADLINE_WRITE_TOKEN."
        )
    if refused.get("malformed"):
        return (
            "Meanwhile it refused requests for their path or encoding. "
            "Set the Collector's OTEL_DEADLINE_STAGE_URL to the stage's address, with no path."
        )
    if refused.get("incomplete"):
        return (
            "Meanwhile requests ended before it could read them. If the Collector exports to it over gRPC with zstd or "
            "snappy, it is dropping receipts: set that exporter's compression to gzip, or export over HTTP."
        )
    if refused:
        return "Meanwhile it refused requests, because it is overloaded or cannot store. Read its log."
    return (
        f"If {setup.destination} is a vendor's, receipts end there and no run is watched: {_SEND_DIRECTLY}. "
        "If it is a Collector, it lacks the pipeline in otel-deadline.yaml, or its OTEL_DEADLINE_STAGE_URL is wrong, "
        "or its queue is long. Its log shows errors from otlp_http/otel_deadline only if it has the pipeline."
    )


def cannot_ask(setup: Setup, url: str | None) -> str:
    """What to add when a message was taken, and no stage was named that could confirm it."""
    if url or setup.is_own_endpoint:
        return ""
    return f"If {setup.destination} is a vendor's, no run is watched: run a stage, and {_SEND_DIRECTLY}."


def not_trusted(key_id: str | None) -> str:
    """For a stage with `--keys` that did not trust the message."""
    if key_id is None:
        return "The stage trusts only signed receipts, and there is no signing key. Set OTEL_DEADLINE_SIGNING_KEY."
    return (
        "The stage does not trust the signing key. OTEL_DEADLINE_SIGNING_KEY_ID must name a key in its --keys file "
        "that may write a worker's events, and OTEL_DEADLINE_SIGNING_KEY must be that key's secret."
    )


def skewed(by: str, *, ahead: bool) -> str:
    """For a clock that differs from the stage's."""
    effect = "ahead of the stage's, so runs may be uncertain" if ahead else "behind the stage's, so runs may look late"
    return f"This machine's clock is {by} {effect}. Synchronise both clocks, with NTP for example."


def _variable(setup: Setup, name: str) -> str:
    if setup.is_own_endpoint:
        return f"OTEL_DEADLINE_{name}"
    return f"OTEL_EXPORTER_OTLP_{'TRACES_' if name == 'ENDPOINT' and '_TRACES_' in setup.reason else ''}{name}"
