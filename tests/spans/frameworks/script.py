"""The scenarios, and a model that follows them behind OpenAI's chat API on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

SEARCH = ("search", {"query": "SECRET-query"})
ANSWER = "SECRET-answer"
DELEGATE, FAIL, FILTER = "delegate", "fail", "filter"

# The model's replies in order, to whichever agent asks. The last one is repeated.
SCENARIOS = {
    "healthy": [SEARCH, ("search", {"query": "SECRET-other"}), ANSWER],
    "loop": [*[SEARCH] * 8, ANSWER],
    "blocked": [SEARCH, ANSWER],
    "step_limit": [SEARCH],
    "error": [SEARCH, FAIL],
    "sub_agent": [DELEGATE, SEARCH, ANSWER],
    "tool_error": [SEARCH, ANSWER],
    "made_up_tool": [("SECRET_tool", {}), ANSWER],
    "filtered": [FILTER],
}


class Script:
    """One play of a scenario.

    `while_blocked` is called inside the tool of the scenario `blocked`, which is released when it returns. `each_turn`
    is called before each reply of the model. Either may move a fake clock and look at the verdict.
    """

    def __init__(self, scenario, *, while_blocked=lambda: None, each_turn=lambda: None):
        self.scenario, self.while_blocked, self.each_turn = scenario, while_blocked, each_turn
        self.limit = 3 if scenario == "step_limit" else 20
        self.delegates = scenario == "sub_agent"
        self.delegation = ("helper", {"query": "SECRET-task"})  # A driver sets the call that its framework expects.
        self.answer_tool = None  # For a framework whose agents answer by calling a tool.
        self._turns = count()

        def search(query: str) -> str:
            """Search the archive.

            Args:
                query: What to look for.
            """
            if scenario == "blocked":
                self.while_blocked()
            if scenario == "tool_error":
                raise LookupError("SECRET-failure")
            return f"SECRET-result for {query}"

        self.search = search

    def next_reply(self):
        """The turn's number, and a `(tool, arguments)` pair, `ANSWER`, `FAIL` or `FILTER`."""
        self.each_turn()
        turn, replies = next(self._turns), SCENARIOS[self.scenario]
        reply = replies[min(turn, len(replies) - 1)]
        if reply == ANSWER and self.answer_tool:
            return turn, (self.answer_tool, {"answer": ANSWER})
        return turn, self.delegation if reply == DELEGATE else reply

    @contextmanager
    def served(self):
        """Serves the model, and gives the keyword arguments of an OpenAI client for it."""
        with ThreadingHTTPServer(("127.0.0.1", 0), _Chat) as server:
            server.script = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield {"base_url": f"http://127.0.0.1:{server.server_port}/v1", "api_key": "none"}
            finally:
                server.shutdown()


class _Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn, reply = self.server.script.next_reply()
        if reply == FAIL:
            return self._send(400, "application/json", json.dumps({"error": {"message": "SECRET-failure"}}))
        message, reason = {"role": "assistant", "content": ANSWER}, "content_filter" if reply == FILTER else "stop"
        # At their limit, some frameworks ask once more for an answer, with no tool on offer.
        if isinstance(reply, tuple) and request.get("tools") and request.get("tool_choice") != "none":
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            call = {"index": 0, "id": f"call_{turn}", "type": "function", "function": function}
            message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        head = {"id": f"reply_{turn}", "created": 1, "model": request["model"]}
        usage = {"prompt_tokens": 60, "completion_tokens": 40, "total_tokens": 100}
        if not request.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": reason}]
            body = head | {"object": "chat.completion", "choices": choices, "usage": usage}
            return self._send(200, "application/json", json.dumps(body))
        chunks = [
            {"choices": [{"index": 0, "delta": message}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
            {"choices": [], "usage": usage},
        ]
        lines = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        return self._send(200, "text/event-stream", "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]))

    def _send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
