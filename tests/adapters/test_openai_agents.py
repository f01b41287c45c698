import asyncio
import itertools
from contextlib import suppress

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, RunConfig, RunHooks, Runner
from openai import AsyncOpenAI

import otel_deadline as od

from .conftest import route, stops
from .drivers import SECRET, Spec

SEARCH = [("search", 1)]
MODES = pytest.mark.parametrize("mode", ["sync", "async", "stream"])


@pytest.fixture
def kind(seen, install):
    return install("openai", route=route)


@pytest.fixture
def traces(kind):
    class Traces(list):
        def on_trace_start(self, trace):
            self.append(trace)

        def __getattr__(self, hook):
            return lambda *arguments: None

    agents.add_trace_processor(started := Traces())
    return started


@MODES
def test_traces_are_grouped_by_operation_across_a_pause(kind, traces, spans, mode):
    agent = kind(Spec([[("pay", 1)], SECRET], {"pay": str}, approve=("pay",)))
    agent.more["run_config"] = config = RunConfig(workflow_name="Refund")
    with od.run("job", expect=None) as run:
        paused = agent.call(mode)
    spans.clear()
    with od.resume(run.ticket):
        agent.call(mode, paused)
    assert [(trace.name, trace.group_id) for trace in traces] == [("Refund", run.operation_id)] * 2
    assert "pay" in [span.name for span in spans.get_finished_spans()]
    assert config.group_id is None


def test_the_applications_own_tracing_choices_stand(kind, traces):
    Runner.run_sync(kind(Spec([SECRET])).agent, SECRET, run_config={"group_id": "chat-7"})
    Runner.run_sync(kind(Spec([SECRET])).agent, SECRET, run_config=RunConfig(tracing_disabled=True))
    with agents.trace("Theirs"):
        Runner.run_sync(kind(Spec([SECRET])).agent, SECRET)
    assert [trace.group_id for trace in traces] == ["chat-7", None]


def test_the_applications_hooks_get_every_event(kind):
    events = []

    def recorder(name):
        async def hook(self, *arguments):
            events.append(name)

        return hook

    names = {name for name in dir(RunHooks) if name.startswith("on_")}
    agent = kind(Spec([SEARCH, [("transfer", 1)]], {"search": str}, successor=Spec([SECRET], name="writer")))
    agent.more["hooks"] = type("Hooks", (agents.lifecycle.RunHooksBase,), {name: recorder(name) for name in names})()
    agent.call("async")
    assert names and set(events) == names


@MODES
def test_max_turns_with_a_handler_is_still_a_step_limit(kind, seen, mode):
    agent = kind(Spec(itertools.repeat(SEARCH), {"search": str}, limit=2))
    agent.more["error_handlers"] = {"max_turns": lambda details: "I could not finish"}
    agent.call(mode)
    assert stops(seen) == [("step_limit", "max_turns", 2, 2)]


def test_a_stream_that_is_cancelled_after_its_turn(kind, seen):
    agent = kind(Spec([SEARCH, SECRET], {"search": lambda item: agent.streamed.cancel("after_turn")}))
    agent.call("stream")
    assert seen.unit().reason == "cancelled"


@MODES
def test_a_done_tool_that_fails_is_a_tool_error(kind, seen, mode):
    kind(Spec([[("submit", 1)]], {"submit": int}, done="submit", recovers=True)).call(mode)
    assert stops(seen) == [("tool_error", "submit", 1, None)]


@MODES
@pytest.mark.parametrize("side", ["input", "output"])
def test_a_guardrail_is_a_cancel(kind, seen, mode, side):
    agent = kind(Spec([SECRET]))
    guardrail = getattr(agents, f"{side}_guardrail")(lambda *_: GuardrailFunctionOutput(None, tripwire_triggered=True))
    getattr(agent.agent, f"{side}_guardrails").append(guardrail)
    with pytest.raises(agents.AgentsException, match="tripwire"):
        agent.call(mode)
    assert stops(seen)[0][:2] == ("cancelled", "guardrail")


def test_a_chain_of_handoffs_stays_flat_and_the_last_has_the_ending(kind, seen):
    third = Spec(itertools.repeat(SEARCH), {"search": str}, name="third")
    second = Spec([[("transfer", 1)]], successor=third, name="second")
    with suppress(agents.MaxTurnsExceeded):
        kind(Spec([[("transfer", 1)]], successor=second, limit=4)).call("async")
    assert not any("handoff.parent_id" in receipt for receipt in seen.receipts)
    reasons = {unit.task: unit.reason for unit in seen.units()}
    assert reasons == {"researcher": "step_limit", "second": "nothing_expected", "third": "step_limit"}


@MODES
def test_an_approval_after_a_handoff(kind, seen, mode):
    clerk = Spec([[("pay", 1)], SECRET], {"pay": str}, approve=("pay",), name="clerk")
    agent = kind(Spec([[("transfer", 1)]], successor=clerk))
    paused = agent.call(mode)
    assert [unit.verdict for unit in seen.units()] == ["waiting", "waiting"]
    agent.call(mode, paused)
    assert sorted(unit.reason for unit in seen.units()) == ["nothing_expected", "nothing_expected", "replaced"]


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        (
            agents.OpenAIChatCompletionsModel,
            {"choices": [{"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": ""}}]},
        ),
        (
            agents.OpenAIResponsesModel,
            {"id": "r", "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": []},
        ),
    ],
)
def test_the_real_clients_report_of_running_out_of_tokens(kind, seen, api, model, reply):
    async def main():
        async with AsyncOpenAI(base_url=api.url, api_key="none") as client:
            await Runner.run(Agent("writer", model=model("gpt", client)), SECRET)

    api.reply = reply
    with suppress(agents.ModelBehaviorError):  # Older releases return the empty reply.
        asyncio.run(main())
    assert seen.unit().reason == "token_limit"


@pytest.mark.parametrize(
    ("how", "verdict"), [("cancel", "bounded_stop"), ("leave", "bounded_stop"), ("verify", "complete")]
)
def test_a_run_that_leaves_its_stream_has_not_finished_unless_it_has_its_outcome(kind, seen, how, verdict):
    async def main():
        async with od.run("job", expect="report") as run:
            await kind(Spec([SECRET])).awaiting("async", None)
            stream = Runner.run_streamed(kind(Spec([SEARCH, SECRET], {"search": str})).agent, SECRET)
            async for _ in stream.stream_events():
                break
            if how == "cancel":
                stream.cancel()
            elif how == "verify":
                run.verify(True)

    asyncio.run(main())
    assert seen.verdict(after=100) == verdict


def test_a_side_job_may_outlast_a_run_that_has_done_its_work(kind, seen):
    async def main():
        async with od.run("job", expect=None):
            await kind(Spec([SECRET])).awaiting("async", None)
            title = asyncio.create_task(kind(Spec([SEARCH, SECRET], {"search": str})).awaiting("async", None))
            await asyncio.sleep(0)
            assert not title.done()
        await title

    asyncio.run(main())
    assert seen.verdict(after=100) == "unverified"
