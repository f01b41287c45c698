"""How receipts leave this machine, for tools such as the stage and `otel-deadline doctor`. Agents need none of it."""

from otel_deadline._export.environment import Setup, SpoolState, read_setup
from otel_deadline._export.heartbeat import send_one as send_heartbeat
from otel_deadline._export.leftovers import Leftovers
from otel_deadline._export.local_workers import local_workers

__all__ = ["Leftovers", "Setup", "SpoolState", "local_workers", "read_setup", "send_heartbeat"]
