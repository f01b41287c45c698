import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from otel_deadline_processor.client import Client
from otel_deadline_processor.errors import SetupError, Unavailable
from tests.servers import Stage, free_port
from tests.terminal.conftest import command


@contextmanager
def answering(status, body=b"", **headers):
    """A server that is no stage. Yields its URL, and the `Authorization` of each request."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


@pytest.mark.parametrize("arguments", [["status"], ["explain", "0" * 32]])
def test_a_stage_that_is_down_is_one_line(arguments):
    url = f"http://127.0.0.1:{free_port()}"
    result = command(*arguments, "--url", url)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert f"no answer from {url} (Connection refused)" in result.stderr


def test_the_read_token(tmp_path):
    (file := tmp_path / "token").write_text("secret\n")
    with Stage(env={"OTEL_DEADLINE_READ_TOKEN": "secret"}) as stage:
        assert "never had" in command("status", "--url", stage.url, OTEL_DEADLINE_READ_TOKEN_FILE=str(file)).stdout
        for token, cause in ((None, "needs its read token"), ("wrong", "refused the token")):
            with pytest.raises(SetupError, match=cause):
                Client(stage.url, token).get("/api/status", "units")


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_the_token_follows_no_redirect(status):
    with answering(200) as (target, leaked), answering(status, Location=target) as (url, seen):
        with pytest.raises(SetupError, match="redirects"):
            Client(url, "secret").get("/api/status", "units")
        assert (seen, leaked) == (["Bearer secret"], [])


def test_a_local_stage_is_not_asked_through_a_proxy(stage, monkeypatch):
    with answering(502) as (proxy, seen):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert Client(stage.url + "/", "secret").get("/api/status", "units")["units"]
        assert seen == []


@pytest.mark.parametrize(
    ("status", "body", "error", "cause"),
    [
        (404, b"404 page not found", SetupError, "does not answer as a stage"),
        (200, b"<html>Sign in", SetupError, "does not answer as a stage"),
        (200, b"[]", SetupError, "does not answer as a stage"),
        (502, b"<html>", Unavailable, "HTTP 502"),
        (503, b'{"error": "disk\\u001b[2J full"}', Unavailable, r"disk\\x1b\[2J full"),
    ],
)
def test_other_answers(status, body, error, cause):
    with answering(status, body) as (url, _), pytest.raises(error, match=cause):
        Client(url, None).get("/api/status", "units")


@pytest.mark.parametrize(
    "url", ["", "ftp://127.0.0.1", "http://127.0.0.1:port", "http://[", "http://a:hunter2@127.0.0.1"]
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(SetupError, match="--url must") as raised:
        Client(url, None)
    assert "hunter2" not in str(raised.value)
