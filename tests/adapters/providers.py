"""A stand-in for the providers' HTTP APIs on loopback, and replies in each one's format, for their real clients."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve(*replies):
    """Yield the URL. Requests get the replies in turn, and the last again: a body, (status, body), or stream events."""
    left = list(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            reply = left.pop(0) if left[1:] else left[0]
            status, body = reply if isinstance(reply, tuple) else (200, reply)
            streams = isinstance(body, list)
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in body) if streams else json.dumps(body)
            self.wfile.write(text.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def chat(text, reason="stop", call=None, **more):
    message = {"role": "assistant", "content": text, **more}
    if call:
        function = {"name": call[0], "arguments": call[1]}
        message["tool_calls"] = [{"index": 0, "id": "call-1", "type": "function", "function": function}]
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12},
    }


def chunks(completion):
    """A chat completion as a stream."""
    (choice,) = completion["choices"]
    deltas = [{"delta": {name: value}} for name, value in choice["message"].items() if value is not None]
    deltas.append({"delta": {}, "finish_reason": choice["finish_reason"]})
    return [completion | {"object": "chat.completion.chunk", "choices": [{"index": 0} | delta]} for delta in deltas]


def responses(text, reason=None, kind="output_text"):
    status = "incomplete" if reason else "completed"
    part = {"type": kind, "refusal": text} if kind == "refusal" else {"type": kind, "text": text, "annotations": []}
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": status,
        "incomplete_details": reason and {"reason": reason},
        "output": [{"id": "m", "type": "message", "role": "assistant", "status": status, "content": [part]}],
    }


def anthropic(text, reason):
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": text}] if text else [],
        "stop_reason": reason,
        "usage": {"input_tokens": 7, "output_tokens": 5},
    }


def gemini(text, reason):
    content = {"role": "model", "parts": [{"text": text}] if text else []}
    return {"candidates": [{"content": content, "finishReason": reason}], "modelVersion": "m"}


def bedrock(text, reason):
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
        "stopReason": reason,
        "usage": {"inputTokens": 7, "outputTokens": 5, "totalTokens": 12},
        "metrics": {"latencyMs": 1},
    }


OVERFLOW = 400, {"error": {"message": "Too long", "type": "invalid_request_error", "code": "context_length_exceeded"}}
BUSY = 429, {"error": {"message": "Slow down", "type": "rate_limit"}}


def ending(seen):
    """The last stop's cause and condition."""
    return last_stop(seen)["stop.cause"], last_stop(seen).get("stop.condition")


def last_stop(seen):
    return [receipt for receipt in seen.receipts if receipt["event"] == "stopped"][-1]


HEALTHY = "natural_finish", None
CUT_OFF = "token_limit", "max_tokens"
OVERFLOWED = "token_limit", "context_overflow"
FILTERED = "error", "content_filter"
REFUSED = "error", "refusal"
MALFORMED_OUTPUT = "error", "malformed_output"
