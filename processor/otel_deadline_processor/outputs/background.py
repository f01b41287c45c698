"""What the outputs that send from threads of their own have in common."""

import threading
from collections.abc import Callable, Iterable


class Background:
    """Runs each of the named `loops` on a thread, from `start` until `stop`.

    A loop returns once `_stopping` is set. `stop` waits for them for at most `last_call` seconds in all.
    """

    def __init__(self, loops: Iterable[tuple[str, Callable[[], None]]], last_call: float) -> None:
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=loop, name=name, daemon=True) for name, loop in loops]
        self._last_call = last_call

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Wait briefly for what is on its way. Whatever does not get through stays in the store."""
        self._stopping.set()
        for thread in self._threads:
            thread.join(self._last_call / len(self._threads))
