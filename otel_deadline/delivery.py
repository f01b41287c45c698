"""How receipts leave this machine, for tools such as the stage and `otel-deadline doctor`. Agents need none of it."""

from otel_deadline._export.leftovers import Leftovers

__all__ = ["Leftovers"]
