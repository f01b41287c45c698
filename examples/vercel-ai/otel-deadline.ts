/** otel-deadline for the Vercel AI SDK: tells the stage how a run is going and why it stopped. Copy it to your app. */

import { hash, randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { blake2b } from "@noble/hashes/blake2.js";
import { type Attributes, context, isSpanContextValid, type Link, ROOT_CONTEXT, trace } from "@opentelemetry/api";
import { type ExportResult, parseKeyPairsIntoRecord as pairs, suppressTracing } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { AlwaysOnSampler, type ReadableSpan, type SpanExporter, TracerProvider } from "@opentelemetry/sdk-trace";
import * as ai from "ai";

const { env } = process;
const hex = (bytes: number) => randomBytes(bytes).toString("hex");
const warn = (message: string) => console.warn(`otel-deadline: ${message}`);
/** The stage refuses a label of more than 128 characters, so cut it to fit. */
const label = (text?: string) => text && [...text].slice(0, 128).join("").toWellFormed();

// Delivery. Receipts have a tracer and a queue of their own, since the app's sampler or batch queue could drop them.

/** Optional: set `setup.exporter` before the first run, in place of the environment's destination. */
export const setup: { exporter?: SpanExporter } = {};
const queue: ReadableSpan[] = [];
let tracer: ReturnType<typeof newTracer> | undefined;

function newTracer() {
  const service = env.OTEL_SERVICE_NAME || pairs(env.OTEL_RESOURCE_ATTRIBUTES)["service.name"] || "unknown_service";
  function onEnd(receipt: ReadableSpan) {
    if (queue.length < 10_000 && queue.push(receipt) === 10_000) warn("The queue is full: new receipts are dropped.");
    if (queue.length === 1) void drain();
  }
  const off = env.OTEL_SDK_DISABLED?.toLowerCase() === "true";
  const spanProcessors = off ? [] : [{ onStart() {}, onEnd, async forceFlush() {}, async shutdown() {} }];
  const resource = resourceFromAttributes({ "service.name": service });
  return new TracerProvider({ sampler: new AlwaysOnSampler(), resource, spanProcessors }).getTracer("otel_deadline");
}

function newExporter(timeoutMillis = 2000): SpanExporter {
  if (!env.OTEL_DEADLINE_ENDPOINT) return new OTLPTraceExporter({ timeoutMillis });
  // The exporter always adds the standard headers, which may hold a key that is meant for another backend.
  const standard = Object.keys(pairs(`${env.OTEL_EXPORTER_OTLP_HEADERS},${env.OTEL_EXPORTER_OTLP_TRACES_HEADERS}`));
  const headers = { ...Object.fromEntries(standard.map((name) => [name, ""])), ...pairs(env.OTEL_DEADLINE_HEADERS) };
  const base = env.OTEL_DEADLINE_ENDPOINT.trim().replace(/(\/v1\/traces)?\/*$/, "");
  const url = new URL(`${base.includes("://") ? "" : "http://"}${base}/v1/traces`).href;
  return new OTLPTraceExporter({ url, headers, timeoutMillis });
}

async function drain(failing = false): Promise<void> {
  while (queue.length) {
    await sleep(failing ? 1000 : queue.length < 512 ? 50 : 0, null, { ref: !failing }); // Retries do not delay an exit.
    const batch = queue.slice(0, 512);
    const { code, error } = await new Promise<ExportResult>((done) =>
      context.with(suppressTracing(ROOT_CONTEXT), () => (setup.exporter ??= newExporter()).export(batch, done)),
    ).catch((error) => ({ code: 1, error }));
    const refused = [400, 413].includes(error?.code);
    if (refused) warn(`${batch.length} receipts were refused, and are dropped.`);
    else if (code && !failing) warn("Receipts cannot be delivered. They wait in memory, and are sent again.");
    failing = Boolean(code) && !refused;
    if (!failing) queue.splice(0, batch.length);
  }
}

/** Wait at most `seconds` for delivery, and tell whether it happened. Call it before a freeze or `process.exit`. */
export async function flush(seconds = 2): Promise<boolean> {
  for (const end = Date.now() + seconds * 1000; queue.length && Date.now() < end; ) await sleep(25);
  return queue.length === 0;
}

// Stop conditions. The AI SDK does not report which one ended a loop, so these wrappers remember it.

const CAUSES = ["tool_error", "error", "approval_required", "retrying", "timeout", "cancelled", "budget_refused",
  "token_limit", "step_limit", "done_tool", "natural_finish"] as const; // Strongest first.
export type Cause = (typeof CAUSES)[number];
type Condition = ai.StopCondition<any, any>;
type Step = ai.StepResult<ai.ToolSet>;
type Ending = { cause?: Cause; condition?: string; limit?: number; steps?: number };
const CUT: Record<string, Cause> =
  { length: "token_limit", error: "error", "content-filter": "error", interrupted: "cancelled" };
const meanings = new WeakMap<Condition, Ending>();
const failures = (step: Step) => step.content.flatMap((part) => (part.type === "tool-error" ? [part.toolCallId] : []));

/** Give a condition of your own a name, and the cause that it stands for. */
export function named(name: string, cause: Cause, holds: Condition, limit?: number): Condition {
  if (!CAUSES.includes(cause)) throw new RangeError(`cause must be one of ${CAUSES.join(", ")}`);
  const copy: Condition = (state) => holds(state);
  meanings.set(copy, { cause, condition: label(name), limit });
  return copy;
}
export const isStepCount = (count: number) => named("isStepCount", "step_limit", ai.isStepCount(count), count);
export const hasToolCall: typeof ai.hasToolCall = (...all) => named("hasToolCall", "done_tool", ai.hasToolCall(...all));
export const isLoopFinished = () => named("isLoopFinished", "natural_finish", ai.isLoopFinished());
export const hasToolError = () => named("hasToolError", "tool_error", ({ steps }) => !!failures(steps.at(-1)!).length);
export const hasUsedTokens = (budget: number) => named("hasUsedTokens", "token_limit", ({ steps }) =>
  steps.reduce((sum, step) => sum + (step.usage.totalTokens ?? 0), 0) >= budget);

/** Why a loop that returned normally ended. `held` are the conditions that were true of its last step. */
async function endingOf(last: Step, stoppedBy: string, all: Condition[], held: Condition[]): Promise<Ending> {
  const find = (cause: Cause, among: Condition[]) => among.map((c) => meanings.get(c)).find((m) => m?.cause === cause);
  if (stoppedBy === "approval") return { cause: "approval_required" };
  const cut = CUT[last.finishReason] && { cause: CUT[last.finishReason], condition: last.finishReason };
  if (stoppedBy === "model") return cut ?? find("natural_finish", all) ?? { cause: "natural_finish" };
  // `hasToolCall` also holds when the done tool threw, and is never asked about a tool that has no `execute`.
  const toolCalls = last.toolCalls.filter((call) => !failures(last).includes(call.toolCallId));
  const steps = [Object.create(last, { toolCalls: { value: toolCalls } })];
  let done: Ending | undefined;
  for (const holds of all) if (find("done_tool", [holds]) && (await holds({ steps }))) done ??= meanings.get(holds);
  const ending = CAUSES.map((cause) => find(cause, held)).find(Boolean) ?? done ?? {};
  return ending.cause === "done_tool" && !done && failures(last).length ? { ...ending, cause: "tool_error" } : ending;
}

function causeOf(error: unknown, otherwise: Cause): Cause {
  const { name, cause } = (error ?? {}) as Error;
  // Node's own functions report any signal as an AbortError, with the signal's reason as its cause.
  if (name === "AbortError") return (cause as Error | undefined)?.name === "TimeoutError" ? "timeout" : "cancelled";
  return name === "TimeoutError" ? "timeout" : otherwise;
}

// Runs, tickets and digests. docs/tickets-and-digests.md specifies the formats. Times in a ticket are nanoseconds.

type Unit = Record<"operation" | "key" | "task", string> &
  { handoff?: string; deadline?: number; margin?: number; stall_after?: number; trace?: string; span?: string };
export type Route = { owner: string; until: Date; resumeRef: unknown };
/** Durations are in seconds. */
export type Options = {
  timeout?: number;
  estimate?: number;
  /** Called for each approval that a loop stops for: ask someone, store `run.ticket`, and say who must decide. */
  route?: (request: ai.ToolApprovalRequestOutput<ai.ToolSet>, run: Run) => Route | void | Promise<Route | void>;
  /** Choose what of a tool's result counts as progress, leaving out durations and the like. */
  fingerprint?: (result: { toolName: string; input: unknown; output: unknown }) => unknown;
};
export type Terms = Options & { expect: string | null; margin?: number; stallAfter?: number; verifyWithin?: number };
type Body<T> = (run: Run) => T | PromiseLike<T>;
type Settings = Record<string, any>; // The options of a call, or the settings of an agent.

const isLabel = (text: unknown) => typeof text === "string" && text !== "" && label(text) === text;
const nanos = (seconds: number) => Math.round(Math.min(seconds, 1e9) * 1e9);
const checksum = (body: string) => crc32(body).toString(16).padStart(8, "0");
/** Call our callback and then the app's, and return the app's result, which the AI SDK may read. */
const before = (ours: (event: any) => unknown, theirs?: (event: any) => unknown) => (event: unknown) =>
  (ours(event), theirs?.(event));

/** JSON text as the digest specifies it, but for the escaping of non-ASCII. Throws if the value cannot be read. */
function canonical(value: any, done: Map<object, string>): string {
  if (typeof value === "function" || typeof value === "symbol") throw new TypeError("unreadable");
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "number") return numberText(value);
  if (typeof value !== "object" || value === null) return String(value ?? null);
  let text = done.get(value); // An object that is referred to twice is read once.
  if (text === undefined) done.set(value, (text = objectText(value, (member) => canonical(member, done))));
  if (text.length > 2 ** 26) throw new RangeError("too long");
  return text;
}

function numberText(value: number): string {
  if (Number.isInteger(value)) return Number.isSafeInteger(value) ? String(value) : String(BigInt(value));
  return Math.abs(value) < 1e-4 ? value.toExponential().replace(/e-(\d)$/, "e-0$1") : String(value);
}

function objectText(value: any, write: (member: unknown) => string): string {
  // Strings are joined with `+`, which does not copy them, so shared parts take no extra time.
  const join = (texts: string[]) => texts.reduce((all, text, index) => (index ? all + "," + text : text), "");
  if (Array.isArray(value)) return `[${join(Array.from(value, write))}]`;
  if (value instanceof ArrayBuffer || value instanceof Uint8Array) {
    return write(["bytes", hash("sha256", Buffer.from(value as any))]);
  }
  if (typeof value.toJSON === "function") return write(value.toJSON());
  if (value instanceof Map || value instanceof Set) return `["set",[${join([...value].map(write).sort())}]]`;
  if (value instanceof Error) return write([value.name, value.message, { ...value }]);
  const keys = Object.keys(value).filter((key) => value[key] !== undefined);
  // A response, stream or promise keeps its content out of sight, as does a class that has only private fields.
  const isOpaque = Symbol.toStringTag in value || Symbol.asyncIterator in value;
  const isEmptyInstance = !keys.length && value.constructor && value.constructor !== Object;
  if (isOpaque || isEmptyInstance) throw new TypeError("unreadable");
  // JavaScript sorts by UTF-16 unit, which differs from the order of code points only if there are surrogates.
  keys.sort(keys.some((key) => /[\ud800-\udfff]/.test(key)) ? (a, b) => Buffer.compare(utf8(a), utf8(b)) : undefined);
  return `{${join(keys.map((key) => `${JSON.stringify(key)}:${write(value[key])}`))}}`;
}

/** UTF-8 in which a lone surrogate is encoded like any other code point. Node would replace it. */
function utf8(text: string): Buffer {
  if (text.isWellFormed()) return Buffer.from(text);
  const threeBytes = (unit: number) => Buffer.from([0xed, 0x80 | ((unit >> 6) & 63), 0x80 | (unit & 63)]);
  return Buffer.concat([...text].map((c) => (c.isWellFormed() ? Buffer.from(c) : threeBytes(c.charCodeAt(0)))));
}

/**
 * The keyed digest of a value. For a JSON value it equals the Python SDK's. `key` is in hex, and `purpose` is a word
 * such as "progress". A value that cannot be read gets a random digest, so that it is never taken for a repeat.
 */
export function digest(key: string, purpose: string, value: any): string {
  try {
    const escape = (c: string) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`;
    const isText = typeof value === "string";
    const data = isText ? utf8(value) : canonical(value, new Map()).replace(/[\x7f-\uffff]/g, escape);
    const content = Buffer.from((isText ? "s" : "j") + hash("sha256", data, "binary"), "binary");
    const options = { key: Buffer.from(key, "hex"), personalization: Buffer.from(purpose.padEnd(16, "\0")), dkLen: 16 };
    return Buffer.from(blake2b(content, options)).toString("hex");
  } catch {
    return hex(16);
  }
}

/** The fingerprint of a tool call. No other language has to match it, so it can use a quicker hash than `digest`. */
function toolFingerprint(key: string, choose: () => unknown, json = ""): string {
  try {
    const value = choose();
    // `JSON.stringify` is far quicker for a large value, but it throws on a bigint and writes a `Map` as `{}`.
    try { json = JSON.stringify(value); } catch {}
    const text = json.length < 2000 || json.includes("{}") ? canonical(value, new Map()) : json;
    return hash("sha256", key + text).slice(0, 32);
  } catch {
    return hex(16); // The app's `fingerprint` threw, or the value cannot be read.
  }
}

/** What a ticket says. For a missing or damaged one, it warns and returns nothing. */
export function readTicket(carrier: object | null | undefined): Unit | undefined {
  try {
    const entries = carrier instanceof Headers || carrier instanceof Map ? [...carrier] : Object.entries(carrier!);
    const text = String(entries.find(([name]) => name.toLowerCase() === "oteldeadline")![1]).trim();
    const [, body, sum] = /^1\.([\w-]{1,8183})\.([0-9a-f]{8})$/.exec(text)!;
    const unit: Unit = JSON.parse(Buffer.from(body!, "base64url").toString(), (_, field) => field ?? undefined);
    const isHex = (id: unknown, size: number) => typeof id === "string" && id.length === size && !/[^0-9a-f]/.test(id);
    const optional = [[unit.handoff, 16], [unit.trace, 32], [unit.span, 16]] as const;
    const ids = isHex(unit.operation, 32) && isHex(unit.key, 64) &&
      optional.every(([id, n]) => id == null || isHex(id, n));
    const times = [unit.deadline, unit.margin, unit.stall_after].every(
      (time = 0) => Number.isInteger(time) && time >= 0 && time <= 2 ** 62);
    // The latest deadline, 2^62 - 1, is rounded up when it is parsed, and could not be written into a ticket again.
    if (unit.deadline === 2 ** 62) unit.deadline -= 1024;
    if (sum === checksum(body!) && ids && times && isLabel(unit.task)) return unit;
  } catch {}
  warn("A ticket is missing, damaged or of an unknown format, so the work goes ahead as `unreadable-ticket`.");
}

/** Start an operation. It stops once `body` has returned and every loop that it began has ended. */
export async function run<T>(task: string, terms: Terms, body: Body<T>): Promise<T> {
  if (!isLabel(task)) throw new RangeError("task must have 1 to 128 characters");
  if (terms.expect !== null && !isLabel(terms.expect)) throw new RangeError("expect must be a short label, or null");
  const { timeout = 0, margin = Math.min(timeout / 10, 15), stallAfter, verifyWithin, expect } = terms;
  const facts = { margin, stall_after: stallAfter, verify_within: verifyWithin, "outcome.expected": expect ?? "none" };
  return Run.execute({ operation: hex(16), key: hex(32), task, margin: nanos(margin) }, facts, terms, body);
}

/** Take on the handoff that a ticket stands for, or go on with a paused run. Nothing extends its deadline. */
export async function accept<T>(carrier: object | null | undefined, options: Options, body: Body<T>): Promise<T> {
  const unit = readTicket(carrier);
  return unit ? Run.execute(unit, {}, options, body) : run("unreadable-ticket", { ...options, expect: null }, body);
}

export class Run {
  readonly #budget = new AbortController();
  /** Aborts when the margin before the deadline begins. */
  readonly signal = this.#budget.signal;
  readonly operationId: string;
  #unit: Unit;
  #options: Options;
  #execution = hex(8);
  #sequence = 0;
  #recent = new Set<string>();
  #approvals = new Map<string, string>(); // The wait's ID for each one that is not answered yet.
  #open = 1; // Counts the body and the loops that are still going. The run stops when it reaches 0.
  #ending: Ending = { cause: "natural_finish" };
  #alarm?: NodeJS.Timeout;

  private constructor(unit: Unit, facts: Attributes, options: Options) {
    const asked = options.timeout == null ? Infinity : Date.now() * 1e6 + nanos(options.timeout);
    const due = Math.min(unit.deadline ?? Infinity, asked);
    const deadline = due === Infinity ? undefined : due;
    const origin = { traceId: unit.trace ?? "", spanId: unit.span ?? "", traceFlags: 1 };
    [this.operationId, this.#options] = [unit.operation, options];
    this.#unit = { ...unit, deadline, trace: undefined, span: undefined };
    const stated = { ...facts, task: unit.task, deadline: deadline && new Date(deadline / 1e6).toISOString() };
    const links = isSpanContextValid(origin) ? [{ context: origin }] : [];
    const first = this.#write(unit.handoff ? "accepted" : "started", { ...stated, estimate: options.estimate }, links);
    Object.assign(this.#unit, { trace: first.traceId, span: first.spanId });
    const left = (due - (unit.margin ?? 0)) / 1e6 - Date.now();
    const expire = () => this.#budget.abort(new DOMException("The run is out of time.", "TimeoutError"));
    if (left <= 0) expire();
    else if (left < 2 ** 31) this.#alarm = setTimeout(expire, left); // Node would fire a longer timer at once.
  }

  /** @internal */
  static async execute<T>(unit: Unit, facts: Attributes, options: Partial<Terms>, body: Body<T>): Promise<T> {
    for (const name of ["timeout", "estimate", "margin", "stallAfter", "verifyWithin"] as const) {
      const value = options[name] ?? 0;
      if (!Number.isFinite(value) || value < 0) throw new RangeError(`${name} must be a number of seconds, 0 or more`);
    }
    const run = new Run(unit, facts, options);
    try {
      return await body(run);
    } catch (error) {
      const { cause: last, steps } = run.#ending;
      const cause = causeOf(error, ["timeout", "cancelled", "tool_error"].includes(last!) ? last! : "error");
      if (cause !== last) run.#ending = { cause, steps };
      run.#open = Math.min(run.#open, 1); // The run stops now, whatever loops go on.
      throw error;
    } finally {
      run.#alarm?.unref(); // A stream that nobody reads must not keep the process alive.
      run.#leave();
    }
  }

  /** What `accept` needs to go on after an approval. Whoever holds it can write for this run. */
  get ticket(): { oteldeadline: string } {
    const body = Buffer.from(JSON.stringify(this.#unit)).toString("base64url");
    return { oteldeadline: `1.${body}.${checksum(body)}` };
  }

  readonly generateText = (async (o: Settings) => this.#loop(o, 1, false, ai.generateText)) as typeof ai.generateText;
  readonly streamText = ((o: Settings) => this.#loop(o, 1, true, ai.streamText)) as typeof ai.streamText;

  /** The agent's `generate` and `stream`, as part of this run. The agent itself is unchanged, and can be shared. */
  agent<A extends { settings: Settings; generate: unknown; stream: unknown }>(agent: A) {
    const method = (name: "generate" | "stream") => async (call: any) =>
      this.#loop({ ...agent.settings, abortSignal: call.abortSignal }, 20, name === "stream",
        ({ abortSignal, ...settings }) => new ai.ToolLoopAgent(settings)[name]({ ...call, abortSignal }));
    return { generate: method("generate"), stream: method("stream") } as Pick<A, "generate" | "stream">;
  }

  /** Report the state that the work has reached. Only a keyed digest leaves the process. */
  progress(state: unknown): void {
    this.#report(digest(this.#unit.key, "progress", state));
  }

  #report(fingerprint: string): void {
    const changed = !this.#recent.delete(fingerprint);
    if (this.#recent.add(fingerprint).size > 1024) this.#recent.delete(this.#recent.values().next().value!);
    this.#write("progress", { "progress.changed": changed, "progress.fingerprint": fingerprint });
  }

  /** Ask whether the outcome exists. A check that throws records nothing, since it says neither yes nor no. */
  async verify(check: () => boolean | PromiseLike<boolean>, source: "destination" | "validator" | "human") {
    const verified = Boolean(await check());
    this.#write("outcome_checked", { "outcome.verified": verified, "outcome.source": source });
    return verified;
  }

  /** Call the AI SDK with callbacks that report progress and the ending. `limit` is its default number of steps. */
  #loop(given: Settings, limit: number, streams: boolean, call: (settings: any) => any): any {
    const abortSignal = given.abortSignal ? AbortSignal.any([given.abortSignal, this.signal]) : this.signal;
    const conditions: Condition[] = [given.stopWhen ?? isStepCount(limit)].flat(), held: Condition[] = [];
    const { promise: aborted, reject } = Promise.withResolvers<never>();
    let steps = 0, inStep = false, ended = false;
    const end = (ending: Ending) => {
      if (ended) return;
      ended = true;
      abortSignal.removeEventListener("abort", abort);
      const paused = this.#approvals.size > 0 && ending.cause !== "tool_error" && ending.cause !== "error";
      this.#ending = paused ? { cause: "approval_required", steps } : { ...ending, steps };
      this.#leave();
    };
    const fail = (error: unknown, otherwise: Cause = "error") => end({ cause: causeOf(error, otherwise) });
    const rethrow = (error: unknown) => { fail(error); throw error; };
    const abort = () => { fail(abortSignal.reason, "cancelled"); reject(abortSignal.reason); };
    const report = given.onError ?? (({ error }: Settings) => console.error(error));
    const settings = {
      ...given,
      abortSignal,
      stopWhen: conditions.map((holds): Condition => async (state) => (await holds(state)) && held.push(holds) > 0),
      onStart: before(({ messages }) => this.#answered(messages), given.onStart ?? given.experimental_onStart),
      onStepStart: before(() => (inStep = true), given.onStepStart ?? given.experimental_onStepStart),
      onStepEnd: before((step: Step) => {
        [steps, inStep] = [steps + 1, false];
        for (const { type, toolName, input, output } of step.content as Settings[]) {
          const result = { toolName, input, output };
          const chosen = () => [toolName, this.#options.fingerprint?.(result) ?? result];
          if (type === "tool-result") this.#report(toolFingerprint(this.#unit.key, chosen));
          // An error's text is left out, since the request IDs in it would make each error look new.
          else if (type === "tool-error") this.#report(toolFingerprint(this.#unit.key, () => result));
        }
      }, given.onStepEnd ?? given.onStepFinish),
      onEnd: async (event: Settings) => {
        const ending = await endingOf(event.finalStep, event.stoppedBy, conditions, held).catch((): Ending => ({}));
        if (ending.cause === "approval_required") await this.#route(event.finalStep);
        end(ending);
        return (given.onEnd ?? given.onFinish)?.(event);
      },
      ...(streams && {
        onAbort: before(({ reason }) => fail(reason, "cancelled"), given.onAbort),
        onStepError: before(({ error }) => fail(error), given.onStepError),
        onError: before(({ error }) => inStep || fail(error), report), // Within a step, a retry may follow.
      }),
    };
    aborted.catch(() => {});
    this.#open++;
    if (abortSignal.aborted) abort();
    else abortSignal.addEventListener("abort", abort);
    try {
      // Race the call against the signal, since the AI SDK would wait for a tool that ignores it.
      const result = streams ? call(settings) : abortSignal.aborted ? aborted : Promise.race([call(settings), aborted]);
      return result instanceof Promise ? result.catch(rethrow) : result;
    } catch (error) {
      rethrow(error);
    }
  }

  async #route(last: Step): Promise<void> {
    for (const request of last.content) {
      if (request.type !== "tool-approval-request" || request.isAutomatic) continue;
      const facts = await (async () => {
        const { owner, until, resumeRef } = (await this.#options.route?.(request, this)) ?? {};
        const ref = resumeRef == null ? undefined : digest(this.#unit.key, "resume", resumeRef);
        return { "wait.owner": label(owner), "wait.until": until?.toISOString(), "wait.resume_ref": ref };
      })().catch(() => void warn("`route` threw, so the approval is unrouted."));
      const [id, name] = [hex(8), label(request.toolCall.toolName)];
      this.#approvals.set(request.approvalId, id);
      this.#write("waiting", { "wait.id": id, "wait.kind": "approval", "wait.name": name, ...facts });
    }
  }

  /** End the wait for each approval that `messages` answers. */
  #answered(messages: ai.ModelMessage[] = []): void {
    for (const { approvalId } of messages.flatMap((one): Settings[] => (one.role === "tool" ? one.content : []))) {
      const id = this.#approvals.get(approvalId);
      if (this.#approvals.delete(approvalId)) this.#write("resumed", { "wait.id": id });
    }
  }

  #leave(): void {
    if (--this.#open !== 0) return;
    this.#open = -Infinity; // So that a loop that ends later writes no second stop.
    clearTimeout(this.#alarm);
    const { cause, condition, limit, steps } = this.#ending;
    const counts = { "steps.count": steps, "steps.done_at": cause === "done_tool" ? steps : undefined };
    this.#write("stopped", { "stop.cause": cause, "stop.condition": condition, "steps.limit": limit, ...counts });
  }

  #write(event: string, facts: Attributes, links: Link[] = []) {
    const { operation, handoff, trace: first = "", span: opening = "" } = this.#unit;
    const attributes: Attributes = { "agent_run.operation.id": operation, "agent_run.handoff.id": handoff,
      "agent_run.execution.id": this.#execution, "agent_run.sequence": this.#sequence++ };
    for (const name in facts) if (facts[name] != null) attributes[`agent_run.${name}`] = facts[name];
    const { traceId, spanId } = trace.getSpanContext(context.active()) ?? { traceId: first, spanId: opening };
    const parent = trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: 1 });
    const startTime = new Date();
    const span = (tracer ??= newTracer()).startSpan(`agent_run.${event}`, { attributes, links, startTime }, parent);
    span.end(startTime);
    return span.spanContext();
  }
}
