"""Finding, starting and waiting for programs."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import ClassVar

import pytest

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-deadline"

# Below the range that the kernel gives to outgoing connections, so none can take a port while its server restarts.
# Test processes that run side by side each draw from their own share of it, for the same reason.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_SHARE = range(12_000 + _WORKER % _WORKERS, 32_000, _WORKERS)
_PORTS = iter(random.SystemRandom().sample(_SHARE, len(_SHARE)))


def free_port():
    """A loopback port that nothing holds, and that this process has not handed out before."""
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no free port is left")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, timeout=60, *, pause=0.05):
    """Poll until `condition()` is true, and return its value.

    Any exception means "not yet", because a state in between may lack a key, an item or a listener. The last one is
    raised at the timeout. A condition that calls `pytest.fail` ends the wait at once.
    """
    end = time.monotonic() + timeout
    while True:
        last = time.monotonic() > end  # Read first, so that a pause of this process is followed by one more try.
        try:
            value = condition()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except Exception:
            if last:
                raise
        time.sleep(pause)


def program(name):
    """The path of a program that `.ci/install` provides. Skips the test if it is absent."""
    folders = [CACHE / "bin"]
    if name in ("curl", "haproxy", "java", "openssl", "pgbouncer", "postgres"):  # Others may be too old.
        folders += [*os.get_exec_path(), "/usr/sbin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or pytest.skip(
        f"{name} is not installed; .ci/install provides it"
    )


class Process:
    """A child process with a scratch `folder` (its working directory) and a log, which a failing test shows.

    `env` adds to this process's environment; `ready` is polled after each start; `options` go to `Popen`.
    """

    open: ClassVar[list["Process"]] = []

    def __init__(self, command, *, env=None, ready=None, name=None, **options):
        self.command = list(command)
        self.env = dict(env or {})
        self.name = name or Path(self.command[0]).name
        self._ready = ready or (lambda: True)
        self._scratch = tempfile.TemporaryDirectory(prefix="otel-deadline-test-")
        self.folder = Path(self._scratch.name)
        self._options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, **options}
        self.popen = None

    @property
    def pid(self):
        return self.popen.pid

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    def log(self):
        """Everything written to standard output and error, over all starts."""
        return (self.folder / "output.log").read_text(encoding="utf-8", errors="replace")

    def tail(self):
        return f"--- {self.name} ---\n{self.log()[-4000:]}"

    def start(self):
        assert not self.running, f"{self.name} is already running"
        with (self.folder / "output.log").open("ab") as log:
            self.popen = subprocess.Popen(
                [str(part) for part in self.command],
                env=os.environ | {name: str(value) for name, value in self.env.items()},
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )
        until(lambda: not self.running or self._ready(), 120)
        if not self.running and not self._ready():
            raise RuntimeError(f"{self.name} exited with {self.popen.returncode} before it was ready")
        return self

    def wait(self, timeout=60):
        """Wait for it to end by itself, and return its exit code."""
        return self.popen.wait(timeout)

    def stop(self, timeout=60):
        """SIGTERM, and return its exit code."""
        self.popen.terminate()
        return self.wait(timeout)

    def kill(self):
        """SIGKILL it and its children."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()

    def restart(self):
        """Start again with the same ports and files, stopping first if need be."""
        self.stop()
        return self.start()

    def __enter__(self):
        Process.open.append(self)
        try:
            return self.start()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(self, kind, error, traceback):
        Process.open.remove(self)
        if self.running:
            self.kill()
        if error is not None and self.popen is not None:
            error.add_note(self.tail())
        self._scratch.cleanup()
