import json
import re
import socket
import subprocess
import sys

import pytest

from tests.servers import ROOT, Process, free_port, until
from tests.vercel.node import EXAMPLE

pytestmark = pytest.mark.integration

DONE = ["done", "generateText"]
SENDER = """
import json, otel_deadline as od
processor = od.DeadlineSpanProcessor()
with od.run("export", timeout=600, estimate=1, expect=None) as run:
    print(json.dumps(run.delegate("résumé", expect="report").ticket))
assert processor.force_flush()
"""
RESUMER = """
import json, sys, otel_deadline as od
processor = od.DeadlineSpanProcessor()
with od.resume(json.loads(sys.argv[1])) as run:
    run.verify(lambda: True, source="destination")
assert processor.force_flush()
"""
PRELUDE = """
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import * as od from "./otel-deadline.ts";
const terms = { timeout: 600, estimate: 1, expect: null };
"""


def script(app, endpoint, source, **env):
    return app.run("--input-type=module", "-e", PRELUDE + source, OTEL_DEADLINE_ENDPOINT=endpoint, **env)


def python(app, endpoint, *arguments):
    env = app.env | {"OTEL_DEADLINE_ENDPOINT": endpoint, "OTEL_DEADLINE_SPOOL": "off"}
    return subprocess.run([sys.executable, "-c", *arguments], env=env, check=True, stdout=subprocess.PIPE).stdout


def becomes(stage, operation, *verdicts):
    def judged():
        assert sorted(f"{unit['verdict']}/{unit['reason']}" for unit in stage.operation(operation)) == sorted(verdicts)
        return stage.operation(operation)

    return until(judged)


def test_types_are_strict(app):
    (app.folder / "typed.ts").write_text("""
        import { ToolLoopAgent, tool } from "ai";
        import { z } from "zod";
        import { hasToolCall, run } from "./otel-deadline.ts";
        const tools = { count: tool({ inputSchema: z.object({}), execute: () => 1 }) };
        const agent = new ToolLoopAgent({ model: "any", tools, stopWhen: hasToolCall("count") });
        await run("typed", { expect: null }, async (run) => {
          const result = await run.agent(agent).generate({ prompt: "" });
          result.staticToolResults[0]!.output satisfies number;
          // @ts-expect-error The tool's type is kept.
          (await run.streamText({ model: "any", tools, prompt: "" }).staticToolResults)[0]!.output satisfies string;
        });
        // @ts-expect-error `expect` is required.
        await run("typed", {}, () => {});
    """)
    assert app.run("node_modules/typescript/bin/tsc").stdout == ""


def test_the_example_runs_and_the_docs_show_it(app, stage):
    said = app.run("example.ts", OTEL_DEADLINE_ENDPOINT=stage.url, OTEL_SERVICE_NAME="reports").stdout
    (unit,) = becomes(stage, said.split()[-1], "complete/verified")
    assert unit["service"] == "reports"
    (shown,) = re.findall(r"```ts\n(.*?)```", (ROOT / "docs" / "vercel.md").read_text(), re.DOTALL)
    assert set(shown.splitlines()) <= set((EXAMPLE / "example.ts").read_text().splitlines())


def test_a_python_ticket_is_joined_and_linked(app, stage, tap):
    ticket = json.loads(python(app, tap.url, SENDER))
    (seen,) = app.play(tap.url, [*DONE, {"job": 7, "OtelDeadline": ticket["oteldeadline"]}])
    becomes(stage, seen["operation"], "complete/handoff", "complete/verified")
    (delegated,), (accepted,) = (tap.receipts(seen["operation"], event) for event in ("delegated", "accepted"))
    assert accepted["handoff.id"] == delegated["handoff.id"]
    (link,) = accepted["span"].links
    assert (link.trace_id, link.span_id) == (delegated["span"].trace_id, delegated["span"].span_id)


def test_a_tickets_deadline_becomes_the_signal(app, tap):
    ticket = json.loads(python(app, tap.url, SENDER.replace("timeout=600", "timeout=600, margin=599")))
    (seen,) = app.play(tap.url, ["deaf", "generateText", ticket])
    (late,) = app.play(tap.url, [*DONE, ticket])
    assert (seen["thrown"], late["thrown"], late["steps"]) == ("TimeoutError", "TimeoutError", 0)


def test_an_approval_resumes_in_another_process_in_either_language(app, stage, tap):
    first, second = app.play(tap.url, ["routed", "generateText"], ["routed", "agent.stream"])
    app.play(tap.url, [*DONE, first["ticket"]])
    python(app, tap.url, RESUMER, json.dumps(second["ticket"]))
    for seen in (first, second):
        assert becomes(stage, seen["operation"], "complete/verified")[0]["findings"] == []
    paused, resumed = tap.receipts(first["operation"], "started")
    assert paused["deadline"] == resumed["deadline"]


@pytest.mark.parametrize("call", ["generateText", "streamText"])
def test_an_approval_that_is_answered_in_the_same_run_is_no_pause(app, stage, call):
    source = """
        import { scenarios, tools } from "./scenarios.mjs";
        import { scripted } from "./model.mjs";
        const settings = { ...scenarios().unrouted.settings, tools, model: scripted((n) => (n ? "Paid." : [["pay"]])) };
        await od.run("t", terms, async (run) => {
          const messages = [{ role: "user", content: "Pay." }];
          const asked = await run[process.env.CALL]({ ...settings, messages });
          const { approvalId } = (await asked.content).find((part) => part.type === "tool-approval-request");
          const answer = { role: "tool", content: [{ type: "tool-approval-response", approvalId, approved: true }] };
          messages.push(...(await asked.responseMessages), answer);
          assert.equal(await (await run[process.env.CALL]({ ...settings, messages })).text, "Paid.");
          console.log(run.operationId);
        });
    """
    becomes(stage, script(app, stage.url, source, CALL=call).stdout.strip(), "unverified/nothing_expected")


def test_the_bodys_own_error_gives_the_cause(app, tap):
    source = """
        import { tools } from "./scenarios.mjs";
        import { scripted } from "./model.mjs";
        for (const body of [
          (run) => sleep(600_000, null, { signal: run.signal }),
          () => AbortSignal.abort().throwIfAborted(),
          () => Promise.reject(null),
          async (run) => {
            const [model, stopWhen] = [scripted(() => [["broken"]]), od.hasToolError()];
            const { content } = await run.generateText({ model, tools, stopWhen, prompt: "Go." });
            throw content.at(-1).error;
          },
        ]) {
          const timeout = String(body).includes("sleep") ? 0.1 : 600;
          await assert.rejects(od.run("t", { ...terms, timeout }, (run) => (console.log(run.operationId), body(run))));
        }
    """
    stops = [tap.receipts(operation, "stopped") for operation in script(app, tap.url, source).stdout.split()]
    assert [stop["stop.cause"] for (stop,) in stops] == ["timeout", "cancelled", "error", "tool_error"]


def test_the_first_ticket_format_is_read_and_damage_is_survived(app, stage):
    text = json.loads((ROOT / "tests" / "sdk" / "ticket-v1.json").read_text())["oteldeadline"]
    damaged = [None, {}, *({"oteldeadline": bad} for bad in (text[:-9], "2" + text[1:], text.replace("J", "K"), 7))]
    good, *rest = app.play(stage.url, *([*DONE, ticket] for ticket in [{"oteldeadline": text + "\r\n"}, *damaged]))
    assert good["operation"] == "0af7651916cd43dd8448eb211c80319c"
    for seen in rest:
        assert becomes(stage, seen["operation"], "complete/verified")[0]["task"] == "unreadable-ticket"


def test_new_items_are_progress_and_chosen_fields_hide_noise(app, tap):
    batch, noisy = (
        [receipt["progress.changed"] for receipt in tap.receipts(seen["operation"], "progress")]
        for seen in app.play(tap.url, ["batch", "generateText"], ["noisy", "generateText"])
    )
    assert set(batch) == {True}
    assert len(batch) == 30
    assert noisy == [True, False, False]


def test_a_run_is_judged_while_it_goes_on(app, stage):
    body = "for (;;) { run.progress('same'); await sleep(50); }"
    source = PRELUDE + f"await od.run('live', {{ ...terms, stallAfter: 0.5 }}, async (run) => {{ {body} }});"
    (app.folder / "live.mjs").write_text(source)
    with Process([app.node, app.folder / "live.mjs"], env={"OTEL_DEADLINE_ENDPOINT": stage.url}):
        becomes(stage, until(lambda: stage.units(task="live"))[0]["operation_id"], "stalled/looping")


@pytest.mark.parametrize("fault", ["closed", "silent", "mistyped"])
def test_a_dead_collector_neither_breaks_nor_hangs_the_app(app, fault):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if fault == "silent" else free_port()
        endpoint = f"{'http://[' if fault == 'mistyped' else 'http://'}127.0.0.1:{port}"
        source = "assert.equal(await od.run('t', terms, () => 42), 42); assert.equal(await od.flush(0.1), false);"
        assert "cannot be delivered" in script(app, endpoint, source).stderr


def test_receipts_outlast_an_outage_and_a_refused_batch_blocks_nothing(app, stage, tap):
    tap.refusals += [400, 500, 401]
    source = """
        await od.run("refused", terms, () => {});
        await od.flush(60);
        await od.run("kept", terms, (run) => console.log(run.operationId));
        while (!(await od.flush(60)));
    """
    done = script(app, tap.url, source)
    becomes(stage, done.stdout.strip(), "unverified/nothing_expected")
    assert "2 receipts were refused" in done.stderr


def test_another_backends_key_is_not_sent(app, tap):
    vendor = {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=SECRET,authorization=SECRET"}
    app.play(tap.url + "/v1/traces/", DONE, OTEL_DEADLINE_HEADERS="Authorization=Bearer%20ours", **vendor)
    assert tap.headers[0]["Authorization"] == "Bearer ours"
    assert "SECRET" not in str(tap.headers[0])


def test_the_standard_variables_are_honoured(app, stage, tap):
    app.play(tap.url, DONE, OTEL_SDK_DISABLED="true")
    assert tap.headers == []
    (seen,) = app.play("", DONE, OTEL_EXPORTER_OTLP_ENDPOINT=tap.url, OTEL_TRACES_SAMPLER="always_off")
    becomes(stage, seen["operation"], "complete/verified")


def test_mistakes_are_named_and_odd_values_are_harmless(app, tap):
    source = """
        await assert.rejects(od.run("t", { ...terms, timeout: -1 }, () => {}), /timeout/);
        await assert.rejects(od.run("t", { ...terms, margin: NaN }, () => {}), /margin/);
        await assert.rejects(od.run("t", {}, () => {}), /expect/);
        await assert.rejects(od.run("t".repeat(129), terms, () => {}), /task/);
        assert.throws(() => od.named("mine", "bored", () => true), /cause/);
        await od.run("t", { ...terms, timeout: 1e12 }, async (run) => {
          const cycle = {};
          run.progress((cycle.self = cycle));
          await sleep(20);
          assert.equal(run.signal.aborted, false);
        });
    """
    assert script(app, tap.url, source).stderr == ""
