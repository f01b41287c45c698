"""Adapters for agent frameworks and task queues: one module for each, imported only on request."""

from otel_deadline.adapters._options import Approval, Route, Tool

__all__ = ["Approval", "Route", "Tool"]
