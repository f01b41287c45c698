"""A command on a pseudo-terminal."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import termios

from tests.servers import until


class Terminal:
    def __init__(self, command, *, columns=80, env=None):
        self._screen, child = pty.openpty()
        termios.tcsetwinsize(child, (50, columns))
        env = {**os.environ, "TERM": "xterm", "COLUMNS": str(columns), "LINES": "50", **(env or {})}
        # A background job ignores Ctrl-C and passes that on. A handled signal goes back to its default in the child.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.popen = subprocess.Popen(command, stdin=child, stdout=child, stderr=child, env=env, start_new_session=True)
        signal.signal(signal.SIGINT, inherited)
        os.close(child)
        self._written = b""

    def output(self):
        with contextlib.suppress(OSError):  # What reading gives once the command has gone.
            while select.select([self._screen], [], [], 0)[0] and (more := os.read(self._screen, 65536)):
                self._written += more
        return self._written.decode(errors="replace")

    def wait(self, timeout=60):
        until(lambda: self.output() is not None and self.popen.poll() is not None, timeout)
        return self.popen.returncode

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, 9)
        self.popen.wait()
        os.close(self._screen)
