"""Subprocesses that get a ticket through their environment, and are terminated, then killed, when the budget ends."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from otel_deadline._runtime.base_run import Handoff
from otel_deadline._runtime.causes import RunCancelled
from otel_deadline._runtime.clock import Clock
from otel_deadline._runtime.run import current
from otel_deadline._runtime.values import Duration, after, duration, earliest, seconds
from otel_deadline.contract.ticket import NAME
from otel_deadline.contract.vocabulary import SECOND

__all__ = ["run", "spawn"]

_Command = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_LONGEST_GRACE = 5.0
_GRACE_WITHOUT_MARGIN = 1.0


def run(
    args: _Command,
    *,
    input: str | bytes | None = None,
    capture_output: bool = False,
    check: bool = False,
    **options: Any,
) -> subprocess.CompletedProcess[Any]:
    """`subprocess.run` within the budget.

    Args:
        args, input, capture_output, check: As for `subprocess.run`.
        **options: As for `spawn`.

    Raises:
        subprocess.CalledProcessError: `check` is set, and the process failed. It also raises what `spawn` does.
    """
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} if capture_output else {}
    if input is not None:
        pipes["stdin"] = subprocess.PIPE
    output = errors = None
    try:
        with spawn(args, **pipes, **options) as process:
            output, errors = process.communicate(input)
    except subprocess.TimeoutExpired as expired:
        expired.output, expired.stderr = output, errors
        raise
    completed = subprocess.CompletedProcess(args, process.returncode, output, errors)
    if check:
        completed.check_returncode()
    return completed


@contextmanager
def spawn(
    args: _Command,
    *,
    handoff: Handoff | None = None,
    timeout: Duration | None = None,
    grace: Duration | None = None,
    env: Mapping[str, str] | None = None,
    **options: Any,
) -> Iterator[subprocess.Popen[Any]]:
    """`subprocess.Popen` as a block, which waits for the process.

    When the budget ends, the run is cancelled or the block raises, the process and its descendants are terminated.

    Args:
        args, env, **options: As for `subprocess.Popen`.
        handoff: Its ticket is put in the environment, where the child takes it with `od.accept(os.environ)`.
        timeout: The most that the process may take. It gets less if less is available.
        grace: The time between terminating and killing. By default half the margin, at most 5 s, or 1 s with no margin.

    Raises:
        BudgetExhausted: No time is available, so nothing was started.
        subprocess.TimeoutExpired: The time ran out.
        RunCancelled: The run was cancelled.
    """
    owner = current()
    clock = owner._clock if owner else Clock()
    began = clock.now()
    ends = after(began, duration("timeout", timeout))
    patience = seconds(duration("grace", grace))
    if patience is None:
        patience = min(owner.margin / 2, _LONGEST_GRACE) if owner and owner.margin else _GRACE_WITHOUT_MARGIN
    # A ticket that this process was given is not its children's.
    environment = {name: value for name, value in (os.environ if env is None else env).items() if name.lower() != NAME}
    if handoff:
        environment |= {name.upper(): value for name, value in handoff.ticket.items()}
    if "process_group" not in options:
        options.setdefault("start_new_session", True)

    with ExitStack() as stack:
        cancellable = False
        try:
            if owner:
                with owner.step("subprocess") as step:
                    ends, cancellable = earliest(ends, step._ends), owner.enforce and not step._cleanup
                if handoff and owner.enforce:
                    ends = earliest(ends, handoff._unit.deadline)
            process = stack.enter_context(subprocess.Popen(args, env=environment, **options))
        except BaseException:
            if handoff:  # No process will accept it, and it must not be reported as an orphan.
                handoff.cancel()
            raise
        grouped = os.name == "posix" and bool(options.get("start_new_session") or options.get("process_group") == 0)
        child = _Child(process, grouped, patience, handoff)
        stack.callback(child.wait_until_stopped)
        if ends is not None:
            expired = subprocess.TimeoutExpired(args, round((ends - began) / SECOND, 3))
            stack.callback(clock.call_in_thread(ends, lambda: child.stop(expired)))
        if owner and cancellable:
            stack.callback(owner._on_cancel.discard, child.cancel)
            owner._when_cancelled(child.cancel)
        try:
            yield process
            if process.stdin:
                with suppress(BrokenPipeError):
                    process.stdin.close()
            process.wait()
        except BaseException as error:
            child.stop(error)
            raise
        if child.stopped_by:
            raise child.stopped_by


class _Child:
    def __init__(self, process: subprocess.Popen[Any], grouped: bool, grace: float, handoff: Handoff | None) -> None:
        self.stopped_by: BaseException | None = None
        self._process = process
        self._grouped = grouped
        self._grace = grace
        self._handoff = handoff
        self._lock = threading.RLock()
        self._killer: threading.Thread | None = None

    def cancel(self) -> None:
        self.stop(RunCancelled("the subprocess was stopped: its run is cancelled"))

    def stop(self, reason: BaseException) -> None:
        with self._lock:
            if self.stopped_by or not self._alive():
                return
            self.stopped_by = reason
            if self._handoff:
                self._handoff.cancel()
            self._signal(kill=False)
            self._killer = threading.Thread(target=self._kill, name="otel-deadline-kill", daemon=True)
            self._killer.start()

    def wait_until_stopped(self) -> None:
        with self._lock:
            killer = self._killer
        if killer:
            killer.join()

    def _kill(self) -> None:
        give_up = time.monotonic() + self._grace
        while self._alive():
            if time.monotonic() >= give_up:
                return self._signal(kill=True)
            time.sleep(0.01)
        return None

    def _alive(self) -> bool:
        """A shell may be gone while what it started still holds the pipes."""
        if self._process.poll() is None:
            return True
        if self._grouped:
            with suppress(OSError):
                os.killpg(self._process.pid, 0)
                return True
        return False

    def _signal(self, *, kill: bool) -> None:
        with suppress(OSError):
            if self._grouped:
                os.killpg(self._process.pid, signal.SIGKILL if kill else signal.SIGTERM)
            elif kill:
                self._process.kill()
            else:
                self._process.terminate()
