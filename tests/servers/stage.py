"""The stage, as its own process."""

import sys
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from otel_deadline_processor.store import meta
from otel_deadline_processor.store.database import connect

from .http import answers, fetch, post_traces
from .process import Process, free_port, until


class Stage(Process):
    """`otel-deadline serve ARGUMENTS`, by default on a new SQLite file.

    Tokens given in `env` are sent with each request. With `tls`, an `ssl.SSLContext`, requests use HTTPS.

    Tests date receipts in the past to save waiting, and a new store would take those for a backlog and hold their
    timers. So its wait for a backlog is ended at once, unless `await_backlog` is set.
    """

    def __init__(self, *arguments, env=None, db=None, tls=None, await_backlog=False):
        super().__init__([sys.executable, "-m", "otel_deadline_processor"], env=env, ready=self.ready, name="stage")
        self.env.setdefault("OTEL_DEADLINE_SPOOL", self.folder / "spool")  # Or it would empty its agents' spools.
        self.http = f"127.0.0.1:{free_port()}"
        self.grpc = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if tls else 'http'}://{self.http}"
        self.db = db or self.folder / "stage.db"
        self.tls = tls
        self._await_backlog = await_backlog or "--db" in arguments
        self.command += ["serve", "--http", self.http, "--grpc", self.grpc, "--db", self.db, *arguments]

    def start(self):
        first = self.popen is None
        super().start()
        if first and not self._await_backlog:
            with closing(connect(str(self.db if "://" in str(self.db) else self.folder / self.db))) as db:
                until(lambda: "ticked" in meta.read(db))
                with db.transaction():
                    meta.lock(db)
                    meta.write(db, {"new_since": 0})
        return self

    def ready(self):
        return answers(f"{self.url}/readyz", tls=self.tls)

    def _authorized(self, right, headers):
        token = self.env.get(f"OTEL_DEADLINE_{right}_TOKEN")
        return ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})

    def post(self, request, headers=None):
        """Send an OTLP request (a dict, a protobuf message or its bytes) and return the `Reply`."""
        return post_traces(self.url, request, headers=self._authorized("WRITE", headers), tls=self.tls)

    def wait_until_judged(self):
        """Wait until all that was acknowledged has been judged. A read waits for that too, but only for a second."""
        until(lambda: self.metric("agent_run_stage_sweep_lag_seconds") == 0, pause=0.02)

    def get(self, path, headers=None, **params):
        return fetch(self.url + path, params=params, headers=self._authorized("READ", headers), tls=self.tls)

    def operation(self, operation_id):
        """The operation's units; none if it is unknown."""
        reply = self.get(f"/api/operations/{operation_id}")
        assert reply.status in (200, 404), reply
        return reply.json()["units"] if reply.status == 200 else []

    def units(self, **filters):
        """The first page of `/api/units`."""
        reply = self.get("/api/units", **filters)
        assert reply.status == 200, reply
        return reply.json()["units"]

    def metrics(self):
        """Every sample of `/metrics`, each with `name`, `labels` and `value`."""
        reply = self.get("/metrics")
        assert reply.status == 200, reply
        return [sample for family in text_string_to_metric_families(reply.text) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples with this name and these labels."""
        return sum(s.value for s in self.metrics() if s.name == name and labels.items() <= s.labels.items())
