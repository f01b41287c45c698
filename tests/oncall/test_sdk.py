"""The agent's side: refs, and the note of who called."""

from uuid import UUID

import pytest
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline import integration, testing


@pytest.fixture
def captured():
    with testing.capture() as captured:
        yield captured


def callers(captured):
    started = (receipt for receipt in captured.receipts if receipt["event"] == "started")
    return [{name: value for name, value in each.items() if name.startswith("caller.")} for each in started]


def test_handoffs_inherit_the_ref_and_it_is_never_baggage(captured):
    with od.run("job", expect=None, ref=UUID(int=7)) as run:
        run.delegate("own", expect=None, ref=8)
        with od.run("inline", expect=None):
            assert str(UUID(int=7)) not in baggage.get_all().values()
    assert {unit.task: unit.ref for unit in captured.units()} == {
        "job": str(UUID(int=7)),
        "own": "8",
        "inline": str(UUID(int=7)),
    }
    with pytest.raises(TypeError, match="ref"):
        od.run("job", expect=None, ref=object())


@pytest.mark.parametrize(
    ("option", "expected"),
    [(None, "chat"), ("a", "a"), (lambda call: call["id"], "5"), (lambda call: call["no"], "chat")],
)
def test_an_adapters_ref(captured, option, expected):
    call = integration.AgentCall("agent", integration.Options(ref=option))
    call.arguments, call.conversation_id = {"id": 5}, "chat"
    with call:
        pass
    assert [unit.ref for unit in captured.units()] == [expected]


def test_only_a_remote_caller_is_noted(captured):
    with od.run("caller", expect=None, timeout=5) as caller:
        propagate.inject(headers := {})
        left_over = context.get_current()
    for around in (propagate.extract(headers), left_over, propagate.extract({"baggage": "agent_run.operation.id=x"})):
        token = context.attach(around)
        with od.run("callee", expect=None) as callee:
            assert (callee.deadline, callee.operation_id != caller.operation_id) == (None, True)
        context.detach(token)
    assert callers(captured) == [{}, {"caller.operation.id": caller.operation_id}, {}, {}]


def test_a_span_link_names_the_caller(captured):
    link = trace.Link(trace.SpanContext(1, 2, is_remote=True))
    with (
        TracerProvider().get_tracer("app").start_as_current_span("process", links=[link]),
        od.run("callee", expect=None),
    ):
        pass
    assert callers(captured) == [{"caller.trace.id": f"{1:032x}", "caller.span.id": f"{2:016x}"}]


@pytest.mark.parametrize("ticket", [None, {}, "0" * 32, {"oteldeadline": "1.x.0"}])
def test_nothing_is_verified_without_a_ticket(captured, ticket):
    assert od.verify(ticket, lambda: True) is None
    assert not captured.receipts
