// Prints the CPU microseconds of one step: bare, with receipts, and with the AI SDK's OpenTelemetry integration.

import { OpenTelemetry } from "@ai-sdk/otel";
import { context } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { BatchSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";
import * as ai from "ai";
import { z } from "zod";
import { scripted } from "./model.mjs";
import * as od from "./otel-deadline.ts";

const [STEPS, RUNS, ROUNDS] = [10, 8, 40];
const rows = Array.from({ length: Number(process.argv[2]) }, (_, id) => ({ text: "x".repeat(80), id }));
let spans = 0;
const exporter = { export: (batch, done) => ((spans += batch.length), done({ code: 0 })), async shutdown() {} };
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
od.setup.exporter = exporter;
const provider = new TracerProvider({ spanProcessors: [new BatchSpanProcessor({ exporter })] });
const telemetry = { integrations: [new OpenTelemetry({ tracer: provider.getTracer("app") })] };
const tools = { look: ai.tool({ inputSchema: z.object({ page: z.number() }), execute: ({ page }) => ({ page, rows }) }) };
const call = (isStepCount) => (
  { model: scripted((page) => [["look", { page }]]), tools, prompt: "Read.", stopWhen: isStepCount(STEPS) });

const contenders = {
  bare: () => ai.generateText(call(ai.isStepCount)),
  ours: () => od.run("read", { timeout: 60, expect: null }, (run) => run.generateText(call(od.isStepCount))),
  theirs: () => ai.generateText({ ...call(ai.isStepCount), telemetry }),
};
const samples = { bare: [], ours: [], theirs: [] };
for (let round = 0; round < ROUNDS; round++) {
  for (const [name, work] of Object.entries(contenders)) {
    const [start, earlier] = [process.cpuUsage(), spans];
    for (let count = 0; count < RUNS; count++) await work();
    await Promise.all([od.flush(), provider.forceFlush()]);
    const { user, system } = process.cpuUsage(start);
    if ((spans > earlier) !== (name !== "bare")) throw new Error(`${name} exported ${spans - earlier} spans`);
    samples[name].push((user + system) / RUNS / STEPS);
  }
}
const median = (values) => values.slice(ROUNDS / 2).sort((a, b) => a - b)[ROUNDS / 4]; // The first half warms up.
console.log(JSON.stringify(Object.fromEntries(Object.entries(samples).map(([name, all]) => [name, median(all)]))));
