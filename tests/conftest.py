import gc
import os

import pytest

from tests import servers

pytest_plugins = ["tests.faults"]


def pytest_configure():
    """Drop the machine's OpenTelemetry settings before any test module or wider fixture can read them."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]


@pytest.fixture(scope="session", autouse=True)
def _private_spool_for_wider_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_DEADLINE_SPOOL", str(tmp_path_factory.mktemp("spool")))
        yield


@pytest.fixture(autouse=True)
def _private_spool(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own spool, or adopts what another test left."""
    monkeypatch.setenv("OTEL_DEADLINE_SPOOL", str(tmp_path_factory.getbasetemp() / "spools" / os.urandom(8).hex()))


@pytest.fixture(scope="module", autouse=True)
def _collected_garbage():
    """An abandoned task or span acts when it is collected. That must not happen in another file's test."""
    yield
    gc.collect()


def _forbid_skipping(report):
    """With FORBID_SKIPS set, as in CI where every program is installed, a skip would hide a test that never ran."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (FORBID_SKIPS is set)"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skipping((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = _forbid_skipping((yield))
    if report.failed:
        report.sections.extend((f"Log of {process.name}", process.tail()) for process in servers.Process.open)
    return report
