"""The SDK's one place for forks, exits and a machine's sleep. It installs no signal handler.

| The process ends by                                         | Its last receipts are sent                |
|-------------------------------------------------------------|-------------------------------------------|
| A normal exit                                               | By an `atexit` handler                    |
| `os._exit`: RQ, Celery, forked `multiprocessing` workers    | By a wrapper around `os._exit`            |
| `Pool.terminate()`, which ends every `with Pool()` block    | Before the task returns: `is_pool_worker` |
| Any other signal                                            | From the spool, by another process        |
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

after_fork: list[Callable[[], None]] = []
"""Called in a forked child, which has none of its parent's threads and must not use its locks or files."""

after_sleep: list[Callable[[], None]] = []
"""Called on the sender's thread, within seconds after the machine has slept. A timed wait does not count that time."""

import_lock = threading.RLock()
"""Held while the sender imports. A fork waits for it, since a child would hang on a half-imported module."""

has_forked = False
"""Whether this process has had a child that inherited its runs, and so may finish them after this one has ended."""

_pid = os.getpid()
_clock_offset = time.time() - time.monotonic()


def check_for_fork() -> None:
    """Run the `after_fork` callbacks if this is a new process. Servers written in C fork without Python's hooks."""
    global _pid, import_lock, has_forked
    if _pid != os.getpid():
        _pid, import_lock, has_forked = os.getpid(), threading.RLock(), False
        for callback in after_fork:
            callback()


def check_for_sleep() -> bool:
    """If the wall clock has leapt ahead since the last check, run the `after_sleep` callbacks and return True."""
    global _clock_offset
    before, _clock_offset = _clock_offset, time.time() - time.monotonic()
    if _clock_offset - before < 1:
        return False
    for callback in after_sleep:
        callback()
    return True


def call_before_os_exit(callback: Callable[[], None]) -> None:
    """Wrap `os._exit`, for which Python has no hook."""
    real_exit = os._exit

    def _exit(status: int) -> NoReturn:
        try:
            if _pid == os.getpid():  # Otherwise this is a fork that has written nothing.
                callback()
        finally:
            real_exit(status)

    _exit.__module__, _exit.__qualname__ = "os", "_exit"  # So that it can still be pickled.
    os._exit = _exit


def is_exiting() -> bool:
    """Whether this is an `atexit` handler. Python marks the main thread as ended before it runs those."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def is_pool_worker() -> bool:
    """Whether this is a worker of `multiprocessing.Pool`, which may be killed as soon as it has returned a result."""
    module = sys.modules.get("multiprocessing.process")
    if module is None:
        return False
    process = module.current_process()
    # Celery's workers have the same name but another class, and end by `os._exit`.
    return isinstance(process, module.BaseProcess) and "PoolWorker" in process.name


def _before_fork() -> None:
    import_lock.acquire(timeout=10)


def _after_fork_in_parent() -> None:
    global has_forked
    has_forked = True
    with contextlib.suppress(RuntimeError):  # `_before_fork` timed out, so the lock is not ours.
        import_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=check_for_fork)
