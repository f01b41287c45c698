// A Node service on the Vercel AI SDK, with the SDK's own telemetry and nothing of otel-deadline.
// Its arguments are the OTLP address and the flavour of telemetry. GET /SCENARIO plays one; GET /release ends a loop.

import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { LegacyOpenTelemetry, OpenTelemetry } from "@ai-sdk/otel";
import { context } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";
import * as ai from "ai";
import { z } from "zod";
import { scripted } from "./model.mjs";

const [port, endpoint, flavour] = process.argv.slice(2);
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
const exporter = new OTLPTraceExporter({ url: `${endpoint}/v1/traces` });
const tracer = new TracerProvider({
  resource: resourceFromAttributes({ "service.name": "support" }),
  spanProcessors: [new BatchSpanProcessor({ exporter, scheduledDelayMillis: 100 })],
}).getTracer("app");
const integrations = [new (flavour === "legacy" ? LegacyOpenTelemetry : OpenTelemetry)({ tracer })];

const { promise: released, resolve: release } = Promise.withResolvers();
const search = (query) => [["search", { query: `SECRET-${query}` }]];
const scripts = {
  healthy: (turn) => (turn < 9 ? search(turn) : "SECRET-answer"),
  loop: async (turn) => (turn === 9 && (await released), search("same")),
  bare: () => search("same"),
  made_up: () => [["SECRET_tool", {}]],
  error: (turn) => { if (turn) throw new RangeError("SECRET-failure"); return search(0); },
  cut_off: (turn) => (turn ? { text: "SECRET-half", finish: "length" } : search(0)),
  lone: () => "SECRET-answer",
};
const tools = { search: ai.tool({ inputSchema: z.object({ query: z.string() }), execute: ({ query }) => `${query}!` }) };

createServer((request, response) => tracer.startActiveSpan("GET", async (span) => {
  const name = request.url.slice(1), content = name !== "bare";
  if (name === "release") release();
  if (name in scripts) {
    ai.generateText({
      model: scripted(async (turn) => (await sleep(5), scripts[name](turn))),
      tools: name === "lone" ? undefined : tools, prompt: "SECRET-prompt", stopWhen: ai.isStepCount(12),
      telemetry: { integrations, functionId: name, recordInputs: content, recordOutputs: content },
    }).catch(() => {}).finally(() => span.end());
  }
  response.end();
})).listen(Number(port), "127.0.0.1");
