"""Adapters for agent frameworks and task queues: one module for each, imported only on request."""

from otel_deadline.integration import Approval, Route, Tool

__all__ = ["Approval", "Route", "Tool"]
