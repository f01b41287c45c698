"""A stand-in for a model's HTTP API on loopback. Each request takes the next behaviour from `script`."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPLY = {"output": [{"type": "message", "content": [{"type": "output_text", "text": "draft"}]}], "content": []}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests += 1
        self.close_connection = True
        behaviour = self.server.script.pop(0) if self.server.script else (200, {})
        if behaviour == "hang":
            self.server.closing.wait()
        if behaviour in ("hang", "disconnect"):
            return
        status, headers = (200, {}) if behaviour == "stall" else behaviour
        body = json.dumps(REPLY).encode()
        self.send_response_only(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body), "Connection": "close"}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body[:5] if behaviour == "stall" else body)
        if behaviour == "stall":
            self.server.closing.wait()


@contextmanager
def model_api(monkeypatch):
    """Serve the API, and point the `openai` and `anthropic` clients at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests, server.closing = [], 0, threading.Event()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for vendor in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", f"http://127.0.0.1:{server.server_port}")
            monkeypatch.setenv(f"{vendor}_API_KEY", "unused")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
