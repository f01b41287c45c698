/**
 * otel-deadline for the Vercel AI SDK: tells the stage how a run is going and why it stopped.
 * Copy it to your app, with otel-deadline-core.ts beside it.
 */

import { hash } from "node:crypto";
import { type Attributes, isSpanContextValid, type Link } from "@opentelemetry/api";
import * as ai from "ai";
import { asksTo, digest, hex, isLabel, label, masked, readTicket, runClosed, runOpened, send, textOf, type Unit, warn,
  withoutFreshIds, writeTicket } from "./otel-deadline-core.ts";

export { digest, flush, readTicket, setup } from "./otel-deadline-core.ts";

// Stop conditions. The AI SDK does not report which one ended a loop, so these wrappers remember it.

const CAUSES = ["tool_error", "error", "approval_required", "retrying", "timeout", "cancelled", "budget_refused",
  "token_limit", "step_limit", "done_tool", "natural_finish"] as const; // Strongest first.
export type Cause = (typeof CAUSES)[number];
type Condition = ai.StopCondition<any, any>;
type Step = ai.StepResult<ai.ToolSet>;
type Ending = { cause?: Cause; condition?: string; limit?: number; steps?: number; error?: string };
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

// Endings. A condition comes from these tables and never from the reply, so it may leave the process.

/** A cause, its condition, and the finish reasons that stand for them: the providers' own, and the AI SDK's. */
const CUT_SHORT: [Cause, string | undefined, ...string[]][] = [
  ["token_limit", "max_output_tokens", "length", "max_tokens", "max_output_tokens", "continuation"],
  ["token_limit", "context_overflow", "model_context_window_exceeded", "model_length"],
  ["step_limit", "max_messages", "max_messages"],
  ["timeout", "provider_timeout", "server_timeout", "reasoning_deadline_exceeded"],
  ["cancelled", undefined, "cancelled", "interrupted"],
  ["error", "content_filter", "content_filter", "content_filtered", "safety", "blocklist", "prohibited_content", "spii",
    "jailbreak", "escalation", "pup_limited_disabled", "image_safety", "image_prohibited_content", "error_toxic",
    "sensitive"],
  ["error", "refusal", "refusal"],
  ["error", "recitation", "recitation", "image_recitation"],
  ["error", "guardrail", "guardrail_intervened", "model_armor"],
  ["error", "unsupported_language", "language"],
  ["error", "malformed_tool_call", "malformed_function_call", "malformed_tool_use"],
  ["error", "unexpected_tool_call", "unexpected_tool_call", "too_many_tool_calls"],
  ["error", "malformed_output", "malformed_model_output", "malformed_response", "schema_enforcement_failed",
    "no_image"],
  ["error", "model_error", "error", "failed", "network_error", "missing_thought_signature"],
];
const OVERFLOW: Ending = { cause: "token_limit", condition: "context_overflow" };
const OVERFLOW_CODES = /^((model_)?context_(length|window)_exceeded|exceed_context_size_error|request_too_large)$/;
const FILTER_CODES = /^content_(filter|policy_violation)$/;
const INVALID_CALL: Ending = { cause: "error", condition: "invalid_tool_call" };
const NO_OUTPUT: Ending = { cause: "error", condition: "missing_structured_output" };

function cutShort(reason = ""): Ending | undefined {
  const row = CUT_SHORT.find((row) => row.includes(reason.toLowerCase().replaceAll("-", "_"), 2));
  return row && { cause: row[0], condition: row[1] };
}

/** What is wrong with a last reply that looks like an answer, if anything is. */
function unfinished(last: Step, earlier: Step | undefined, invalid: Set<string>): Ending | undefined {
  const answered = new Set([...failures(last), ...last.toolResults.map((result) => result.toolCallId)]);
  const unanswered = last.toolCalls.some((call) => !call.providerExecuted && !answered.has(call.toolCallId));
  if (last.toolCalls.some((call) => invalid.has(call.toolCallId))) return INVALID_CALL;
  // The model meant to call a tool, so its text only announces the work.
  const noCallCame = last.finishReason === "tool-calls" && !last.toolCalls.length;
  if (unanswered || noCallCame) return { cause: "error", condition: "preamble" };
  // A model may have nothing to add to a tool that worked, but not to calls that all went wrong.
  if (last.text.trim() || last.files.length || last.toolCalls.length || !earlier?.toolCalls.length) return;
  if (earlier.toolCalls.every((call) => invalid.has(call.toolCallId))) return INVALID_CALL;
  if (failures(earlier).length === earlier.toolCalls.length) return { cause: "tool_error", condition: "empty_reply" };
}

/**
 * Why a loop that returned normally ended. `held` are the conditions that were true of its last step, and `invalid`
 * the IDs of the calls that the tool they asked for did not take.
 */
async function endingOf(event: Settings, all: Condition[], held: Condition[], invalid: Set<string>): Promise<Ending> {
  const last: Step = event.finalStep, { stoppedBy } = event;
  const find = (cause: Cause, among: Condition[]) => among.map((c) => meanings.get(c)).find((m) => m?.cause === cause);
  if (stoppedBy === "approval") return { cause: "approval_required" };
  if (stoppedBy === "model") {
    const fault = cutShort(last.rawFinishReason) ?? cutShort(last.finishReason) ??
      unfinished(last, event.steps.at(-2), invalid);
    return fault ?? find("natural_finish", all) ?? { cause: "natural_finish" };
  }
  // `hasToolCall` also holds when the done tool threw, and is never asked about a tool that has no `execute`.
  const toolCalls = last.toolCalls.filter(({ toolCallId: id }) => !failures(last).includes(id) && !invalid.has(id));
  const steps = [Object.create(last, { toolCalls: { value: toolCalls } })];
  let done: Ending | undefined;
  for (const holds of all) if (find("done_tool", [holds]) && (await holds({ steps }))) done ??= meanings.get(holds);
  const ending = CAUSES.map((cause) => find(cause, held)).find(Boolean) ?? done ?? {};
  if (done || (ending.cause && ending.cause !== "done_tool")) return ending;
  const hasInvalid = last.toolCalls.some((call) => invalid.has(call.toolCallId));
  if (hasInvalid && (ending.cause || !held.length)) return INVALID_CALL;
  return ending.cause && failures(last).length ? { ...ending, cause: "tool_error" } : ending;
}

/** What an error says about the ending, by its class and its provider's code. Its message is never read. */
function endingOfError(thrown: any, otherwise: Cause): Ending {
  const error = thrown instanceof Error ? label(thrown.constructor.name) : undefined;
  if (thrown instanceof LoopStopped) return { cause: "cancelled", condition: "loop" };
  // Node's own functions report any signal as an AbortError, with the signal's reason as its cause.
  const timedOut = (thrown?.name === "AbortError" ? thrown.cause : thrown)?.name === "TimeoutError";
  if (timedOut || thrown?.name === "AbortError") return { cause: timedOut ? "timeout" : "cancelled", error };
  if (ai.NoObjectGeneratedError.isInstance(thrown)) return { ...(cutShort(thrown.finishReason) ?? NO_OUTPUT), error };
  const inner = (link: any) => link.lastError ?? link.data ?? link.cause ?? link.error;
  for (let link = thrown, depth = 0; link && depth < 8; link = inner(link), depth++) {
    const tooLarge = ai.APICallError.isInstance(link) && link.statusCode === 413;
    const codes = [link.code, link.type].filter((code) => typeof code === "string");
    if (tooLarge || codes.some((code) => OVERFLOW_CODES.test(code))) return { ...OVERFLOW, error };
    if (codes.some((code) => FILTER_CODES.test(code))) return { cause: "error", condition: "content_filter", error };
  }
  return { cause: otherwise, error };
}

// Runs.

/** So many calls in a row that bring nothing new are a loop. */
const LOOP_REPEATS = 6;
/** A call that lasts this long is reported. */
const LONG_MS = 10_000;
/** Calls that one reply of the model asked for are one round, which counts as one call until there have been this many. */
const FEWEST_ROUNDS = 5;
/** A real pause: this long outside any call, in a tool that says it waits, or in any tool. A repeat after one is polling. */
const [PAUSE_BETWEEN_CALLS_MS, PAUSE_IN_WAIT_MS, PAUSE_IN_TOOL_MS] = [4500, 900, 15_000];
const saysItWaits = (tool: string) =>
  /(^|[^A-Za-z])(sleep|wait|poll|status)(?![a-z])|(Sleep|Wait|Poll|Status)(?![a-z])/.test(tool);
const newStreak = (round: number) => ({ calls: 0, rounds: 0, round, returns: 0, tool: undefined as string | undefined });

/** What the AI SDK's call is aborted with, when `stopLoops` ends a run. */
export class LoopStopped extends Error {
  override name = "AbortError";
}

export type Route = { owner: string; until: Date; resumeRef: unknown };
/** Durations are in seconds. */
export type Options = {
  timeout?: number;
  estimate?: number;
  /** Called for each approval that a loop stops for: ask someone, store `run.ticket`, and say who must decide. */
  route?: (request: ai.ToolApprovalRequestOutput<ai.ToolSet>, run: Run) => Route | void | Promise<Route | void>;
  /** End the run once it loops. Off by default. */
  stopLoops?: boolean;
  /** Choose what of a tool's result counts as progress, in place of the default masking. */
  fingerprint?: (result: { toolName: string; input: unknown; output: unknown }) => unknown;
};
export type Terms = Options & { expect: string | null; margin?: number; stallAfter?: number; verifyWithin?: number };
type OpenCall = { streamed: boolean; end(state: "finished" | "failed"): void };
type Body<T> = (run: Run) => T | PromiseLike<T>;
type Settings = Record<string, any>; // The options of a call, or the settings of an agent.

const nanos = (seconds: number) => Math.round(Math.min(seconds, 1e9) * 1e9);
/** Call our callback and then the app's, and return the app's result, which the AI SDK may read. */
const before = (ours: (event: any) => unknown, theirs?: (event: any) => unknown) => (event: unknown) =>
  (ours(event), theirs?.(event));

/** Whether a repair only corrected a tool's name. One that sends the call to another tool covers up an invalid call. */
function isRespelling(asked: string, repaired: string): boolean {
  const [a, b] = [asked, repaired].map((name) => name.toLowerCase().replace(/[^a-z\d]/g, "")) as [string, string];
  return a.includes(b) || b.includes(a) || a.slice(0, 3) === b.slice(0, 3);
}

/** Start an operation. It stops once `body` has returned and every loop that it began has ended. */
export async function run<T>(task: string, terms: Terms, body: Body<T>): Promise<T> {
  if (!isLabel(task)) throw new RangeError("task must have 1 to 128 characters");
  if (terms.expect !== null && !isLabel(terms.expect)) throw new RangeError("expect must be a short label, or null");
  const { timeout = 0, margin = Math.min(timeout / 10, 15), stallAfter, verifyWithin, expect } = terms;
  const facts = { margin, stall_after: stallAfter, verify_within: verifyWithin, "outcome.expected": expect ?? "none" };
  const unit = { operation: hex(16), key: hex(32), task, margin: nanos(margin) };
  return Run.execute({ ...unit, stall_after: stallAfter && nanos(stallAfter) }, facts, terms, body);
}

/** Take on the handoff that a ticket stands for, or go on with a paused run. Nothing extends its deadline. */
export async function accept<T>(carrier: object | null | undefined, options: Options, body: Body<T>): Promise<T> {
  const unit = readTicket(carrier);
  return unit ? Run.execute(unit, {}, options, body) : run("unreadable-ticket", { ...options, expect: null }, body);
}

export class Run {
  readonly #budget = new AbortController();
  /** Aborts when the margin before the deadline begins, or when `stopLoops` ends the run. */
  readonly signal = this.#budget.signal;
  readonly operationId: string;
  #unit: Unit;
  #options: Options;
  #execution = hex(8);
  #sequence = 0;
  #recent = new Map<string, number>(); // Each fingerprint, with the number of pauses before it was last seen.
  #largeResults = new Map<string, string>(); // By call: its first result, or "" once that has been masked.
  #streak = newStreak(0); // The repeats since the last new thing. `returns` counts those of older failed calls.
  #lastFailed?: string;
  #calls = new Set<OpenCall>();
  #idleSince = performance.now();
  #pauses = 0;
  #modelCalls = 0;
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
    const opening = { ...stated, estimate: options.estimate, "worker.id": runOpened() };
    const first = this.#write(unit.handoff ? "accepted" : "started", opening, links);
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
      const last = run.#ending;
      const explains = ["timeout", "cancelled", "tool_error"].includes(last.cause!);
      const shown = endingOfError(error, explains ? last.cause! : "error");
      run.#ending = shown.cause === last.cause ? { ...last, error: shown.error } : { ...shown, steps: last.steps };
      run.#open = Math.min(run.#open, 1); // The run stops now, whatever loops go on.
      throw error;
    } finally {
      run.#alarm?.unref(); // A stream that nobody reads must not keep the process alive.
      run.#leave();
    }
  }

  /** What `accept` needs to go on after an approval. Whoever holds it can write for this run. */
  get ticket(): { oteldeadline: string } {
    return writeTicket(this.#unit);
  }

  get #repeats(): number {
    return this.#streak.rounds >= FEWEST_ROUNDS ? this.#streak.calls : this.#streak.rounds;
  }

  /** Whether its last six tool calls or more brought nothing new. */
  get looping(): boolean {
    return this.#repeats >= LOOP_REPEATS;
  }

  readonly generateText = (async (o: Settings) => this.#loop(o, 1, false, ai.generateText)) as typeof ai.generateText;
  readonly streamText = ((o: Settings) => this.#loop(o, 1, true, ai.streamText)) as typeof ai.streamText;

  /** The agent's `generate` and `stream`, as part of this run. The agent itself is unchanged, and can be shared. */
  agent<A extends { settings: Settings; generate: unknown; stream: unknown }>(agent: A) {
    const method = (name: "generate" | "stream") => async (call: any) =>
      this.#loop({ ...agent.settings, abortSignal: call.abortSignal, timeout: call.timeout ?? agent.settings.timeout },
        20, name === "stream",
        ({ abortSignal, ...settings }) => new ai.ToolLoopAgent(settings)[name]({ ...call, abortSignal }));
    return { generate: method("generate"), stream: method("stream") } as Pick<A, "generate" | "stream">;
  }

  /** Report the state that the work has reached. Only a keyed digest leaves the process. */
  progress(state: unknown): void {
    const fingerprint = digest(this.#unit.key, "progress", state), changed = this.#isNew(fingerprint);
    if (changed) this.#streak = newStreak(this.#modelCalls);
    this.#write("progress", { "progress.changed": changed, "progress.fingerprint": fingerprint });
  }

  #isNew(fingerprint: string): boolean {
    const isNew = !this.#recent.delete(fingerprint);
    this.#recent.set(fingerprint, this.#pauses);
    if (this.#recent.size > 1024) this.#recent.delete(this.#recent.keys().next().value!);
    return isNew;
  }

  /** Report a tool's result or error. `tool` is its name, unless the model made that up. */
  #reportTool({ type, toolName, input, output, error }: Settings, tool: string | undefined, invalid: boolean): void {
    let fingerprint = hex(16); // Stays random if the app's `fingerprint` throws or a value cannot be read: no repeat.
    try {
      const chosen = type === "tool-result" ? this.#options.fingerprint?.({ toolName, input, output }) : undefined;
      if (invalid) fingerprint = this.#hash(`${tool} invalid`);
      else if (type === "tool-error") {
        const failure = this.#hash(`${tool}! ${masked(textOf(error?.message ?? error))}`);
        const call = this.#hash(`${failure} ${textOf(withoutFreshIds(toolName, input))}`);
        // Other arguments hide no loop once the run keeps going back to older failures. A batch retries at once.
        if (this.#recent.has(call) && call !== this.#lastFailed) this.#streak.returns++;
        this.#lastFailed = call;
        fingerprint = this.#streak.returns >= 2 && this.#recent.has(failure) ? failure : call;
        this.#isNew(fingerprint === call ? failure : call); // Remember the other one too.
      } else if (chosen != null) fingerprint = this.#hash(`${tool} ${textOf(chosen)}`);
      else fingerprint = this.#hashResult(`${tool} ${textOf(withoutFreshIds(toolName, input))}`, textOf(output));
    } catch {}
    const afterPause = this.#recent.get(fingerprint) !== this.#pauses, changed = this.#isNew(fingerprint);
    if (changed) this.#streak = newStreak(this.#modelCalls);
    const streak = this.#streak;
    if (!afterPause && !changed) {
      if (streak.round !== this.#modelCalls) [streak.rounds, streak.round] = [streak.rounds + 1, this.#modelCalls];
      if (streak.rounds) streak.tool = streak.calls++ && tool !== streak.tool ? undefined : tool;
    }
    const count = { "progress.repeats": this.#repeats, "progress.tool": label(streak.tool) };
    this.#write("progress", { "progress.changed": changed, "progress.fingerprint": fingerprint, ...count });
  }

  #hash(text: string): string {
    return hash("sha256", this.#unit.key + text).slice(0, 32);
  }

  /** Masking a large result is slow, and most calls are never made again. So it is put off until one is. */
  #hashResult(call: string, result: string): string {
    const first = this.#largeResults.get(call);
    if (first === undefined && result.length > 2000) {
      this.#largeResults.set(call, result);
      if (this.#largeResults.size > 64) this.#largeResults.delete(this.#largeResults.keys().next().value!);
      return this.#hash(`${call} ${result}`);
    }
    if (first) {
      this.#isNew(this.#hash(`${call} ${masked(first)}`));
      this.#largeResults.set(call, "");
    }
    return this.#hash(`${call} ${masked(result)}`);
  }

  /** Watch a tool or model call. One that ends quickly costs no receipt. */
  #beginCall(kind: "tool" | "model", name: string, timeoutMs?: number, input?: unknown): OpenCall {
    const [since, began] = [Date.now(), performance.now()];
    if (!this.#calls.size && began - this.#idleSince >= PAUSE_BETWEEN_CALLS_MS) this.#pauses++;
    const modelCalls = kind === "model" ? ++this.#modelCalls : this.#modelCalls;
    let id: string | undefined;
    // Each report is an execution of its own, so that a stage which does not know the event sees no gap.
    const report = (state: string) => this.#send("call", { "execution.id": hex(8), sequence: 0,
      "call.id": (id ??= hex(8)), "call.state": state, "call.kind": kind, "call.name": label(name) || undefined,
      "call.since": new Date(since).toISOString(), "call.timeout": timeoutMs && timeoutMs / 1000 });
    const timer = setInterval(() => {
      if (call.streamed || !id) report(call.streamed ? "streaming" : "open");
      call.streamed = false;
    }, Math.max(100, Math.min(LONG_MS, (this.#unit.stall_after ?? Infinity) / 4e6))).unref();
    const call: OpenCall = { streamed: false, end: (state) => {
      if (!this.#calls.delete(call)) return;
      clearInterval(timer);
      this.#idleSince = performance.now();
      const took = this.#idleSince - began;
      if (kind === "tool" && took >= PAUSE_IN_WAIT_MS && modelCalls === this.#modelCalls) {
        const waited = took > PAUSE_IN_TOOL_MS || saysItWaits(name) || asksTo("wait", input);
        if (asksTo("sleep", input) || (waited && state !== "failed")) this.#pauses++;
      }
      if (id) report(state);
    } };
    this.#calls.add(call);
    return call;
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
    const tools = new Map<string, OpenCall>(), invalid = new Set<string>(), rerouted = new Set<string>();
    const { timeout } = given, repair = given.repairToolCall ?? given.experimental_repairToolCall;
    let steps = 0, inStep = false, ended = false, model: OpenCall | undefined, returned: Ending | undefined;
    const end = (ending: Ending) => {
      if (ended) return;
      ended = true;
      for (const call of [model, ...tools.values()]) call?.end("failed");
      abortSignal.removeEventListener("abort", abort);
      const paused = this.#approvals.size > 0 && ending.cause !== "tool_error" && ending.cause !== "error";
      this.#ending = paused ? { cause: "approval_required", steps } : { ...ending, steps };
      this.#leave();
    };
    const fail = (error: unknown, otherwise: Cause = "error") => end(endingOfError(error, otherwise));
    const rethrow = (error: unknown) => {
      // A reply that was cut short explains the error in parsing it.
      if (returned?.condition && returned.cause !== "natural_finish" && returned.cause !== "done_tool") end(returned);
      fail(error);
      throw error;
    };
    /** End a loop that returned. A structured answer that it owes is read from `result`, where reading may throw. */
    const finish = (result: Settings) => {
      let missing = returned?.cause === "natural_finish" && given.output != null;
      try { missing &&= result.output === undefined; } catch {}
      end(missing ? NO_OUTPUT : (returned ?? {}));
      return result;
    };
    const abort = () => { fail(abortSignal.reason, "cancelled"); reject(abortSignal.reason); };
    const report = given.onError ?? (({ error }: Settings) => console.error(error));
    const settings = {
      ...given,
      abortSignal,
      stopWhen: conditions.map((holds): Condition => async (state) => (await holds(state)) && held.push(holds) > 0),
      onStart: before(({ messages }) => this.#answered(messages), given.onStart ?? given.experimental_onStart),
      onStepStart: before(() => (inStep = true), given.onStepStart ?? given.experimental_onStepStart),
      onLanguageModelCallStart: before(({ modelId }) => {
        model?.end("failed");
        if (!ended) model = this.#beginCall("model", modelId, timeout?.stepMs);
      }, given.onLanguageModelCallStart ?? given.experimental_onLanguageModelCallStart),
      onLanguageModelCallEnd: before(() => model?.end("finished"),
        given.onLanguageModelCallEnd ?? given.experimental_onLanguageModelCallEnd),
      onToolExecutionStart: before(({ toolCall: { toolCallId, toolName, input } }) => {
        tools.get(toolCallId)?.end("failed"); // A model may give two calls one ID.
        const allowed = timeout?.tools?.[`${toolName}Ms`] ?? timeout?.toolMs;
        if (!ended) tools.set(toolCallId, this.#beginCall("tool", toolName, allowed, input));
      }, given.onToolExecutionStart ?? given.experimental_onToolCallStart),
      onToolExecutionEnd: before(({ toolCall: { toolCallId }, toolOutput }) => {
        tools.get(toolCallId)?.end(toolOutput.type === "tool-error" ? "failed" : "finished");
        tools.delete(toolCallId);
      }, given.onToolExecutionEnd ?? given.experimental_onToolCallFinish),
      repairToolCall: repair && (async (broken: Settings) => {
        const repaired = await repair(broken);
        if (repaired && !isRespelling(broken.toolCall.toolName, repaired.toolName)) rerouted.add(repaired.toolCallId);
        return repaired;
      }),
      onStepEnd: before((step: Step) => {
        [steps, inStep] = [steps + 1, false];
        for (const { toolCallId, invalid: refused } of step.toolCalls) {
          if (rerouted.delete(toolCallId) || refused) invalid.add(toolCallId);
          else invalid.delete(toolCallId); // Some providers use the same IDs in every step.
        }
        let refusals = 0;
        for (const part of step.content) {
          if (part.type !== "tool-result" && part.type !== "tool-error") continue;
          const isInvalid = invalid.has(part.toolCallId);
          const refused = isInvalid && part.type === "tool-error";
          if (refused && refusals++) continue; // They count once for each reply.
          const isReal = !isInvalid || Object.hasOwn(given.tools ?? {}, part.toolName);
          this.#reportTool(part, isReal ? part.toolName : undefined, refused);
        }
        if (this.looping && this.#options.stopLoops) this.#budget.abort(new LoopStopped("The run is looping."));
      }, given.onStepEnd ?? given.onStepFinish),
      onEnd: async (event: Settings) => {
        returned = await endingOf(event, conditions, held, invalid).catch((): Ending => ({}));
        if (returned.cause === "approval_required") await this.#route(event.finalStep);
        if (streams || !given.output) finish(event); // Otherwise the AI SDK has yet to parse the answer.
        return (given.onEnd ?? given.onFinish)?.(event);
      },
      ...(streams && {
        onChunk: before(({ chunk }) => model && chunk.type.endsWith("-delta") && (model.streamed = true),
          given.onChunk),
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
      return result instanceof Promise ? result.then(streams ? undefined : finish, rethrow) : result;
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
    for (const call of this.#calls) call.end("failed");
    runClosed();
    const { cause, condition, limit, steps, error } = this.#ending;
    const counts = { "steps.count": steps, "steps.done_at": cause === "done_tool" ? steps : undefined };
    this.#write("stopped", { "stop.cause": cause, "stop.condition": condition, "stop.error": error,
      "steps.limit": limit, ...counts });
  }

  #write(event: string, facts: Attributes, links: Link[] = []) {
    return this.#send(event, { "execution.id": this.#execution, sequence: this.#sequence++, ...facts }, links);
  }

  #send(event: string, facts: Attributes, links?: Link[]) {
    const { operation, handoff, trace = "", span = "" } = this.#unit;
    const all = { "operation.id": operation, "handoff.id": handoff, ...facts };
    return send(event, all, { traceId: trace, spanId: span }, links);
  }
}
