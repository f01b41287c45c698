// The AI SDK's mock model, following a script.

import { simulateReadableStream } from "ai";
import { MockLanguageModelV4 } from "ai/test";

const usage = { inputTokens: { total: 60 }, outputTokens: { total: 40 } };

/** `script(n)` gives step n's reply: text, a list of `[tool, input]`, or `{ text, finish, raw }`. */
export function scripted(script) {
  let step = 0;
  async function next({ abortSignal }) {
    abortSignal?.throwIfAborted();
    const reply = await script(step++);
    const calls = Array.isArray(reply) && reply.map(([toolName, input = {}], index) => (
      { type: "tool-call", toolCallId: `call-${step}-${index}`, toolName, input: JSON.stringify(input) }));
    const finishReason = { unified: calls ? "tool-calls" : (reply.finish ?? "stop"), raw: reply.raw };
    return { content: calls || [{ type: "text", text: reply.text ?? reply }], finishReason, usage, warnings: [] };
  }
  const parts = (part) => part.type !== "text" ? [part] : [
    { type: "text-start", id: "t" }, { type: "text-delta", id: "t", delta: part.text }, { type: "text-end", id: "t" }];
  return new MockLanguageModelV4({
    doGenerate: next,
    async doStream(options) {
      const { content, finishReason } = await next(options);
      const chunks = [...content.flatMap(parts), { type: "finish", finishReason, usage }];
      return { stream: simulateReadableStream({ chunks, initialDelayInMs: null, chunkDelayInMs: null }) };
    },
  });
}
