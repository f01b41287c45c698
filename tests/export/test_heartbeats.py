"""A process with open runs says that it is alive, once for them all, and says that it has ended when it knows."""

import time
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline._export import heartbeat, retries
from otel_deadline.contract.signing import is_signed, signature
from otel_deadline.contract.vocabulary import FIRST_ATTRIBUTES, HEARTBEAT, HEARTBEAT_INTERVAL, PREFIX
from tests.export.helpers import PATIENCE, until
from tests.export.test_processes import start  # noqa: F401


@pytest.fixture
def tick(monkeypatch):
    """Makes one interval pass for the heartbeat, whose clock otherwise stands still."""
    ticks = []
    clock = SimpleNamespace(time_ns=time.time_ns, monotonic_ns=lambda: len(ticks) * HEARTBEAT_INTERVAL)
    monkeypatch.setattr(heartbeat, "time", clock)
    monkeypatch.setattr(retries, "SCAN_EVERY", 0.01)
    return lambda: ticks.append(None)


@pytest.fixture
def processors(collectors):
    made = []

    def make(exporter=None):
        made.append(od.DeadlineSpanProcessor(exporter, tracer_provider=TracerProvider()))
        return made[-1]

    yield make
    for processor in made:
        processor.shutdown()


def exits(collector):
    return [each["worker.id"] for each in collector.heartbeats if each.get("worker.exited")]


def test_one_signed_heartbeat_serves_every_run_until_the_last_has_ended(collector, processors, tick, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY", "secret")
    processor = processors()
    runs = [od.run("job", expect=None).open() for _ in range(50)]
    assert processor.force_flush()
    [first] = collector.heartbeats
    assert {each["worker.id"] for each in collector.receipts} == {first["worker.id"]}
    signed = {name: value for name, value in first.items() if name.startswith(("worker", "signature"))}
    assert is_signed(b"secret", HEARTBEAT, first["span"].start_time_unix_nano, signed)
    tick()
    until(lambda: len(collector.heartbeats) == 2)
    for run in runs:
        run.close()
    assert processor.force_flush()
    tick()
    assert processor.force_flush()
    processor.shutdown()
    assert len(collector.heartbeats) == 2


def test_release_0_1_0_finds_nothing_to_refuse(collector, processors, monkeypatch):
    """It refuses an unknown name under the receipts' prefix, and checks signatures over what it knows."""
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY", "secret")
    processor = processors()
    with od.run("job", expect=None):
        pass
    assert processor.force_flush()
    [beat], (started, _) = collector.heartbeats, collector.receipts
    assert not beat["span"].name.startswith(PREFIX)
    assert collector.sequences == [0, 1]
    known = {name: started[name] for name in started.keys() & FIRST_ATTRIBUTES}
    assert started["signature"] == signature(b"secret", "started", started["span"].start_time_unix_nano, known)


def test_a_short_run_costs_no_request_for_its_heartbeat(collector, processors):
    processor, sizes = processors(), []
    collector.answer = lambda receipts: sizes.append(len(receipts)) or 200
    with od.run("job", expect=None):
        pass
    assert processor.force_flush()
    assert len(collector.heartbeats) == 1
    assert all(sizes)


def test_heartbeats_pass_refused_receipts_of_a_run_that_has_ended(collector, processors, tick):
    collector.answer = lambda receipts: 400 if receipts else 200
    processors()
    with od.run("job", expect=None):
        pass
    until(lambda: collector.heartbeats)
    tick()
    until(lambda: len(collector.heartbeats) == 2)


def test_a_heartbeat_that_failed_is_neither_kept_nor_sent_again(collector, processors, tick, spool):
    collector.answer = lambda receipts: 503
    processor = processors()
    with od.run("job", expect=None):
        assert not processor.force_flush()
        assert not any(HEARTBEAT in path.read_text() for path in spool.rglob("*.jsonl"))
        collector.answer = lambda receipts: 200
        until(processor.force_flush)
        assert not collector.heartbeats


def test_a_test_exporter_sees_heartbeats_only_from_a_long_run(processors, tick):
    processor = processors(exporter := InMemorySpanExporter())
    with od.run("job", expect=None):
        assert processor.force_flush()
        assert [span.name for span in exporter.get_finished_spans()] == ["agent_run.started"]
        tick()
        until(lambda: exporter.get_finished_spans()[-1].name == HEARTBEAT)


def test_a_shutdown_is_no_death(collector, processors, spool):
    processor = processors()
    with od.run("job", expect=None):
        processor.force_flush()
        until(lambda: list(spool.rglob("*.worker")))
        processor.shutdown()
    assert not exits(collector)
    assert not list(spool.rglob("*.worker"))


@pytest.mark.parametrize(
    ("script", "reported"),
    [
        ("od.run('job', expect=None).open()", True),
        ("job(then=lambda: os._exit(0))", True),
        ("job(then=lambda: provider.force_flush() and os._exit(0))", True),
        ("job()", False),
        ("job(then=sys.exit)", False),
        ("job(then=lambda: os.fork() and os._exit(0))", False),
    ],
    ids=["exit", "os._exit", "os._exit after a flush", "finished", "unwound", "daemon"],
)
def test_only_an_exit_that_abandons_a_run_is_reported(collector, start, script, reported):  # noqa: F811
    start("job('warm-up'); provider.force_flush()\n" + script).communicate(timeout=PATIENCE)
    assert exits(collector) == [collector.receipts[0]["worker.id"]] * reported


def test_a_fork_is_a_worker_of_its_own(collector, start):  # noqa: F811
    start("job(); provider.force_flush(); os.wait() if os.fork() else job()").communicate(timeout=PATIENCE)
    named = {each["worker.id"] for each in collector.receipts if "worker.id" in each}
    assert len(named) == 2
    assert {each["worker.id"] for each in collector.heartbeats} == named


def test_another_process_of_the_service_reports_a_kill_and_no_living_process(collector, start, spool):  # noqa: F811
    victim = start("job(then=input)")
    until(lambda: list(spool.rglob("*.worker")))
    [presence] = list(spool.rglob("*.worker"))
    start("provider.force_flush()").communicate(timeout=PATIENCE)
    assert not exits(collector)
    victim.kill()
    victim.wait()
    start("provider.force_flush()").communicate(timeout=PATIENCE)
    assert exits(collector) == [presence.stem]
    assert not presence.exists()
