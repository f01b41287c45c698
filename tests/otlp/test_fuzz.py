"""Moved to `tests.ingest.test_fuzz`."""

from tests.ingest.test_fuzz import anything, damaged, seeded  # noqa: F401
