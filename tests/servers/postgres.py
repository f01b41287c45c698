"""A PostgreSQL server of the tests' own."""

import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import psycopg

from .process import Process, free_port, listening, program


class Postgres(Process):
    """`settings` are server settings, such as `fsync="off"`. With `standby_of`, it follows that server."""

    def __init__(self, standby_of=None, **settings):
        initdb = Path(program("postgres")).resolve().with_name("initdb")
        as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        super().__init__([initdb.with_name("postgres"), "-D", "data"], ready=self.ready, **as_user)
        if as_user:
            shutil.chown(self.folder, **as_user)
        create = [initdb, "-D", "data", "--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        if standby_of:
            create = [initdb.with_name("pg_basebackup"), "-D", "data", "-R", "-N", "-cfast", "-d", standby_of.url()]
        subprocess.run(create, cwd=self.folder, check=True, capture_output=True, **as_user)
        self.port = free_port()
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""} | settings
        self.command += [f"--{name}={value}" for name, value in settings.items()]

    def url(self, database="postgres"):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def ready(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def stop(self, timeout=60):
        """A fast shutdown, which does not wait for clients to leave."""
        self.popen.send_signal(signal.SIGINT)
        return self.wait(timeout)

    def kill(self):
        """An immediate shutdown, as good as a crash. Its backends are outside its process group."""
        self.popen.send_signal(signal.SIGQUIT)
        self.wait()


class PgBouncer(Process):
    """A pooler in transaction mode, with `size` server connections for all its clients to share."""

    def __init__(self, postgres, size):
        as_user = ["--user", "nobody"] if os.geteuid() == 0 else []
        self.port = free_port()
        super().__init__([program("pgbouncer"), *as_user, "pgbouncer.ini"], ready=lambda: listening(self.port))
        self.folder.chmod(0o755)
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=test\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {size}\nserver_round_robin = 1\n",
            encoding="utf-8",
        )

    def url(self, direct_url):
        return f"postgresql://test@127.0.0.1:{self.port}/{direct_url.rpartition('/')[2]}"


def waiting_for_locks(url, unless=None):
    """The application names of the connections to that database which are blocked, unless by a query with that text."""
    blocked = "datname = current_database() AND wait_event_type = 'Lock' AND pg_blocking_pids(pid) <> '{}'"
    with psycopg.connect(url) as connection:
        found = connection.execute(f"SELECT application_name, query FROM pg_stat_activity WHERE {blocked}")
        return [name for name, query in found if not (unless and unless in query)]
