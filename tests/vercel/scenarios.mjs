// Each scenario: what the model says, the call's settings, the run's terms, and what the check finds.
// Everything that must stay in the process contains "SECRET".

import { setTimeout as sleep } from "node:timers/promises";
import * as ai from "ai";
import { z } from "zod";
import { hasToolCall, hasToolError, hasUsedTokens, isLoopFinished, isStepCount } from "./otel-deadline.ts";

const inputSchema = z.looseObject({});
const raise = () => { throw new Error("SECRET error"); };
const tool = (execute) => ai.tool({ inputSchema, execute });
let flips = 0;

export const tools = {
  look: tool((input) => ({ found: "SECRET result", input })),
  same: tool(() => sleep(100, flips++ % 2 ? { a: 1, b: new Set([1n, 2n]) } : { b: new Set([2n, 1n]), a: 1 })),
  timed: tool(() => ({ rows: 3, took: Math.random() })),
  slow: tool((_, { abortSignal }) => sleep(600_000, null, { signal: abortSignal })),
  deaf: tool(() => new Promise(() => {})),
  broken: tool(raise),
  chatty: tool(() => `SECRET: 3 failed in ${Math.random().toFixed(4)}s (pid ${flips++}) at ${new Date(flips * 1e6).toISOString()}, job ${crypto.randomUUID()}`),
  bulky: tool(() => ({ log: "SECRET ".repeat(500), requestId: `r${flips++}` })),
  counter: tool(() => `SECRET: ${flips++} rows`),
  nextRows: tool(() => ({ status: "ok", rows: [{ id: crypto.randomUUID(), kind: "order" }] })),
  closeNext: tool(() => ({ ticketId: crypto.randomUUID(), closed: true })),
  newId: tool(() => ({ id: crypto.randomUUID() })),
  strict: ai.tool({ inputSchema: z.object({ page: z.number() }), execute: () => "SECRET" }),
  done: tool(() => "SECRET"),
  answer: tool(undefined),
  pay: tool(() => "SECRET receipt"),
};

const look = (n) => [["look", { page: `SECRET ${n}` }]];
const then = (...replies) => (n) => (n === 0 ? look(0) : replies[Math.min(n, replies.length) - 1]);
const until = (...conditions) => ({ stopWhen: [isStepCount(50), ...conditions] });
const approving = { ...until(), toolApproval: { pay: "user-approval" } };
const route = ({ approvalId, toolCall }) =>
  toolCall.input.fails ? raise() : { owner: "finance", until: new Date(Date.now() + 600_000), resumeRef: approvalId };
const soon = { timeout: 600, margin: 596 };

const output = ai.Output.object({ schema: z.object({ total: z.number() }) });
const refuse = (statusCode, code) => () => {
  throw new ai.APICallError({ message: "SECRET", url: "SECRET", statusCode, data: { error: { code } } });
};
const repairTo = (toolName) => ({ repairToolCall: async ({ toolCall }) => ({ ...toolCall, toolName }) });
const eight = (script) => ({ script, settings: { stopWhen: isStepCount(8) } });

function aborting() {
  const user = new AbortController();
  const script = (n) => (n ? (setTimeout(() => user.abort("SECRET reason"), 20), [["slow"]]) : look(0));
  return { script, settings: until(), call: { abortSignal: user.signal } };
}

export const scenarios = () => ({
  natural: { script: then("SECRET"), settings: { stopWhen: isLoopFinished() }, found: true },
  naturalUnchecked: { script: then("SECRET"), settings: { stopWhen: isLoopFinished() }, terms: { verifyWithin: 0.1 } },
  done: { script: then([["done"]]), settings: until(hasToolCall("done")), found: true },
  doneMissing: { script: then([["done"]]), settings: until(hasToolCall("done")), found: false },
  stepLimit: { script: look, settings: { stopWhen: [hasToolCall("done"), isStepCount(3)] } },
  tokenBudget: { script: look, settings: until(hasUsedTokens(250)) },
  routed: { script: then([["pay"]]), settings: approving, terms: { route } },
  unrouted: { script: then([["pay"]]), settings: approving },
  toolError: { script: then([["broken"]]), settings: until(hasToolError()) },
  timeout: { script: then([["slow"]]), settings: until(), terms: soon },
  abort: aborting(),
  recovered: { script: then([["broken"]], "SECRET"), settings: until(), found: true },
  doneThrows: { script: then([["broken"]]), settings: until(hasToolCall("broken")) },
  doneBesideError: { script: then([["broken"], ["done"]]), settings: until(hasToolCall("done")), found: true },
  doneNoExecute: { script: then([["answer"]]), settings: until(hasToolCall("answer")), found: true },
  lastStep: { script: then("SECRET"), settings: { stopWhen: isStepCount(2) }, found: true },
  defaultLimit: { script: look },
  cutOff: { script: then({ text: "SECRET", finish: "length" }), settings: until() },
  modelError: { script: (n) => (n ? raise() : look(0)), settings: until() },
  badPrompt: { script: look, call: { prompt: undefined } },
  halfRouted: { script: then([["pay", { fails: true }], ["pay"]]), settings: approving, terms: { route } },
  deaf: { script: then([["deaf"]]), settings: until(), terms: soon },
  ownTimeout: { script: then([["slow"]]), settings: until(), call: { timeout: 4000 } },
  looping: {
    script: (n) => [["same", { side: n % 2 }]],
    settings: { stopWhen: isLoopFinished() },
    terms: { timeout: 600, margin: 593, stallAfter: 0.5 },
  },
  unnamed: { script: look, settings: { stopWhen: ai.isStepCount(2) } },
  filtered: { script: then({ text: "", finish: "content-filter", raw: "SAFETY" }), settings: until() },
  refusal: { script: then({ text: "SECRET", finish: "content-filter", raw: "refusal" }), settings: until() },
  malformed: { script: then({ text: "", finish: "other", raw: "MALFORMED_FUNCTION_CALL" }), settings: until() },
  overflow: { script: refuse(400, "context_length_exceeded") },
  invalidCall: { script: then([["SECRET_tool"]], ""), settings: until() },
  invalidDone: { script: then([["strict"]]), settings: until(hasToolCall("strict")) },
  invalidRecovered: { script: then([["strict"]], [["strict", { page: 1 }]], "SECRET"), settings: until(), found: true },
  rerouted: { script: then([["strict"]]), settings: { ...until(hasToolCall("done")), ...repairTo("done") } },
  respelled: { script: then([["Done"]]), settings: { ...until(hasToolCall("done")), ...repairTo("done") }, found: true },
  preamble: { script: then({ text: "SECRET: let me check.", finish: "tool-calls" }), settings: until() },
  empty: { script: then(""), settings: until(), found: true },
  emptyAfterError: { script: then([["broken"]], ""), settings: until() },
  structured: { script: then('{"total": 3}'), settings: { ...until(), output }, found: true },
  unstructured: { script: then("SECRET"), settings: { ...until(), output } },
  loopToLimit: eight(() => [["chatty"]]),
  loopStopped: { script: () => [["chatty"]], settings: until(), terms: { stopLoops: true } },

  failing: eight((n) => [["broken", { n: n < 4 ? n % 2 : n }]]),
  retriedBatch: eight((n) => [["broken", { n: Math.max(n, 1) }]]),
  freshIds: eight(() => [["chatty", { q: 1, requestId: crypto.randomUUID() }]]),
  closing: eight(() => [["closeNext"]]),
  recheck: { script: () => Array(8).fill(["chatty"]), settings: { stopWhen: isStepCount(2) } },
  failingBatch: eight((n) => [["broken", { n }]]),
  madeUp: eight((n) => [[`SECRET_${n}`], ["SECRET"]]),
  twoTools: eight((n) => [[n % 2 ? "timed" : "chatty"]]),
  large: eight(() => [["bulky"]]),
  counting: eight(() => [["counter"]]),
  creating: eight(() => [["newId"]]),
  listing: eight(() => [["nextRows"]]),
  batch: { script: look, settings: { stopWhen: isStepCount(30) } },
  noisy: {
    script: () => [["timed"]],
    settings: { stopWhen: isStepCount(3) },
    terms: { fingerprint: ({ output }) => output.rows },
  },
});
