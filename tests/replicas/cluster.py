"""Real replicas on one database, and a hand inside that database with which to stop them at a chosen point."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg

from tests.servers import Stage, until
from tests.servers.postgres import waiting_for_locks


class Cluster(ExitStack):
    """Its replicas all start at the same moment."""

    def __init__(self, url, *arguments, size=3, env=None):
        super().__init__()
        self.url = url
        self.replicas = [Stage(*arguments, env=env, db=f"{url}?application_name={number}") for number in range(size)]

    def __enter__(self):
        try:
            with ThreadPoolExecutor() as threads:
                list(threads.map(self.enter_context, self.replicas))
        except BaseException:
            self.close()
            raise
        return self

    @property
    def addresses(self):
        return [replica.http for replica in self.replicas]

    def connect(self):
        return psycopg.connect(self.url, options="-c search_path=otel_deadline")

    def query(self, sql, *parameters):
        with self.connect() as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description is not None else []

    def shared(self, name):
        return dict(self.query("SELECT name, value FROM meta")).get(name, 0)

    def wait_until_past(self, name, instant=None):
        """For the shared `horizon`, `pulse` or `ticked` to pass that instant, or the present one."""
        instant = instant or time.time_ns()
        until(lambda: self.shared(name) > instant, 120, pause=0.1)

    def wait_until_judged(self):
        until(lambda: not self.query("SELECT FROM inbox LIMIT 1"))

    def history(self, operation, handoff=""):
        """As stored: the API would judge afresh, and so hide a receipt that no sweep had seen."""
        sql = "SELECT verdict FROM transitions WHERE operation = %s AND handoff = %s ORDER BY number"
        return [verdict for (verdict,) in self.query(sql, operation, handoff)]

    def total(self, metric, **labels):
        return sum(replica.metric(metric, **labels) for replica in self.replicas if replica.running)

    @contextmanager
    def sweeps_stopped_halfway(self):
        """A sweep that has a transition to record stops there, with its operations claimed, judged and half written."""
        with self.connect() as connection:
            connection.execute("LOCK transitions IN EXCLUSIVE MODE")
            yield

    def blocked(self, count=1):
        """Wait until that many replicas are waiting for a lock, other than the one that each takes at every tick."""

        def found():
            names = waiting_for_locks(self.url, unless="FROM meta")
            return len(names) >= count and [self.replicas[int(name)] for name in names]

        return until(found)

    def hold_timers(self, seconds):
        with self.connect() as connection:
            connection.execute("SELECT FROM meta WHERE name = 'format' FOR UPDATE")
            until_then = time.time_ns() + seconds * 10**9
            connection.execute("UPDATE meta SET value = %s WHERE name = 'hold_until'", [until_then])
