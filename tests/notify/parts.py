"""A notifying stage on a fake clock, and destinations on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from otel_deadline_processor.outputs.notify.cause import Level
from otel_deadline_processor.outputs.notify.destination import Destination, Undelivered
from otel_deadline_processor.outputs.notify.notifier import Sender

STAGE_URL = "https://stage.test"
STARTED = {"at": 0, "event": "started", "deadline": 9000, "estimate": 10, "stall_after": 60, "outcome.expected": "none"}


def stopped(at, cause, **more):
    return {"at": at, "event": "stopped", "stop.cause": cause, **more}


def failure(at=0, **more):
    return [STARTED | {"at": at, **more}, stopped(at, "error")]


class Inbox(Destination):
    """Keeps each delivery, as a list of `News`."""

    takes_alerts = False

    def __init__(self, name="inbox", least=Level.FORECAST):
        self.name = self.key = name
        self.least, self.down, self.deliveries = least, False, []
        self.meanwhile = lambda: None

    def send(self, news, stage_url, now):
        self.meanwhile()
        if self.down:
            raise Undelivered("down")
        self.deliveries.append(news)

    @property
    def heard(self):
        return [
            (news.event, news.unit.get("problem", news.unit["verdict"]), news.unit["task"])
            for delivery in self.deliveries
            for news in delivery
        ]


class Notifying:
    def __init__(self, rig, destinations):
        self.rig, self.inbox = rig, destinations[0]
        self.senders = [Sender(each, rig.stage, rig.reader, STAGE_URL, lambda work: work()) for each in destinations]

    def close(self):
        for sender in self.senders:
            sender.close()

    def deliver(self):
        for sender in self.senders:
            while sender.step():
                pass

    def run_to(self, second):
        self.rig.run_to(second)
        self.deliver()

    def play(self, steps, name="job"):
        """Let each step happen at its time."""
        for second in sorted({step["at"] for step in steps if step["at"] >= self.rig.time.now}):
            self.run_to(second)
            self.rig.send([step for step in steps if step["at"] <= second], name)
            self.deliver()


class Webhook(ThreadingHTTPServer):
    """Keeps the JSON that is posted to it. It answers with `status`, once `open` is set."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.status, self.bodies, self.open = 200, [], threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.open.wait()
        with suppress(ConnectionError):  # The sender may have been killed while it waited.
            self.send_response(self.server.status)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"ok")

    def log_message(self, *_):
        pass
