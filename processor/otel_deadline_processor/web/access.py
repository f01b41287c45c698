"""Moved to `otel_deadline_processor.access`."""

from otel_deadline_processor.access import is_loopback, read_token

__all__ = ["is_loopback", "read_token"]
