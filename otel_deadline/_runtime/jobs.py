"""Agent calls that the application has grouped without opening a run, as the OpenAI Agents SDK's `trace()` does.

Such a group may be one task, a batch, a chat or a whole server, and nothing says which. So its run has no deadline.
Each call is an inline handoff with the adapter's terms and a verdict of its own, and the run sees when they repeat.

| When | The run |
|---|---|
| The first call begins | Begins |
| No call is open | Waits for the application, and so is not stalled |
| No call has been open for a while | Stops as the last call did. An idle process may then be killed with no alarm |
| A call begins after that | Goes on in a new execution |
| The job has ended, and so have its calls | Stops as the last call did |
"""

import atexit
import functools
import threading
from contextlib import suppress

from otel_deadline._runtime import scope
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.terms import CheckedTerms, TermArguments
from otel_deadline.contract.vocabulary import PAUSES

_IDLE_SECONDS = 10.0
_MOST_CALLS = 200
_idle: set["Job"] = set()
job_scopes: set[str] = set()
"""The instrumentation scopes whose workflow spans stand for an installed adapter's jobs, and so make no run."""


@functools.cache
def _stop_idle_runs_at_exit() -> None:
    """Registered late, so that it runs before the processor shuts down."""

    @atexit.register
    def stop() -> None:
        for job in _idle.copy():
            job.end()


class Job:
    """Makes one operation of the agent calls that have it as their `job`, if they begin outside any run.

    Args:
        task: The name of the operation's run.
    """

    def __init__(self, task: str) -> None:
        self._task = task
        self._lock = threading.RLock()
        self._run: Run | None = None
        self._calls = self._open_calls = 0
        self._ended = False
        self._last = Stop("natural_finish")
        self._wait: tuple[str, threading.Timer] | None = None

    @property
    def is_full(self) -> bool:
        """Whether it has had so many calls that it should be ended, and a new job should take the next one."""
        return self._calls >= _MOST_CALLS

    def end(self) -> None:
        """Say that no more calls will begin. The run stops once those that are open have ended."""
        with self._lock:
            self._ended = True
            self._stop_if_idle()

    def _begin_call(self, agent: str, terms: TermArguments, enforce: bool) -> Run:
        with self._lock:
            self._end_wait()
            if self._run is None or self._run._writer.inherited:
                shared: TermArguments = {"stall_after": terms.get("stall_after"), "ref": terms.get("ref")}
                self._run = scope.run(self._task, expect=None, detached=True, enforce=False, **shared).open()
            elif self._run._closed:
                self._run = scope.resume(self._run.ticket, enforce=False).open()
            self._calls += 1
            self._open_calls += 1
            return scope.inline(CheckedTerms.check(agent, None, terms), enforce, self._run)

    def _end_call(self, stop: Stop) -> None:
        with self._lock:
            self._open_calls -= 1
            self._last = Stop("natural_finish") if stop.cause in PAUSES else stop._replace(steps=None, done_at=None)
            if self._ended:
                self._stop_if_idle()
            elif not self._open_calls and (run := self._run):
                timer = threading.Timer(_IDLE_SECONDS, self._stop_if_idle)
                timer.name, timer.daemon = "otel-deadline-idle", True
                self._wait = run._open_wait(run._wait_facts("dependency", "next call")), timer
                _idle.add(self)
                _stop_idle_runs_at_exit()
                with suppress(RuntimeError):  # The interpreter is shutting down, or is out of threads.
                    timer.start()

    def _end_wait(self) -> None:
        if self._wait and self._run:
            (wait, timer), self._wait = self._wait, None
            timer.cancel()
            _idle.discard(self)
            if not self._run._writer.inherited:
                self._run._close_wait(wait)

    def _stop_if_idle(self) -> None:
        with self._lock:
            if self._run and not self._open_calls:
                self._end_wait()
                self._run._stop = self._last
                self._run.close()


class JobOfRun(Job):
    """The job of a run that is read from a workflow's or an agent's span, and that ends with that span."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.task)
        self._of_span = run

    def _begin_call(self, agent: str, terms: TermArguments, enforce: bool) -> Run:
        return scope.inline(CheckedTerms.check(agent, None, terms), enforce or self._of_span.enforce, self._of_span)

    def _end_call(self, stop: Stop) -> None:
        pass
