// Plays the `[scenario, interface, ticket?]` lists in its argument, in an app that samples no trace.

import { context, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { AlwaysOffSampler, TracerProvider } from "@opentelemetry/sdk-trace";
import { ToolLoopAgent } from "ai";
import { scripted } from "./model.mjs";
import { accept, run } from "./otel-deadline.ts";
import { scenarios, tools } from "./scenarios.mjs";

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
trace.setGlobalTracerProvider(new TracerProvider({ sampler: new AlwaysOffSampler() }));

async function play([name, via, ticket]) {
  const { script, settings, call, terms, found } = scenarios()[name];
  const seen = { trace: trace.getActiveSpan().spanContext().traceId, steps: 0 };
  const body = async (run) => {
    Object.assign(seen, { operation: run.operationId, ticket: run.ticket });
    const onFinish = () => found === undefined || run.verify(() => found, "destination");
    const all = { model: scripted(script), tools, ...settings, onFinish, onStepEnd: () => seen.steps++, onError() {} };
    const asked = { prompt: "SECRET prompt", ...call };
    const [, method] = via.split(".");
    return method ? run.agent(new ToolLoopAgent(all))[method](asked) : run[via]({ ...all, ...asked });
  };
  try {
    const stated = { timeout: 600, estimate: 1, expect: "report", ...terms };
    const result = await (ticket === undefined ? run(name, stated, body) : accept(ticket, { ...terms }, body));
    await result.consumeStream?.(); // After the body has returned, as when a route hands the stream to its client.
  } catch (error) {
    seen.thrown = error.name ?? error;
  }
  return seen;
}

const plays = JSON.parse(process.argv[2]);
const playing = plays.map((one) => trace.getTracer("app").startActiveSpan("request", () => play(one)));
console.log(JSON.stringify(await Promise.all(playing)));
