"""Fails a test if the SDK's guard contained a fault during it, in any thread or child process.

A test that provokes a fault on purpose takes the `faults` fixture, and names what the SDK could not do:

    def test_a_broken_route_does_not_break_the_agent(faults):
        faults.expect("route an approval")
"""

import json
import os
import tempfile
from pathlib import Path

import pytest

VARIABLE = "OTEL_DEADLINE_FAULT_FILE"


class Faults:
    """The faults of one test. They are read from every file in `folder`, as a child may outlive an earlier test."""

    def __init__(self, folder):
        self._folder = folder
        self._found = []
        self._checked = 0
        self._allowed = set()
        self._expected = set()

    def expect(self, *doing):
        """These faults must happen before the test's function returns."""
        self.allow(*doing)
        self._expected.update(doing)

    def allow(self, *doing):
        """These faults may happen."""
        self._allowed.update(doing)

    def reports(self):
        """What was logged for each fault so far."""
        for file in sorted(self._folder.iterdir()):
            if text := file.read_text(encoding="utf-8"):  # An empty one is about to be written.
                file.unlink()
                self._found += map(json.loads, text.splitlines())
        return [fault["report"] for fault in self._found]

    def refuse_unexpected(self):
        self.reports()
        new, self._checked = self._found[self._checked :], len(self._found)
        if reports := [fault["report"] for fault in new if fault["doing"] not in self._allowed]:
            advice = "The SDK contained a fault. If the test means to provoke it, call `faults.expect`."
            pytest.fail("\n\n".join([advice, *reports]), pytrace=False)

    def require_expected(self):
        if missing := self._expected - {fault["doing"] for fault in self._found}:
            pytest.fail(f"These faults were expected, and did not happen: {sorted(missing)}", pytrace=False)


_FOLDER = pytest.StashKey[Path]()
_FAULTS = pytest.StashKey[Faults]()


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory(prefix="otel-deadline-faults-", ignore_cleanup_errors=True)
    config.stash[_FOLDER] = Path(scratch.name)
    config.add_cleanup(scratch.cleanup)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    # The guard reports a place once for each file, so a new file lets this test see what an earlier one has seen.
    os.environ[VARIABLE] = str(item.config.stash[_FOLDER] / os.urandom(8).hex())
    item.stash[_FAULTS] = Faults(item.config.stash[_FOLDER])
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        result = yield
    finally:
        item.stash[_FAULTS].refuse_unexpected()
    item.stash[_FAULTS].require_expected()
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    try:
        return (yield)
    finally:
        item.stash[_FAULTS].refuse_unexpected()


@pytest.fixture
def faults(request):
    return request.node.stash[_FAULTS]
