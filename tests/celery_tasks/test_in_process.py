"""What needs no server: Celery's own in-memory broker and tracer, with a fake clock."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
from celery import Celery, chord, signals
from celery.app.trace import build_tracer
from celery.worker.consumer import Consumer
from kombu.exceptions import EncodeError, OperationalError
from opentelemetry import context
from opentelemetry.instrumentation.celery import CeleryInstrumentor as Usual
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline.adapters.celery import CeleryInstrumentor
from otel_deadline.contract.digest import digest
from otel_deadline.testing import capture


@pytest.fixture
def app(tmp_path):
    with Celery(broker="memory://", backend=tmp_path.as_uri(), set_as_current=False) as app:

        @app.task(name="check", shared=False, otel_deadline={"expect": "file"})
        def check(*_):
            od.current().verify(True)

        @app.task(name="plain", shared=False)
        def plain(*_):
            pass

        @app.task(name="again", bind=True, shared=False, max_retries=None)
        def again(self, times, countdown):
            if self.request.retries < times:
                raise self.retry(countdown=countdown)

        yield app
        app.control.purge()


@pytest.fixture
def seen():
    with capture() as seen:
        yield seen


def take(app):
    with app.connection_for_read() as connection:
        return connection.default_channel.basic_get("celery", no_ack=True)


def execute(app):
    """Run the next message as a worker's child would, whenever it is due. Return it, or None if there is none."""
    if message := take(app):
        args, kwargs, canvas = message.decode()
        name = message.headers["task"]
        request = {**message.headers, **canvas, "delivery_info": message.delivery_info}
        build_tracer(name, app.tasks[name], app=app)(request["id"], args, kwargs, request)
    return message


def sender(**terms):
    return od.run("sender", **{"timeout": 86400, "expect": None, **terms})


def verdicts(seen, **when):
    return sorted((unit.task, unit.verdict) for unit in seen.units(**when))


def test_a_calls_terms_override_the_tasks_and_its_headers_are_not_touched(app, seen):
    headers = {"mine": 1}
    with sender():
        app.tasks["check"].apply_async(headers=headers, otel_deadline={"estimate": 7, "timeout": 60}, countdown=500)
    delegated, message = seen.receipts[1], take(app)
    assert (delegated["outcome.expected"], delegated["estimate"], delegated["accept_within"]) == ("file", 7, 620)
    assert (seen.verdict("check", after=500), seen.verdict("check", after=561)) == ("pending", "deadline_exceeded")
    assert (headers, message.headers["mine"]) == ({"mine": 1}, 1)
    assert "otel_deadline" not in message.properties


@pytest.mark.parametrize(
    ("terms", "named"),
    [({"timeout": -1}, "timeout"), ({"expects": "x"}, "expects"), ({"expect": 3}, "expect"), ("x", "otel_deadline")],
)
def test_a_mistake_is_named_and_nothing_is_sent(app, seen, terms, named):
    with sender(), pytest.raises((TypeError, ValueError), match=named):
        app.tasks["plain"].apply_async(otel_deadline=terms)
    assert (take(app), seen.events) == (None, ["started", "stopped"])


def test_a_ref_can_come_from_the_call(app, seen):
    app.tasks["check"].apply_async(task_id="t-1", otel_deadline={"ref": lambda call: call["task_id"]})
    assert [unit.ref for unit in seen.units()] == ["t-1", "t-1"]


def test_a_task_can_be_left_alone_or_detached(app, seen):
    with sender(timeout=60) as run:
        app.tasks["check"].apply_async(otel_deadline=False)
        assert "oteldeadline" not in take(app).headers
        app.tasks["check"].apply_async(countdown=3600, otel_deadline={"detached": True})
    assert seen.verdict(run) == "unverified"
    assert verdicts(seen, after=3600) == [("check", "pending"), ("check", "pending"), ("sender", "unverified")]


def test_a_ticket_of_the_applications_own_is_kept(app, seen):
    with sender() as run:
        app.tasks["check"].apply_async(headers=run.delegate("mine", expect="file").ticket)
    execute(app)
    assert verdicts(seen) == [("mine", "complete"), ("sender", "complete")]


def test_a_damaged_ticket_does_not_stop_the_task(app, seen):
    app.tasks["check"].apply_async(headers={"oteldeadline": "1.torn"})
    execute(app)
    assert verdicts(seen) == [("unreadable-ticket", "complete")]


@pytest.mark.parametrize(("resent", "verdict"), [(1, "complete"), (2, "failed")])
def test_a_failed_publish_counts_until_the_same_call_is_sent(app, seen, monkeypatch, resent, verdict):
    def down(*_, **__):
        raise OperationalError

    with sender():
        with monkeypatch.context() as patch, pytest.raises(OperationalError):
            patch.setattr("kombu.Producer.publish", down)
            app.tasks["check"].delay(1)
        app.tasks["check"].delay(resent)
    execute(app)
    assert seen.verdict(after=600) == verdict


def test_arguments_that_cannot_be_sent_leave_no_orphan(app, seen):
    with pytest.raises(EncodeError), sender():
        app.tasks["plain"].delay(object())
    assert verdicts(seen, after=600) == [("plain", "failed"), ("sender", "failed")]


def test_a_long_pause_before_a_retry_is_no_stall(app, seen):
    with sender():
        app.tasks["again"].apply_async([2, 3600], otel_deadline={"estimate": 1})
    for _ in range(2):
        execute(app)
        seen.advance(3660)
        assert seen.verdict("again") == "waiting"
    assert seen.verdict("again", after=120) == "stalled"  # If it never comes back.
    during = []
    with_task = signals.task_success.connect(lambda **_: during.append(seen.verdict("again")), weak=False)
    execute(app)
    signals.task_success.disconnect(with_task)
    assert (during, seen.verdict()) == (["working"], "unverified")


def test_endless_short_retries_are_a_stall(app, seen):
    with sender():
        app.tasks["again"].delay(99, 100)
    for _ in range(7):
        execute(app)
        seen.advance(100)
    assert {receipt["stop.cause"] for receipt in seen.receipts[3:] if receipt["event"] == "stopped"} == {"retrying"}
    assert seen.verdict("again") == "stalled"


def test_a_chord_that_celery_polls_for(app, seen):
    with sender():
        chord([app.tasks["check"].s()] * 2, app=app)(app.tasks["plain"].s())
    while execute(app):
        pass
    parents = {receipt.get("handoff.parent_id") for receipt in seen.receipts if receipt["event"] == "delegated"}
    assert seen.verdict("celery.chord_unlock") == "unverified"
    assert (parents, seen.verdict("plain"), seen.verdict()) == ({None}, "unverified", "unverified")


@pytest.mark.parametrize("header_fails", [False, True])
def test_a_poller_that_gives_up_fails_unless_the_header_did(app, seen, monkeypatch, header_fails):
    with sender():
        chord([app.tasks["again"].s("not a number" if header_fails else 0, 0)], app=app)(app.tasks["plain"].s())
    monkeypatch.setattr("celery.result.ResultSet.join", lambda *_, **__: 1 / 0)
    while execute(app):
        pass
    assert [task for task, verdict in verdicts(seen) if verdict == "failed"] == [
        "again" if header_fails else "celery.chord_unlock",
        "sender",
    ]


def test_only_a_long_delay_states_a_window(app, seen):
    """It is stated for older stages, which know no `handoff.delay`."""
    with sender():
        for countdown in (None, 30, 31):
            app.tasks["plain"].apply_async(countdown=countdown)
    assert [receipt.get("accept_within") for receipt in seen.receipts[1:4]] == [None, None, 151]
    assert [receipt.get("handoff.delay") for receipt in seen.receipts[1:4]] == [None, 30, 31]


@pytest.mark.parametrize(
    ("routes", "options", "queue"),
    [
        (None, {}, "celery"),
        ({"pl*": {"queue": "routed"}}, {}, "routed"),
        ({"plain": "routed"}, {"queue": "chosen"}, "chosen"),
        ([lambda *_, **__: {"queue": "computed"}], {}, None),
    ],
)
def test_a_handoff_has_a_digest_of_its_queue(app, seen, routes, options, queue):
    app.conf.task_routes = routes
    with sender():
        app.tasks["plain"].apply_async(**options)
    assert seen.receipts[1].get("handoff.queue") == (queue and digest(b"", b"queue", queue))


@pytest.mark.parametrize(
    ("own", "of_the_app", "verdict"),
    [
        ({"time_limit": 1800}, None, "working"),
        ({"soft_time_limit": 1800}, 7200, "working"),
        ({"time_limit": 1800, "otel_deadline": {"estimate": 1, "stall_after": 60}}, None, "stalled"),
        ({}, 1800, "stalled"),
    ],
)
def test_a_task_may_be_quiet_within_its_own_time_limit(app, seen, own, of_the_app, verdict):
    app.conf.task_time_limit = of_the_app

    @app.task(name="long", shared=False, **{"otel_deadline": {"estimate": 1}, **own})
    def long():
        for _ in range(30):
            seen.advance(30)
        during.append(seen.verdict("long"))

    during = []
    with sender():
        long.delay()
    execute(app)
    assert during == [verdict]


def test_an_eager_task_in_an_exception_handler_has_not_failed(app, seen):
    with sender():
        try:
            raise ValueError
        except ValueError:
            app.tasks["check"].apply()
    assert seen.verdict() == "complete"


def test_a_redelivery_is_a_new_execution(app, seen):
    with sender():
        app.tasks["check"].delay()
    first = execute(app)
    app.send_task("check", headers={"oteldeadline": first.headers["oteldeadline"]})
    execute(app)
    accepted = [receipt for receipt in seen.receipts if receipt["event"] == "accepted"]
    assert [len({receipt[name] for receipt in accepted}) for name in ("handoff.id", "execution.id")] == [1, 2]


def test_eager_tasks_get_the_same_verdicts(app, seen):
    app.conf.task_always_eager = True
    app.tasks["plain"].delay()
    assert seen.events == []
    with sender() as run:
        (app.tasks["plain"].s() | app.tasks["check"].s()).delay()
        app.tasks["again"].delay(2, 0)
        assert od.current() is run
    expected = [("again", "unverified"), ("check", "complete"), ("plain", "unverified"), ("sender", "unverified")]
    assert verdicts(seen, after=3600) == expected


@pytest.mark.parametrize("throw", [False, True])
def test_an_eager_error(app, seen, throw):
    with sender():
        try:
            app.tasks["again"].apply(["not a number", 0], throw=throw)
        except TypeError:
            assert throw
    assert verdicts(seen) == [("again", "failed"), ("sender", "failed")]


@pytest.mark.parametrize("usual_first", [True, False])
def test_beside_the_usual_instrumentation(app, usual_first):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    if usual_first:
        CeleryInstrumentor().uninstrument()
    Usual().instrument(tracer_provider=provider)
    if usual_first:
        CeleryInstrumentor().instrument()
    before = context.get_current()
    try:
        with capture(tracer_provider=provider) as seen:
            with sender():
                app.tasks["check"].delay()
            execute(app)
            assert seen.verdict() == "complete"
    finally:
        Usual().uninstrument()
    assert context.get_current() == before
    named = {span.name: span for span in spans.get_finished_spans()}
    assert named["check"].parent.span_id == named["run/check"].context.span_id
    assert len({span.context.trace_id for span in named.values()}) == 1


def test_uninstrument_leaves_nothing(app, seen):
    CeleryInstrumentor().uninstrument()
    with sender():
        app.tasks["plain"].delay()
    assert "oteldeadline" not in execute(app).headers
    assert seen.events == ["started", "stopped"]
    assert not any(signal.receivers for signal in (signals.task_prerun, signals.task_postrun, signals.task_revoked))


def test_a_missing_celery_names_the_extra():
    source = "import sys; sys.modules['celery'] = None; import otel_deadline.adapters.celery"
    assert (
        "otel-deadline[celery]" in subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("first", ["celery.app.control", "celery.result", "celery.canvas", "celery.bin.celery"])
def test_no_code_change(first):
    """Whichever of Celery's modules a program imports first, which is when the adapter is installed."""
    source = f"""if True:
        from otel_deadline.instrumentation import DeadlineInstrumentor
        DeadlineInstrumentor().instrument()
        import {first}, celery, otel_deadline as od
        task = celery.Celery().task(name="t")(od.current)
        assert hasattr(celery.chord.run, "__wrapped__")
        with od.run("sender", expect=None):
            print(task.apply().result.task)
    """
    assert (
        subprocess.check_output([sys.executable, "-c", source], env=os.environ | {"OTEL_SDK_DISABLED": "true"})
        == b"t\n"
    )


@pytest.mark.parametrize("option", ["timeout", "enforce", "route"])
def test_an_option_of_the_agent_adapters_is_refused(option):
    with pytest.raises(TypeError, match=f"'{option}'.*otel_deadline="):
        CeleryInstrumentor().instrument(**{option: None})


def test_the_log_of_an_unregistered_task_holds_no_ticket(app, seen, caplog):
    with od.run("sender", expect=None), app.connection_for_write() as connection:
        app.send_task("missing", connection=connection)
        message = connection.SimpleQueue("celery").get(timeout=5)
    Consumer.on_unknown_task(Mock(app=app), None, message, KeyError("missing"))
    tickets = [value for name, value in message.headers.items() if name in ("oteldeadline", "oteldeadlinesender")]
    assert "unregistered task" in caplog.text
    assert [ticket in caplog.text for ticket in tickets] == [False, False]
