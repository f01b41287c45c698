"""Loops, long calls and heartbeats."""

import re
from contextlib import ExitStack

import pytest

from otel_deadline.contract.endings import ending_of_reason
from tests.servers import Process, until
from tests.vercel.node import EXAMPLE
from tests.vercel.test_app import PRELUDE, becomes, script

pytestmark = pytest.mark.integration

MODEL = """
import { tools } from "./scenarios.mjs";
import { scripted } from "./model.mjs";
"""
STREAKS = {
    "loopToLimit": (7, "chatty"),
    "failing": (6, "broken"),
    "retriedBatch": (0, None),
    "freshIds": (7, "chatty"),
    "closing": (0, None),
    "recheck": (1, "chatty"),
    "failingBatch": (0, None),
    "madeUp": (7, None),
    "twoTools": (6, None),
    "large": (7, "bulky"),
    "counting": (0, None),
    "creating": (0, None),
    "listing": (0, None),
    "batch": (0, None),
}


@pytest.mark.parametrize("interface", ["generateText", "agent.stream"])
def test_what_counts_as_a_repeat(app, tap, interface):
    played = app.play(tap.url, *([name, interface] for name in STREAKS))
    last = [tap.receipts(seen["operation"], "progress")[-1] for seen in played]
    assert [(each["progress.repeats"], each.get("progress.tool")) for each in last] == list(STREAKS.values())
    assert b"SECRET" not in b"".join(tap.bodies)


def test_a_repeat_after_a_pause_is_polling(app, tap):
    source = """
        let now = 0;
        performance.now = () => now;
        const taking = (ms) => ({ ...tools.done, execute: () => void (now += ms) });
        Object.assign(tools, { rest: taking(20_000), waitForJob: taking(1000), tests: taking(8000) });
        const slowModel = scripted(() => ((now += 30_000), [["chatty"]]));
        for (const [settings, looping] of [
          [{ model: scripted(() => [["chatty"]]), prepareStep: () => void (now += 10_000) }, false],
          [{ model: scripted((n) => [[n % 2 ? "rest" : "chatty"]]) }, false],
          [{ model: scripted((n) => [[n % 2 ? "waitForJob" : "chatty"]]) }, false],
          [{ model: scripted(() => [["tests", { cmd: "sleep 8" }]]) }, false],
          [{ model: scripted(() => [["tests"]]) }, true],
          [{ model: slowModel }, true],
        ]) {
          await od.run("t", terms, async (run) => {
            await run.generateText({ ...settings, tools, prompt: "Go.", stopWhen: od.isStepCount(20) });
            assert.equal(run.looping, looping);
          });
        }
    """
    script(app, tap.url, MODEL + source)


def test_the_finish_reasons_mean_what_they_do_in_python():
    table = re.search(r"const CUT_SHORT.*?= \[\n(.*?)\n\];", (EXAMPLE / "otel-deadline.ts").read_text(), re.DOTALL)[1]
    rows = [re.findall(r"\w+", row) for row in table.split("],")[:-1]]
    assert len(rows) > 10
    for cause, condition, *reasons in rows:
        for reason in set(reasons) - {"interrupted"}:  # That one is the AI SDK's own.
            assert ending_of_reason(reason)[:2] == (cause, None if condition == "undefined" else condition)


def test_long_calls_are_reported_and_quick_ones_are_not(app, stage, tap):
    source = """
        import { MockLanguageModelV4 } from "ai/test";
        import { simulateReadableStream } from "ai";
        const delta = { type: "text-delta", id: "t", delta: "x" };
        const usage = { inputTokens: {}, outputTokens: {} };
        const finish = { type: "finish", finishReason: { unified: "stop" }, usage };
        const [start, end] = ["text-start", "text-end"].map((type) => ({ type, id: "t" }));
        const chunks = [start, ...Array(30).fill(delta), end, finish];
        const doStream = async () => ({ stream: simulateReadableStream({ chunks, chunkDelayInMs: 50 }) });
        await od.run("t", { ...terms, stallAfter: 2 }, async (run) => {
          console.log(run.operationId);
          const query = { ...tools.look, execute: () => sleep(1200) };
          const timeout = { tools: { queryMs: 90_000 } };
          const model = scripted(() => [["query"], ["look"]]);
          await run.generateText({ model, tools: { ...tools, query }, timeout, prompt: "Go." });
          await run.streamText({ model: new MockLanguageModelV4({ doStream }), prompt: "Go." }).consumeStream();
        });
    """
    operation = script(app, tap.url, MODEL + source).stdout.strip()
    calls = tap.receipts(operation, "call")
    of_tools = [(c["call.name"], c["call.state"], c["call.timeout"]) for c in calls if c["call.kind"] == "tool"]
    assert of_tools == [("query", "open", 90), ("query", "finished", 90)]
    assert [c["call.state"] for c in calls[-2:]] == ["streaming", "finished"]
    assert ({c["sequence"] for c in calls}, len({c["execution.id"] for c in calls})) == ({0}, len(calls))
    assert becomes(stage, operation, "unverified/nothing_expected")[0]["findings"] == []


def test_an_exit_with_a_run_open_says_so(app, stage):
    source = """
        await od.run("t", terms, async (run) => { console.log(run.operationId); await od.flush(60); process.exit(); });
    """
    operation = script(app, stage.url, source).stdout.strip()
    until(lambda: stage.operation(operation)[0]["reason"] == "worker_lost")


def test_no_heartbeats_are_promised_through_the_apps_own_exporter(app, tap):
    source = """
        const spans = [];
        od.setup.exporter = { export: (batch, done) => (spans.push(...batch), done({ code: 0 })) };
        await od.run("t", terms, () => {});
        await od.flush(60);
        assert.deepEqual(spans.map((span) => span.attributes["agent_run.worker.id"]), [undefined, undefined]);
    """
    script(app, tap.url, source)


def test_a_killed_process_is_lost_and_a_blocked_one_is_not(app, stage):
    block = "await od.flush(60); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);"
    (app.folder / "blocked.mjs").write_text(
        PRELUDE + f"await od.run(process.argv[2], terms, async () => {{ {block} }});"
    )
    with ExitStack() as stack:
        operations = {}
        for task in ("blocked", "killed"):  # In this order, so that the blocked one would be given up first.
            command = [app.node, app.folder / "blocked.mjs", task]
            process = stack.enter_context(Process(command, env={"OTEL_DEADLINE_ENDPOINT": stage.url}))
            operations[task] = until(lambda task=task: stage.units(task=task))[0]["operation_id"]
        process.kill()
        until(lambda: stage.operation(operations["killed"])[0]["reason"] == "worker_lost", 120, pause=0.5)
        becomes(stage, operations["blocked"], "working/on_track")
