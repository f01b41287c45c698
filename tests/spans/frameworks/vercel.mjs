// The scenarios of script.py on the Vercel AI SDK, with its own telemetry. Prints what record.py would write.

import { LegacyOpenTelemetry, OpenTelemetry } from "@ai-sdk/otel";
import { context } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { TracerProvider } from "@opentelemetry/sdk-trace";
import * as ai from "ai";
import { z } from "zod";
import { scripted } from "./model.mjs";

const [scenarios, flavour] = [JSON.parse(process.argv[2]), process.argv[3]];
let spans, open;
const snapshot = (span) => structuredClone({
  name: span.name, scope: span.instrumentationScope.name, attributes: span.attributes,
  events: span.events.map((event) => [event.name, event.attributes]), failed: span.status.code === 2,
  status: span.status.message ?? "" });
const times = (span) => [span.startTime, span.endTime].map(([s, ns]) => `${BigInt(s) * 10n ** 9n + BigInt(ns)}`);
const recorder = {
  onStart(span) {
    open.add(span);
    spans.set(span, { id: span.spanContext().spanId, parent: span.parentSpanContext?.spanId ?? null, start: snapshot(span) });
  },
  onEnd(span) { open.delete(span); Object.assign(spans.get(span), { end: snapshot(span), times: times(span) }); },
};
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
const tracer = new TracerProvider({ spanProcessors: [recorder] }).getTracer("app");
const integrations = [new (flavour === "legacy" ? LegacyOpenTelemetry : OpenTelemetry)({ tracer })];

async function play(scenario, replies, content) {
  const model = scripted(async (turn) => {
    await new Promise((resolve) => setTimeout(resolve, 3)); // Spans start on whole milliseconds, so keep them apart.
    const reply = replies[Math.min(turn, replies.length - 1)];
    if (reply === "fail") throw new RangeError("SECRET-failure");
    if (reply === "filter") return { text: "", finish: "content-filter" };
    if (reply === "delegate") return [["helper", { query: "SECRET-task" }]];
    return Array.isArray(reply) ? [reply] : reply;
  });
  const tool = (execute) => ai.tool({ inputSchema: z.object({ query: z.string() }), execute });
  const search = tool(({ query }) => {
    if (scenario === "blocked") for (const span of open) spans.get(span).blocked = snapshot(span);
    if (scenario === "tool_error") throw new RangeError("SECRET-failure");
    return `SECRET-result for ${query}`;
  });
  const agent = (functionId, tools) => ai.generateText({
    model, tools, prompt: "SECRET-prompt", stopWhen: ai.isStepCount(scenario === "step_limit" ? 3 : 20),
    telemetry: { integrations, functionId, recordInputs: content, recordOutputs: content } });
  [spans, open] = [new Map(), new Set()];
  const helper = tool(async () => (await agent("helper", { search })).text);
  const raised = await agent("researcher", { search, helper }).then(() => null, (error) => error.name);
  return { raised, spans: [...spans.values()] };
}

const plays = { content: {}, bare: {} };
for (const mode in plays) {
  for (const name in scenarios) plays[mode][name] = await play(name, scenarios[name], mode === "content");
}
console.log(JSON.stringify(plays));
