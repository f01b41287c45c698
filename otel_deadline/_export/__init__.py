"""How receipts leave the process, past the application's sampler, span limits and batch queue.

    application's thread:  Pipeline.send -> signer -> spool (a file on disk)
    sender's thread:       spool -> retries -> transport (HTTP, gRPC or a given exporter) -> destination

`destination.choose` says where receipts go and why. `lifecycle` handles forks and exits.
The sender also sends the process's `heartbeat`.
"""

from otel_deadline._export.pipeline import Pipeline
from otel_deadline._export.record import Record, RoutineProgress

__all__ = ["Pipeline", "Record", "RoutineProgress"]
