"""The one `DeadlineSpanProcessor` that all instrumentors share, if the application has installed none of its own.

An instrumentor calls `acquire` when it is installed and `release` when it is undone. Receipts are sent from the first
`acquire` on. Stamping spans also needs a tracer provider, which the application may set up later, so the processor is
added to the provider by the first `attach` that finds one.
"""

import threading

from opentelemetry.trace import TracerProvider

from otel_deadline import _phoenix
from otel_deadline._guard import contain
from otel_deadline._runtime import backend as _backend
from otel_deadline.processor import DeadlineSpanProcessor, Stamper

__all__ = ["acquire", "attach", "release", "use_provider"]

_FLUSH_MILLIS = 1500


class _SharedProcessor(DeadlineSpanProcessor):
    def shutdown(self) -> None:
        """Outlive a provider that shuts down while the program runs on, as Logfire's does when it is reconfigured."""
        if self is _processor and threading.main_thread().is_alive():
            _attached_to.clear()
            self.force_flush(_FLUSH_MILLIS)
        else:
            super().shutdown()


_users: set[object] = set()
_processor: _SharedProcessor | None = None
_attached_to: list[TracerProvider] = []
_attaching = threading.Lock()


def acquire(user: object, tracer_provider: TracerProvider | None = None) -> None:
    """Install the processor, unless one is installed already.

    Args:
        user: Any hashable object, usually the instrumentor. The processor stays until each user has called `release`.
        tracer_provider: The provider whose spans are stamped. By default the global one.
    """
    global _processor
    _users.add(user)
    if not _backend.installed:
        _processor = _SharedProcessor(tracer_provider=tracer_provider)
        _attached_to.clear()
        if backend := _shared_backend():
            backend.before_span = attach
        attach()


def use_provider(tracer_provider: TracerProvider) -> None:
    """Open the spans of runs in `tracer_provider` from now on, and stamp its spans.

    `opentelemetry-instrument` installs the processor before the application can name its provider. This does nothing to
    a processor that the application installed itself.
    """
    if backend := _shared_backend():
        backend.move_to(tracer_provider)
    attach()


def attach() -> None:
    """Add the processor to the tracer provider, if there is one by now. Cheap to repeat, and never raises.

    Every run calls it. An adapter calls it as well if its framework starts spans before the run begins.
    """
    processor, backend = _processor, _shared_backend()
    if backend is None or (provider := backend.provider()) in _attached_to:
        return
    add = getattr(provider, "add_span_processor", None)  # The API's placeholder for a provider has none.
    if add and _attaching.acquire(blocking=False):  # Otherwise another thread is adding it.
        try:
            if provider not in _attached_to:
                _attached_to.append(provider)
                _phoenix.keep_default_exporter(Stamper)
                add(processor)
        except Exception as error:
            contain("add its processor to the tracer provider", error)
        finally:
            _attaching.release()


def release(user: object) -> None:
    """Undo `acquire` for `user`. After the last user, the processor is shut down."""
    global _processor
    _users.discard(user)
    if _processor and not _users:
        processor, _processor = _processor, None
        _attached_to.clear()
        processor.shutdown()


def _shared_backend() -> _backend.Backend | None:
    """None if there is no shared processor, or if it is disabled or shut down."""
    return _processor._backend if _processor else None
