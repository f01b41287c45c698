/** What otel-deadline.ts needs that is not about the AI SDK: delivery, heartbeats, tickets and digests. Copy both. */

import { hash, randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { crc32 } from "node:zlib";
import { blake2b } from "@noble/hashes/blake2.js";
import { type Attributes, context, type Link, ROOT_CONTEXT, trace } from "@opentelemetry/api";
import { type ExportResult, parseKeyPairsIntoRecord as pairs, suppressTracing } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { AlwaysOnSampler, type ReadableSpan, type SpanExporter, TracerProvider } from "@opentelemetry/sdk-trace";

const { env } = process;
export const hex = (bytes: number) => randomBytes(bytes).toString("hex");
export const warn = (message: string) => console.warn(`otel-deadline: ${message}`);
/** The stage refuses a label of more than 128 characters, so cut it to fit. */
export const label = (text?: string) => text && [...text].slice(0, 128).join("").toWellFormed();

// Delivery. Receipts have a tracer and a queue of their own, since the app's sampler or batch queue could drop them.

/** Optional: set `setup.exporter` before the first run, in place of the environment's destination. */
export const setup: { exporter?: SpanExporter } = {};
const queue: ReadableSpan[] = [];
let tracer: ReturnType<typeof newTracer> | undefined;
const service = () => env.OTEL_SERVICE_NAME || pairs(env.OTEL_RESOURCE_ATTRIBUTES)["service.name"] || "unknown_service";
const isOff = () => env.OTEL_SDK_DISABLED?.toLowerCase() === "true";

function newTracer() {
  function onEnd(receipt: ReadableSpan) {
    if (queue.length < 10_000 && queue.push(receipt) === 10_000) warn("The queue is full: new receipts are dropped.");
    if (queue.length === 1) void drain();
  }
  const spanProcessors = isOff() ? [] : [{ onStart() {}, onEnd, async forceFlush() {}, async shutdown() {} }];
  const resource = resourceFromAttributes({ "service.name": service() });
  return new TracerProvider({ sampler: new AlwaysOnSampler(), resource, spanProcessors }).getTracer("otel_deadline");
}

/** Where the environment sends receipts. */
function destination(): { url: string; headers: Record<string, string> } {
  const standard = pairs(`${env.OTEL_EXPORTER_OTLP_HEADERS},${env.OTEL_EXPORTER_OTLP_TRACES_HEADERS}`);
  if (!env.OTEL_DEADLINE_ENDPOINT) {
    const base = (env.OTEL_EXPORTER_OTLP_ENDPOINT?.trim() || "http://localhost:4318").replace(/\/$/, "");
    const url = new URL(env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT?.trim() || `${base}/v1/traces`).href;
    return { url, headers: standard };
  }
  // The exporter always adds the standard headers, which may hold a key that is meant for another backend.
  const blanked = Object.fromEntries(Object.keys(standard).map((name) => [name, ""]));
  const base = env.OTEL_DEADLINE_ENDPOINT.trim().replace(/(\/v1\/traces)?\/*$/, "");
  const url = new URL(`${base.includes("://") ? "" : "http://"}${base}/v1/traces`).href;
  return { url, headers: { ...blanked, ...pairs(env.OTEL_DEADLINE_HEADERS) } };
}

const newExporter = () => new OTLPTraceExporter({ ...destination(), timeoutMillis: 2000 });

/** Write one receipt, as a child of the current span or else of `origin`. */
export function send(event: string, facts: Attributes, origin: { traceId: string; spanId: string }, links?: Link[]) {
  const attributes: Attributes = {};
  for (const name in facts) if (facts[name] != null) attributes[`agent_run.${name}`] = facts[name];
  const { traceId, spanId } = trace.getSpanContext(context.active()) ?? origin;
  const parent = trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: 1 });
  const startTime = new Date();
  const span = (tracer ??= newTracer()).startSpan(`agent_run.${event}`, { attributes, links, startTime }, parent);
  span.end(startTime);
  return span.spanContext();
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
  Atomics.store(shared, BUSY, openRuns);
}

/** Wait at most `seconds` for delivery, and tell whether it happened. Call it before a freeze or `process.exit`. */
export async function flush(seconds = 2): Promise<boolean> {
  for (const end = Date.now() + seconds * 1000; queue.length && Date.now() < end; ) await sleep(25);
  return queue.length === 0;
}

// Heartbeats. A thread of their own sends them, so that a blocked event loop is not taken for a dead process.

/** Shared with that thread. BUSY is set from a run's start until no run is open and every receipt is delivered. */
const shared = new Int32Array(new SharedArrayBuffer(8));
const [BUSY, EXIT_SENT] = [0, 1];
let openRuns = 0;
let worker: { id?: string } | undefined;

/** The thread's program. It is text and imports no package, to survive a bundler. It writes OTLP's protobuf. */
const HEARTBEATS = `
  const { randomBytes } = require("node:crypto");
  const { parentPort, workerData: { url, headers, service, id, shared } } = require("node:worker_threads");
  const varint = (n) => (n < 128 ? [n] : [(n & 127) | 128, ...varint(n >> 7)]);
  function field(number, ...parts) {
    const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
    return Buffer.concat([Buffer.from([number * 8 + 2, ...varint(body.length)]), body]);
  }
  const time = (number, nanos) => Buffer.from([number * 8 + 1, ...new Uint8Array(BigUint64Array.of(nanos).buffer)]);
  const attribute = (number, key, value) => field(number, field(1, key), field(2, value));
  const TRUE = [16, 1];
  let dated = 0;
  async function beat(exited) {
    dated = Math.max(Date.now(), dated + 1); // The stage ignores a heartbeat that is no newer than the last.
    const now = BigInt(dated) * 1000000n;
    const span = field(2, field(1, randomBytes(16)), field(2, randomBytes(8)), field(5, "otel_deadline.heartbeat"),
      time(7, now), time(8, now), attribute(9, "agent_run.worker.id", field(1, id)),
      exited ? attribute(9, "agent_run.worker.exited", TRUE) : []);
    const resource = field(1, attribute(1, "service.name", field(1, service)));
    const body = field(1, resource, field(2, field(1, field(1, "otel_deadline")), span));
    const options = { method: "POST", headers: { ...headers, "content-type": "application/x-protobuf" } };
    const { request } = require(url.startsWith("https:") ? "node:https" : "node:http");
    await new Promise((done) => request(url, { ...options, agent: false, signal: AbortSignal.timeout(5000) },
      (response) => done(response.resume())).on("error", done).end(body)); // Never retried: the next one is newer.
  }
  setInterval(() => Atomics.load(shared, ${BUSY}) && beat(false), 10000);
  parentPort.on("message", () => beat(true).then(() => {
    Atomics.store(shared, ${EXIT_SENT}, 1);
    Atomics.notify(shared, ${EXIT_SENT});
  }));
`;

/** Start the thread and return the worker's ID, or nothing if heartbeats might not get to where the receipts go. */
function startHeartbeats(): string | undefined {
  const ownCertificates = Object.keys(env).some((name) => /^OTEL_EXPORTER_OTLP_.*CERTIFICATE$/.test(name));
  if (isOff() || setup.exporter || ownCertificates) return;
  try {
    const workerData = { ...destination(), service: service(), id: hex(8), shared };
    const thread = new Worker(HEARTBEATS, { eval: true, execArgv: [], env: {}, workerData });
    thread.on("error", () => ((worker = {}), warn("The heartbeat thread failed, so open runs will look lost.")));
    thread.unref();
    process.on("exit", () => {
      if (!openRuns) return;
      thread.postMessage("exit");
      Atomics.wait(shared, EXIT_SENT, 0, 1000);
    });
    return workerData.id;
  } catch {} // The address is mistyped, which delivery reports, or this runtime allows no threads.
}

/** Count a run as open. Returns the ID under which heartbeats are promised for it, if they are. */
export function runOpened(): string | undefined {
  Atomics.store(shared, BUSY, ++openRuns);
  return (worker ??= { id: startHeartbeats() }).id;
}
export const runClosed = () => void openRuns--;

// Tickets and digests. docs/receipts.md specifies the formats. Times in a ticket are nanoseconds.

export type Unit = Record<"operation" | "key" | "task", string> &
  { handoff?: string; deadline?: number; margin?: number; stall_after?: number; trace?: string; span?: string };
export const isLabel = (text: unknown) => typeof text === "string" && text !== "" && label(text) === text;
const checksum = (body: string) => crc32(body).toString(16).padStart(8, "0");

export function writeTicket(unit: Unit): { oteldeadline: string } {
  const body = Buffer.from(JSON.stringify(unit)).toString("base64url");
  return { oteldeadline: `1.${body}.${checksum(body)}` };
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

// Loops. A tool call brings nothing new if it was made before with the same result, once the noise is masked.

const NOISY_FIELD = String.raw`(?:(?:tool_?call|tool_?use|call|request|correlation|trace|span)[_-]?id|pid|timestamp` +
  String.raw`|(?:duration|elapsed(?:_?time)?|latency|took|time_?taken|(?:execution|response|query|processing)_?time)` +
  String.raw`_?(?:n?s|ms|secs?|seconds)?)`;
/** Each begins a word, or a line of JSON text. */
const NOISE = new RegExp(String.raw`(?:\b|(?<=\\n))(?:${[
  String.raw`(?:${NOISY_FIELD}|(?<!to )process)\\?["']?[:= ] ?\\?"?[\w.:+-]{0,64}\d[\w.:+-]*`, // A field, with its value
  String.raw`[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{8,64}\b`, // UUIDs and hex IDs
  String.raw`0x[\da-f]{6,}|req_\w{8,}`, // Addresses and request IDs
  String.raw`(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?|(?:1[5-9]|20)\d{8}(?:\d{3}|\.\d+)?\b`, // Times
  String.raw`\d\d?:\d\d ?[ap]m\b|(?=\d)(?<!coded |cessed )\d+(?:\.\d+)? ?(?:[nuµm]?s|secs?|(?:milli)?seconds?)\b(?! of )`,
  String.raw`(?=\d{3})(?:(?<=\(node:|: line \d{1,5}: )\d+|(?<=[a-z]\[)(?<!(?:row|item)s?\[)\d{3,7}(?=\]))`, // Process IDs
].join("|")})`, "gi");
/** The name of a field whose ID or time says what was done, or how far. */
const ANSWER_FIELD = new RegExp(
  String.raw`"(?!\w*(?:request|call|trace|span|correlation|query|session|run)_?[iI][dD]\\?")` +
  String.raw`(?:(?:\w*_)?(?:id|cursor|token|offset|up_to)|\w+(?:Id|Cursor|Token)|upTo|bytes\w*)\\?": ?\\?"?$`);
const FAILURE = /"(?:errors?|isError)\\?": ?(?!null|false|\[\]|\\?"\\?")/;

/** Arguments without what is made up for each try, unless that may be what the call is about. */
export function withoutFreshIds(tool: string, input: any): unknown {
  if (input?.constructor !== Object) return input;
  const isFresh = ([name, value]: [string, unknown]) => /^(nonce|idempotency_?key)$/i.test(name) ||
    (/^request_?id$/i.test(name) && !/request/i.test(tool) && /^(req_\w+|[\da-f-]{16,})$/i.test(String(value)));
  const kept = Object.entries(input).filter((entry) => !isFresh(entry));
  return kept.length ? Object.fromEntries(kept) : input;
}

/** Whether a tool's arguments hold that word, as `sleep 3` does. */
export function asksTo(word: string, input: unknown): boolean {
  const pattern = new RegExp(String.raw`\b${word}\b`);
  return Object.values(input ?? {}).flat().some((value) => typeof value === "string" && pattern.test(value));
}

/** A value as text, to be compared. No other language has to match it, so it can be quicker than `digest`. */
export function textOf(value: unknown, json = ""): string {
  // `JSON.stringify` is far quicker for a large value, but it throws on a bigint and writes a `Map` as `{}`.
  try { json = JSON.stringify(value) ?? ""; } catch {}
  return json.length < 2000 || json.includes("{}") ? canonical(value, new Map()) : json;
}

/** Mask IDs, durations, process IDs and timestamps, unless they are the answer: all of it, a value in a list, or a
 * field such as `order_id` or `cursor`. In an error they never are. */
export function masked(text: string): string {
  const [listFrom, listTo] = [text.search(/(^|[^\\]":)\[/), text.lastIndexOf("]")];
  const isListed = (from: number, to: number) => listFrom >= 0 && listFrom < from && to <= listTo &&
    '":[,'.includes(text[from - 1]!) && /^(Z|[+-]\d\d:\d\d)?[",}\]]/.test(text.slice(to, to + 7));
  const isError = FAILURE.test(text.slice(0, listFrom < 0 ? undefined : listFrom + 4));
  const isAnswer = (from: number, to: number) =>
    !isError && (isListed(from, to) || ANSWER_FIELD.test(text.slice(Math.max(from - 48, 0), from)));
  const rest = text.replace(NOISE, (noise, at) => (isAnswer(at, at + noise.length) ? noise : "\0"));
  const onlyNoise = rest.length < 200 && /^[\s\0"{}[\],.:+Z0]*$/.test(rest.replace(/"\w+":/g, ""));
  return onlyNoise ? text : rest;
}
