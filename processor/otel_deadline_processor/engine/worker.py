"""The one thread that decodes, stores and judges.

It takes turns: one sweep, then the queued jobs until the next sweep is due. Requests that arrive together share a
commit. Under load, requests and sweeps get equal time. If the judge still falls behind, sweeps go first, so that
senders are slowed down and verdicts stay current. There is only one thread because, under the GIL, a second busy one
would only slow it. An idle stage sweeps less often, until a request or a reader comes.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from math import inf
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from otel_deadline_processor.engine.stage import IDLE_FOR, Stage
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.ingest import Batch

_log = logging.getLogger(__name__)

_T = TypeVar("_T")

_INTERNAL_ERROR = "internal error"
_SWEEP_EVERY = 0.25
_GATHER_FOR = 0.05
"""The most seconds spent decoding the requests that share one commit."""
_RECEIPTS_A_COMMIT = 10_000
_LULL = 0.005
"""If no request comes for this many seconds, a sweep that has more to do goes on early."""


class _Job(NamedTuple):
    future: "Future[Any]"
    work: Callable[[], Any]
    gives_batch: bool = False


class Worker:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._stopping = False
        self._unswept = False
        self._sweep_began = -inf
        self._thread = threading.Thread(target=self._work, name="stage", daemon=True)
        self._logged: dict[str, str] = {}

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Finish the jobs already given, then close the store."""
        self.call(lambda: setattr(self, "_stopping", True))
        self._thread.join()

    def ingest(self, decode: Callable[[], Batch]) -> "Future[Batch]":
        """Run `decode` on the worker and store its batch. The future ends after the commit, or with `Unavailable`."""
        return self._submit(_Job(Future(), decode, gives_batch=True))

    def call(self, work: Callable[[], _T]) -> "Future[_T]":
        """Run `work` on the worker, which owns the store's writing connection."""
        return self._submit(_Job(Future(), work))

    def catch_up(self) -> "Future[None]":
        """Judge what has been acknowledged, so that a reader sees its own writes, and an idle stage's present time."""

        def sweep_if_stale() -> None:
            if self._unswept or (self._stage.idle and time.monotonic() > self._sweep_began + _SWEEP_EVERY):
                self._sweep()

        return self.call(sweep_if_stale)

    def _submit(self, job: _Job) -> "Future[Any]":
        self._jobs.put(job)
        return job.future

    def _work(self) -> None:
        while not self._stopping:
            more = self._sweep()
            if more and self._stage.behind:
                continue
            ended = time.monotonic()
            sweep_at = ended + (ended - self._sweep_began if more else _SWEEP_EVERY)
            while not self._stopping and (left := self._unless_idle(sweep_at) - time.monotonic()) > 0:
                if not self._serve(wait=_LULL if more else left):
                    break
        self._sweep()
        self._stage.db.close()

    def _unless_idle(self, sweep_at: float) -> float:
        """When to sweep next: at `sweep_at`, or later if there would be nothing to do."""
        return self._sweep_began + IDLE_FOR if self._stage.idle and not self._unswept else sweep_at

    def _serve(self, wait: float) -> bool:
        """Do the next job and those that follow at once. Return whether one came within `wait` seconds."""
        decoded: list[tuple[Future[Batch], Batch]] = []
        until, receipts = inf, 0
        while time.monotonic() < until and receipts < _RECEIPTS_A_COMMIT:
            try:
                future, work, gives_batch = self._jobs.get(timeout=wait)
            except Empty:
                break
            wait, until = 0, min(until, time.monotonic() + _GATHER_FOR)
            if not future.set_running_or_notify_cancel():
                continue
            try:
                result = work()
            except Exception as error:
                future.set_exception(error)
                continue
            if gives_batch:
                decoded.append((future, result))
                receipts += sum(map(len, result.receipts.values()))
            else:
                future.set_result(result)
        if decoded:
            self._commit(decoded)
        return until < inf

    def _commit(self, decoded: list[tuple["Future[Batch]", Batch]]) -> None:
        self._attempt("store receipts", lambda: self._stage.take([batch for _, batch in decoded]))
        self._unswept = True
        if self._stage.fault == _INTERNAL_ERROR and len(decoded) > 1:  # One request must not fail the others.
            for request in decoded:
                self._commit([request])
            return
        for future, batch in decoded:
            if self._stage.fault:
                future.set_exception(Unavailable(self._stage.fault))
            else:
                future.set_result(batch)

    def _sweep(self) -> bool:
        self._sweep_began = time.monotonic()
        self._unswept = more = bool(self._attempt("sweep", self._stage.sweep))
        return more

    def _attempt(self, action: str, work: Callable[[], _T]) -> _T | None:
        """Run `work`. If it raises, hold the timers, log the fault unless it is a repeat, and return None."""
        try:
            result = work()
        except Exception as error:
            expected = isinstance(error, Unavailable)
            fault = str(error) if expected else _INTERNAL_ERROR
            if self._logged.get(action) != fault:
                _log.error("cannot %s, and will keep trying: %s", action, fault, exc_info=not expected)
            self._stage.fault = self._logged[action] = fault
            self._stage.interrupt()
            return None
        self._stage.fault = None
        if self._logged.pop(action, None):
            _log.info("able to %s again", action)
        return result
