"""`otel-deadline serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from otel_deadline_processor.cli.options import duration, option
from otel_deadline_processor.engine.policy.file import PolicyFile
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.errors import SetupError

if TYPE_CHECKING:
    from otel_deadline_processor.outputs.notify.destination import Destination

_DEFAULT = Settings()


def serve(
    *,
    http: Annotated[str, option("http", "Address for OTLP/HTTP, `/metrics`, the API and the page.")] = "127.0.0.1:4318",
    grpc: Annotated[str, option("grpc", "Address for OTLP/gRPC, or `off`.")] = "127.0.0.1:4317",
    db: Annotated[str, option("db", "A SQLite file, or a `postgresql://` URL.")] = _DEFAULT.db,
    export: Annotated[
        str | None, option("export", "A Collector's OTLP/HTTP base URL, for metrics, verdict spans and the probe.")
    ] = None,
    export_interval: Annotated[
        float, duration("export-interval", "Time between pushes of the metrics.")
    ] = _DEFAULT.export_interval,
    lateness: Annotated[
        float, duration("lateness", "How late a receipt may arrive without a timer firing first.")
    ] = _DEFAULT.lateness,
    retry_pause: Annotated[
        float, duration("retry-pause", "How long timers wait after an outage: your senders' longest retry pause.")
    ] = _DEFAULT.retry_pause,
    max_hold: Annotated[
        float, duration("max-hold", "The longest that timers wait for the pipeline to recover.")
    ] = _DEFAULT.max_hold,
    retention: Annotated[
        float, duration("retention", "How long an operation is kept after it settles.")
    ] = _DEFAULT.retention,
    max_label_sets: Annotated[
        int, option("max-label-sets", "Pairs of service and task that get metric series of their own.", min=1)
    ] = _DEFAULT.max_label_sets,
    policy: Annotated[Path | None, option("policy", "A TOML file of terms by task.")] = None,
    # `OTEL_DEADLINE_READ_SPANS` is the SDK's, and the two may share an environment.
    read_spans: Annotated[
        bool, option("read-spans", "Also judge agents that send only their usual spans.", variable="STAGE_READ_SPANS")
    ] = False,
    trace_url: Annotated[
        str | None, option("trace-url", "Where the page links a trace, such as `http://jaeger:16686/trace/{trace_id}`.")
    ] = None,
    alertmanager: Annotated[
        list[str] | None, option("alertmanager", "An Alertmanager's base URL; repeat it for a cluster.", metavar="URL")
    ] = None,
    notify: Annotated[
        list[str] | None,
        option("notify", "An Apprise URL for Slack, Teams, mail or a webhook; may be repeated.", metavar="URL"),
    ] = None,
    notify_file: Annotated[Path | None, option("notify-file", "A file of such URLs, one on each line.")] = None,
    notify_severity: Annotated[
        str, option("notify-severity", "The least that those are told of: `warning` or `page`.")
    ] = "warning",
    public_url: Annotated[
        str | None, option("public-url", "The address at which people reach the page, for links in notifications.")
    ] = None,
    keys: Annotated[Path | None, option("keys", "A TOML file of keys; only signed receipts are then trusted.")] = None,
    tls_cert: Annotated[Path | None, option("tls-cert", "A PEM certificate chain, for both ports.")] = None,
    tls_key: Annotated[Path | None, option("tls-key", "The certificate's PEM key.")] = None,
) -> None:
    """Take receipts over OTLP, judge them, and publish the verdicts."""
    from otel_deadline_processor.access import Tokens
    from otel_deadline_processor.ingest import Keys
    from otel_deadline_processor.web import logs
    from otel_deadline_processor.web import serve as server
    from otel_deadline_processor.web.ports import Address, Certificate

    if (tls_cert is None) != (tls_key is None):
        raise SetupError("TLS needs both --tls-cert and --tls-key")
    if export and not _is_url(export):
        raise SetupError("--export must be a URL such as http://127.0.0.1:4318")
    if trace_url and not (trace_url.startswith(("http://", "https://")) and "{trace_id}" in trace_url):
        raise SetupError("--trace-url must be a URL with {trace_id} in it")
    if not export_interval:
        raise SetupError("--export-interval must be above 0")
    if public_url and not (_is_url(public_url) and set(public_url).isdisjoint("@?# ")):
        raise SetupError("--public-url must be a URL such as https://agents.example.com, with no password or query")
    destinations = _destinations(alertmanager or [], notify or [], notify_file, notify_severity)
    settings = Settings(
        db=db,
        export=export.rstrip("/").removesuffix("/v1/traces") if export else None,
        export_interval=export_interval,
        lateness=lateness,
        retry_pause=retry_pause,
        max_hold=max_hold,
        retention=retention,
        max_label_sets=max_label_sets,
        trace_url=trace_url,
        read_spans=read_spans,
        public_url=public_url.rstrip("/") if public_url else None,
        destinations=tuple(destination.key for destination in destinations),
        policy=PolicyFile.load(policy) if policy else PolicyFile(),
    )
    listeners = server.Listeners(
        http=Address.parse("--http", http),
        grpc=None if grpc == "off" else Address.parse("--grpc", grpc),
        tokens=Tokens.from_environment(),
        certificate=Certificate(tls_cert, tls_key) if tls_cert and tls_key else None,
        keys=Keys.load(keys) if keys else None,
    )
    logs.configure()
    server.serve(settings, listeners, destinations)


def _destinations(alertmanagers: list[str], urls: list[str], file: Path | None, severity: str) -> "list[Destination]":
    """Any of the URLs may hold a secret, so no error quotes one. Apprise is imported only if it is needed."""
    from otel_deadline_processor.outputs.notify.cause import Level

    if severity not in ("warning", "page"):
        raise SetupError("--notify-severity must be `warning` or `page`")
    found: list[Destination] = []
    for number, url in enumerate(alertmanagers, 1):
        if not _is_url(url) or url.count("://") > 1 or "?" in url:
            raise SetupError(f"URL {number} of --alertmanager must be one base URL, such as http://127.0.0.1:9093")
        from otel_deadline_processor.outputs.notify.alertmanager import Alertmanager

        found.append(Alertmanager(url, number))
    if urls or file:
        from otel_deadline_processor.outputs.notify.services import services

        found += services(urls, file, Level.PAGE if severity == "page" else Level.FORECAST)
    return list({destination.key: destination for destination in found}.values())


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
