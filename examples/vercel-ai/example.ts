// Start `otel-deadline serve`, then run `npm install && npm start` here. The model is scripted, so no key is needed.

import { tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";
import { hasToolCall, isStepCount, run } from "./otel-deadline.ts";

const model = new MockLanguageModelV4({
  doGenerate: {
    content: [{ type: "tool-call", toolCallId: "1", toolName: "save", input: '{"text": "Sales rose."}' }],
    finishReason: { unified: "tool-calls", raw: undefined },
    usage: {
      inputTokens: { total: 9, noCache: 9, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 3, text: 3, reasoning: 0 },
    },
    warnings: [],
  },
});
const reports: string[] = [];
const save = tool({ inputSchema: z.object({ text: z.string() }), execute: ({ text }) => reports.push(text) });

await run("report", { timeout: 300, estimate: 90, expect: "saved-report" }, async (run) => {
  await run.generateText({
    model,
    tools: { save },
    prompt: "Write the weekly report.",
    stopWhen: [isStepCount(20), hasToolCall("save")],
  });
  await run.verify(() => reports.length > 0, "destination");
  console.log(`otel-deadline explain ${run.operationId}`);
});
