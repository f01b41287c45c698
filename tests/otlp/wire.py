"""Moved to `tests.ingest.wire`."""

from tests.ingest.wire import *  # noqa: F403
