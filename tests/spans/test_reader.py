"""The span processor alone, on spans written by hand to the GenAI conventions."""

import gc
import json
from contextlib import contextmanager, suppress

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline._runtime.context import watched_spans
from otel_deadline.integration import AgentCall, Options
from otel_deadline.testing import capture

OPERATION = "agent_run.operation.id"


class App:
    def __init__(self, seen, provider, exported):
        self.seen, self.provider, self.exported = seen, provider, exported
        self.tracer = provider.get_tracer("application")

    def span(self, operation, name, **more):
        attributes = {"gen_ai.operation.name": operation} | {f"gen_ai.{k.replace('__', '.')}": more[k] for k in more}
        return self.tracer.start_as_current_span(f"{operation} {name}", attributes=attributes)

    def agent(self, name="researcher", **more):
        return self.span("invoke_agent", name, agent__name=name, **more)

    def workflow(self):
        return self.span("invoke_workflow", "job", workflow__name="job")

    def model(self, reason="tool_calls", sent=None, reply=None, takes=0):
        more = {"input__messages": json.dumps(sent)} if sent else {}
        more |= {"output__messages": json.dumps([{"role": "assistant", "parts": [reply]}])} if reply else {}
        usage = {"usage__input_tokens": 60, "usage__output_tokens": 40}
        with self.span("chat", "gpt", request__model="gpt", response__finish_reasons=[reason], **usage, **more):
            self.seen.advance(takes)

    @contextmanager
    def tool(self, result="SECRET"):
        content = {} if result is None else {"tool__call__arguments": "SECRET", "tool__call__result": result}
        with self.span("execute_tool", "search", tool__name="search", tool__description="Searches", **content):
            yield

    def turns(self, results, takes=0):
        for result in results:
            self.model(takes=takes)
            with self.tool(result):
                pass

    def hand_written(self, results, question="SECRET", takes=0):
        """Only the model's client is traced."""
        sent = [{"role": "user", "parts": [{"type": "text", "content": question}]}]
        call = {"type": "tool_call", "id": "1", "name": "search", "arguments": "SECRET"}
        self.model(sent=sent, reply=call)
        for result in results:
            response = {"type": "tool_call_response", "id": "1", "response": result}
            sent += [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [response]}]
            self.model(sent=sent, reply=call, takes=takes)

    def tasks(self):
        return [(unit.task, unit.handoff_id is not None) for unit in self.seen.units()]

    def last(self, event):
        return [receipt for receipt in self.seen.receipts if receipt["event"] == event][-1]


@contextmanager
def application(processors=1, **options):
    left_by_other_tests = set(watched_spans)
    provider, exported = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    for _ in range(processors):
        provider.add_span_processor(od.DeadlineSpanProcessor(InMemorySpanExporter(), **options))
    try:
        with capture(tracer_provider=provider) as seen:
            yield App(seen, provider, exported)
            assert "SECRET" not in str(seen.receipts)
    finally:
        provider.shutdown()
    assert watched_spans.keys() <= left_by_other_tests


@pytest.fixture
def app():
    with application() as app:
        yield app


@pytest.mark.parametrize("processors", [0, 1, 2])
def test_an_agent_span_is_one_run_with_stamps_steps_and_tokens(processors):
    with application(processors) as app:
        with app.agent(conversation__id="chat-7"):
            assert app.seen.events == ["started"]
            app.turns("ab")
            app.tracer.start_span("query").end()
            app.model("stop")
        stopped, spans = app.last("stopped"), app.exported.get_finished_spans()
        assert (stopped["steps.count"], stopped["tokens.input"], stopped["tokens.output"]) == (3, 180, 120)
        assert (app.seen.unit().ref, app.seen.unit().reason) == ("chat-7", "nothing_expected")
        assert [span.attributes[OPERATION] for span in spans] == [stopped["operation.id"]] * 7
        assert spans[-1].attributes["agent_run.stop.cause"] == "natural_finish"


def test_reading_can_be_turned_off(monkeypatch):
    with application(read_spans=False) as app, app.agent():
        assert not app.seen.receipts
    monkeypatch.setenv("OTEL_DEADLINE_READ_SPANS", "false")
    with application() as app, app.agent():
        assert not app.seen.receipts


def test_lone_calls_are_no_run(app):
    app.turns("a")
    with app.tracer.start_as_current_span("ai.generateText", attributes={"ai.operationId": "ai.generateText"}):
        app.model("stop")
    assert not app.seen.receipts


def test_a_loop_is_caught_though_the_model_is_slow(app):
    with app.agent():
        app.turns("a" * 7, takes=20)
        assert app.seen.unit().explain() == "called search 7 times with the same result"


def test_without_content_calls_are_movement_and_it_says_that_it_sees_no_loop(app):
    with app.agent():
        app.turns([None] * 12, takes=100)
        assert app.seen.verdict() == "uncertain"
        assert "a loop cannot be seen" in app.seen.unit().explain()


def test_spans_that_are_marked_after_their_start(app):
    with app.tracer.start_as_current_span("work") as agent:
        agent.set_attributes({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "late"})
        for _ in range(7):
            with app.tracer.start_as_current_span("call") as tool:
                tool.set_attributes({"openinference.span.kind": "TOOL", "input.value": "a", "output.value": "b"})
        assert (app.seen.unit().task, app.seen.unit().reason) == ("late", "looping")
    assert app.seen.events[-1] == "stopped"


def test_a_tool_that_is_named_after_its_start_is_named_when_it_hangs(app):
    with app.agent(), app.tracer.start_as_current_span("execute_tool search") as tool:
        tool.set_attribute("gen_ai.tool.description", "Searches")
        app.seen.advance(700)
        assert app.seen.unit().explain().startswith("in tool search for 11 min")


def look_up():
    """A tool that only this function shows to exist."""


@pytest.mark.parametrize("takes", [0, 700])
@pytest.mark.parametrize(
    ("name", "on_agent", "on_model", "on_tool", "is_sent"),
    [
        ("SECRET_tool", {}, {"tool__definitions": '[{"name": "fetch"}]'}, {"tool__type": "function"}, False),
        ("fetch", {}, {}, {"tool__description": "Fetches"}, True),
        ("fetch", {}, {"tool__definitions": '[{"name": "fetch"}]'}, {}, True),
        ("fetch", {"agent__tools": '["fetch"]'}, {}, {}, True),
        ("look_up", {}, {}, {}, True),
    ],
)
def test_a_tools_name_is_sent_only_if_the_tool_is_shown_to_exist(
    app, name, on_agent, on_model, on_tool, is_sent, takes
):
    content = {"tool__call__arguments": "a", "tool__call__result": "b"}
    with app.agent(**on_agent):
        for _ in range(1 if takes else 7):
            with app.span("chat", "gpt", **on_model):
                pass
            with app.span("execute_tool", name, tool__name=name, **content, **on_tool):
                app.seen.advance(takes)
                unit = app.seen.unit()
        unit = unit if takes else app.seen.unit()
    assert (unit.reason, name in unit.explain()) == ("silent" if takes else "looping", is_sent)


def test_a_known_librarys_span_for_any_name_may_end_without_an_error(app):
    app.tracer = app.provider.get_tracer("strands.telemetry.tracer")
    with app.agent():
        for _ in range(7):
            app.model()
            with app.span("execute_tool", "SECRET_tool", tool__call__arguments="a", tool__call__result="b"):
                pass
        assert app.seen.unit().reason == "looping"


def test_a_tool_with_nothing_to_show_that_it_exists_is_named_only_if_it_hangs(app):
    with app.agent(), app.span("execute_tool", "fetch"):
        assert app.seen.unit(after=700).explain().startswith("in tool fetch for 11 min")
    with app.agent():
        for _ in range(7):
            app.model()
            with app.span("execute_tool", "SECRET_tool", tool__call__arguments="a", tool__call__result="b"):
                pass
        [looping] = [unit for unit in app.seen.units() if unit.reason == "looping"]
        assert "SECRET" not in looping.explain()


def test_a_tool_whose_name_is_kept_back_may_still_wait(app):
    with app.agent():
        for _ in range(12):
            app.model()
            with app.span("execute_tool", "SECRET_wait", tool__call__arguments="a", tool__call__result="b"):
                app.seen.advance(2)
        assert app.seen.unit().reason != "looping"


@pytest.mark.parametrize(
    ("results", "last", "cause"),
    [("ab", "length", "token_limit"), ("abc", None, "step_limit"), ("a", None, "natural_finish")],
)
def test_how_it_ended(app, results, last, cause):
    with app.agent():
        app.turns(results)
        if last:
            app.model(last)
    assert app.seen.unit().stop_cause == cause


def test_a_loop_over_agents_is_seen_and_a_batch_is_not(app):
    def message(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    with app.workflow():
        for questions, verdict in (("abcdefgh", "uncertain"), ("z" * 8, "stalled")):
            for question in questions:
                with app.agent(input__messages=message("user", question), output__messages=message("assistant", "no")):
                    app.turns("a")
                    app.model("stop")
            assert app.seen.verdict() == verdict


def test_an_idle_workflow_waits_and_a_hung_tool_in_it_stalls(app):
    with app.workflow():
        for _ in range(2):
            assert app.seen.verdict(after=7200) == "waiting"
            app.seen.advance(7200)
            assert app.seen.verdict() == "waiting"
            with app.agent():
                app.model("stop")
        app.seen.advance(7200)
        with app.agent(), app.tool():
            assert app.seen.verdict(after=700) == "stalled"
    assert (app.seen.unit().reason, app.seen.unit().findings) == ("nothing_expected", ())


@pytest.mark.parametrize("source", ["span", "adapter", "application"])
def test_a_workflow_that_never_ends_stops_taking_agents(app, monkeypatch, source):
    monkeypatch.setattr("otel_deadline._span_reader.agents._MOST_IN_A_WORKFLOW", 3)
    begin = {"span": app.agent, "adapter": AgentCall, "application": lambda name: od.run(name, expect=None)}[source]
    with app.workflow():
        for _ in range(5):
            with begin("clerk"):
                pass
        assert sorted(app.tasks()) == [*[("clerk", False)] * 2, *[("clerk", True)] * 3, ("job", False)]
        with begin("hung"):
            verdicts = {unit.task: unit.verdict for unit in app.seen.units(after=700)}
            assert (verdicts["hung"], verdicts["job"]) == ("stalled", "waiting")


def test_a_span_that_is_dropped_ends_its_run(app):
    span = app.tracer.start_span("invoke_agent lost")
    with trace.use_span(span):
        app.turns("a")
    del span
    gc.collect()
    assert app.last("stopped")["stop.condition"] == "span_never_ended"


def test_the_applications_code_finds_the_run(app):
    with app.agent():
        with app.tool():
            assert od.current().task == "researcher"
            with od.run("part", timeout=5, expect=None) as part:
                assert part.enforce and od.current() is part
        app.model("stop")
        od.current().verify(False)
    assert od.current() is None
    assert app.tasks() == [("researcher", False), ("part", True)]
    assert app.seen.unit().reason == "check_failed"


def test_the_applications_run_directly_in_its_agent_span_is_the_only_one(app):
    with app.agent(), od.run("job", expect=None):
        app.turns("ab")
    assert app.tasks() == [("job", False)]


def test_a_span_that_starts_full_keeps_to_its_limit(app):
    with app.agent(), app.span("chat", "gpt", **{f"sent__{number}": "" for number in range(200)}):
        pass
    assert len(app.exported.get_finished_spans()[0].attributes) == 128
    assert app.seen.unit().stop_cause == "natural_finish"


def test_a_stamp_survives_too_many_attributes(app):
    with app.agent(), app.span("chat", "gpt") as model:
        model.set_attributes({f"message.{number}": "" for number in range(200)})
    assert OPERATION in app.exported.get_finished_spans()[0].attributes


class TestInsideTheApplicationsRun:
    def test_a_hand_written_loop_moves_loops_and_hits_its_limit(self, app):
        with od.run("job", expect=None):
            app.hand_written("abcdefgh", takes=200)
            assert app.seen.verdict() == "uncertain"
            app.hand_written("z" * 7, takes=20)
            assert app.seen.unit().reason == "looping"
        assert app.seen.unit().stop_cause == "step_limit"

    def test_a_batch_with_one_common_result_is_no_loop(self, app):
        with od.run("job", expect=None):
            for question in "abcdefgh":
                app.hand_written("z", question)
            assert app.seen.verdict() == "uncertain"

    @pytest.mark.parametrize("own_is_outer", [True, False])
    def test_its_own_tool_calls_are_not_counted_again(self, app, own_is_outer):
        with od.run("job", expect=None) as run, app.agent():
            for _ in range(5):
                app.model()
                first, second = (lambda: run.tool("search"), app.tool)[:: 1 if own_is_outer else -1]
                with first(), second():
                    pass
            assert app.last("progress")["progress.repeats"] == 4

    def test_its_own_progress_is_neither_hidden_nor_overruled(self, app):
        with od.run("job", expect=None) as run:
            for _ in range(8):
                app.model("length", takes=100)
                run.progress("same")
            assert app.seen.unit().reason == "looping"
        assert app.seen.unit().stop_cause == "natural_finish"

    def test_its_wait_covers_a_sub_agent(self, app):
        with od.run("job", expect=None) as run, app.workflow(), app.agent(), app.tool(), run.waiting("person"):
            assert "stalled" not in [unit.verdict for unit in app.seen.units(after=7200)]

    @pytest.mark.parametrize(("checks", "cause"), [(False, "error"), (True, "natural_finish")])
    def test_an_agents_failure_counts_unless_the_result_is_verified(self, app, checks, cause):
        with od.run("job", expect=None) as run:
            with suppress(LookupError), app.agent():
                raise LookupError("SECRET")
            if checks:
                run.verify(True)
        assert app.seen.unit().stop_cause == cause


class TestBesideAnAdapter:
    @pytest.mark.parametrize("order", ["adapter first", "span first", "begun first"])
    def test_an_agent_is_watched_once_with_the_adapters_options(self, app, order):
        call = AgentCall("researcher", Options(timeout=60))

        @contextmanager
        def begun():
            call.begin()
            yield
            call.end()

        blocks = {"adapter first": (call, app.agent()), "span first": (app.agent(), call)}
        outer, inner = blocks.get(order) or (begun(), app.agent())
        with outer, inner:
            for _ in range(4):
                with call.begin_tool("search"), app.tool():
                    pass
        assert app.tasks() == [("researcher", False)] and app.seen.unit().deadline
        assert app.last("progress")["progress.repeats"] == 3
        assert {span.attributes[OPERATION] for span in app.exported.get_finished_spans()} == {call.run.operation_id}

    def test_calls_under_a_workflow_are_one_operation_and_keep_their_terms(self, app):
        with app.workflow():
            for name in ("writer", "critic"):
                with AgentCall(name, Options(timeout=60, enforce=True)) as call:
                    assert call.run.enforce and call.run.remaining == 60
        assert app.tasks() == [("job", False), ("writer", True), ("critic", True)]

    def test_another_librarys_agent_in_a_tool_is_a_handoff(self, app):
        with AgentCall("lead") as call, call.begin_tool("ask"), app.agent():
            app.turns("a")
        assert app.tasks() == [("lead", False), ("researcher", True)]

    def test_an_approval_under_a_workflow_is_resumed(self, app):
        with app.workflow(), AgentCall("writer") as call:
            call.pause_key = "state"
            call.pause("1", "send")
        assert app.seen.unit().stop_cause == "natural_finish"
        assert "no_route" in [unit.reason for unit in app.seen.units()]
        resumed = AgentCall("writer", resumes="state")
        resumed.continues = call.reference
        with app.workflow(), resumed:
            pass
        assert {(unit.verdict, unit.findings) for unit in app.seen.units(after=7200)} == {("unverified", ())}


@contextmanager
def chain(app, name, marked_late):
    """OpenInference's own tracer sets the kind only after the span has started."""
    kind = {"openinference.span.kind": "CHAIN"}
    with app.tracer.start_as_current_span(name, attributes=None if marked_late else kind) as span:
        span.set_attributes(kind)
        yield


@pytest.mark.parametrize("marked_late", [False, True])
def test_the_outermost_chain_around_agents_is_their_workflow(app, marked_late):
    with chain(app, "pipeline", marked_late):
        app.model("stop")
        for _ in range(8):
            with chain(app, "stage", marked_late), app.agent(), chain(app, "turn", marked_late):
                app.turns("a")
                app.model("stop")
        assert app.seen.unit().reason == "looping"
    assert sorted(app.tasks()) == [("pipeline", False), *[("researcher", True)] * 8]
    assert app.seen.unit().stop_cause == "natural_finish"


@pytest.mark.parametrize("marked_late", [False, True])
def test_a_chain_with_no_agent_is_no_run(app, marked_late):
    with chain(app, "answer", marked_late):
        app.turns("a")
        app.model("stop")
    assert not app.seen.receipts


@pytest.mark.parametrize(("rounds", "cause"), [(39, "natural_finish"), (40, "step_limit"), (41, "natural_finish")])
def test_agent_frameworks_default_limit_is_told_by_the_count(app, rounds, cause):
    app.tracer = app.provider.get_tracer("agent_framework")
    with app.agent():
        app.turns([None] * rounds)
        app.model("stop")
    assert app.seen.unit().stop_cause == cause
