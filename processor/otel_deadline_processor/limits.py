"""Every limit of the stage's own. The table in the docs is generated from the list at the end."""

from typing import Final

_MIB: Final = 1024 * 1024

REQUEST_BYTES: Final = 64 * _MIB
BYTES_IN_FLIGHT: Final = 128 * _MIB
REQUESTS_IN_FLIGHT: Final = 2_000
READ_SECONDS: Final = 30
OPEN_FILES: Final = 65_536
GRPC_IDLE_SECONDS: Final = 10
HANDOFFS: Final = 25_000
PROGRESS_RECEIPTS: Final = 200_000
OTHER_RECEIPTS: Final = 200_000
UNTRUSTED_RECEIPTS: Final = 1_000
SPANS_IN_A_TRACE: Final = 10_000
UNDELIVERED_SPANS: Final = 1_000_000
PAGE_SIZE: Final = 1_000

DOCUMENTED: Final = (
    ("A request, after decompression", f"{REQUEST_BYTES // _MIB} MiB", "HTTP 413 or gRPC `RESOURCE_EXHAUSTED`"),
    ("Time for a request's body to arrive", f"{READ_SECONDS} s", "HTTP 503 or gRPC `UNAVAILABLE`"),
    (
        "Requests not yet stored",
        f"{REQUESTS_IN_FLIGHT:,}, or {BYTES_IN_FLIGHT // _MIB} MiB",
        "HTTP 503 or gRPC `UNAVAILABLE`, which clients retry",
    ),
    (
        "Connections",
        f"The hard limit on open files, up to {OPEN_FILES:,}, less 128; a third of them are for gRPC",
        f"Idle ones are closed, on gRPC always after {GRPC_IDLE_SECONDS} s. Timers wait while a new one has no room",
    ),
    ("Handoffs in an operation", f"{HANDOFFS:,}", "Receipts about further handoffs are refused"),
    (
        "Progress receipts in an operation",
        f"{PROGRESS_RECEIPTS:,}",
        "The older half is dropped, and any gap or wrong date in it forgotten; no other verdict changes",
    ),
    (
        "Other receipts in an operation",
        f"{OTHER_RECEIPTS:,}",
        "Refused, except stops and checks, which have as much room again",
    ),
    ("Unauthenticated receipts in an operation", f"{UNTRUSTED_RECEIPTS:,}", "Refused; they use up no other limit"),
    (
        "Pairs of service and task in the metrics",
        "`--max-label-sets`",
        "Further ones are counted under `_other`; the API and the page keep their names",
    ),
    (
        "Agent spans in a trace, with `--read-spans`",
        f"{SPANS_IN_A_TRACE:,}",
        "The older half is forgotten; runs that have ended keep their verdicts",
    ),
    ("Undelivered verdict spans", f"{UNDELIVERED_SPANS:,}", "The oldest are dropped; the history keeps them"),
    ("Units in one page of the API", f"{PAGE_SIZE:,}", "HTTP 400"),
)
