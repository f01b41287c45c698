"""The stage's log. Filters keep its libraries from writing secrets to it, or flooding it."""

import logging

from aiohttp.http import HttpProcessingError


def configure() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # The exporters log every attempt, with the URL and any password in it. The pusher logs an outage, once.
    logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)
    logging.getLogger("opentelemetry.util.re").addFilter(_without_the_header)
    logging.getLogger("aiohttp.server").addFilter(_unless_bad_http)
    logging.getLogger("grpc._cython.cygrpc").addFilter(_unless_answered_already)


def _without_the_header(record: logging.LogRecord) -> bool:
    record.msg, record.args = "an entry of OTEL_EXPORTER_OTLP_HEADERS is not name=value, and is left out", ()
    return True


def _unless_answered_already(record: logging.LogRecord) -> bool:
    """gRPC ends a call with too large a message by itself, and then logs a traceback because ours comes too late."""
    return not str(record.msg).startswith("ExecuteBatchError")


def _unless_bad_http(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line at fault, which may hold a token. Its sender has been told."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
