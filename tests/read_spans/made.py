"""Spans in the GenAI conventions, made by hand so that a test can leave any of them out."""

import json
from itertools import count

from .otlp import MILLISECOND, START

SAME = [("search", "SECRET-query", "SECRET-result")]
"""One call: its tool, its argument and its result."""


def different(number):
    return [("search", f"SECRET-query {each}", f"SECRET-result {each}") for each in range(number)]


class Trace:
    """`spans` are in the order of their ends, as an SDK sends them."""

    def __init__(self, number=1, start=START):
        self.number, self.now, self.spans = number, start, []
        self._ids = count(100)

    def add(self, span_id, parent, began, operation, attributes, error=None):
        self.now += MILLISECOND if operation.startswith("invoke_") else 100 * MILLISECOND
        attributes = {"gen_ai.operation.name": operation, "error.type": error, **attributes}
        span = {"trace": self.number, "id": span_id, "parent": parent, "name": operation, "scope": "app"}
        status = {"failed": bool(error), "status": "SECRET-failure", "events": []}
        self.spans.append(span | status | {"times": (began, self.now), "attributes": attributes})

    def agent(self, calls, *, name="researcher", parent=7, last="stop", error=None, pause=0, also=None):
        """A call whose result is a function runs that inside its tool. With `last=None` there is no last reply."""
        agent, began = next(self._ids), self.now
        messages = [{"role": "user", "parts": [{"type": "text", "content": "SECRET-prompt"}]}]

        def ask(reason):
            request = {"gen_ai.input.messages": json.dumps(messages), "gen_ai.response.finish_reasons": [reason]}
            usage = {"gen_ai.usage.input_tokens": 60, "gen_ai.usage.output_tokens": 40}
            self.add(next(self._ids), agent, self.now, "chat", request | usage)

        for tool, argument, result in calls:
            ask("tool_calls")
            span, called = next(self._ids), self.now
            result = result(span) if callable(result) else result
            call_id, arguments = f"SECRET-{span}", {"query": argument}
            attributes = {
                "gen_ai.tool.name": tool,
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": json.dumps(arguments),
                "gen_ai.tool.call.result": result,
            }
            self.add(span, agent, called, "execute_tool", attributes)
            self.now += pause
            asked = {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}
            answered = {"type": "tool_call_response", "id": call_id, "response": result}
            messages += {"role": "assistant", "parts": [asked]}, {"role": "tool", "parts": [answered]}
        if last:
            ask(last)
        self.add(agent, parent, began, "invoke_agent", {"gen_ai.agent.name": name, **(also or {})}, error)
        return self.spans


def without_content(spans):
    content = ("gen_ai.input.messages", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
    return [span | {"attributes": span["attributes"] | dict.fromkeys(content)} for span in spans]


def named(spans, operation):
    return [span for span in spans if span["name"] == operation]
