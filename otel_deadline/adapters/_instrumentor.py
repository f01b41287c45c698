"""What the instrumentors share: their options, their patches, and a processor if the application has none."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack

from opentelemetry import trace

from otel_deadline._runtime import sink as _sink
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._options import Given, Options
from otel_deadline.processor import DeadlineSpanProcessor

with extra("instrumentation"):
    from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
    from opentelemetry.instrumentation.utils import unwrap
    from wrapt import wrap_function_wrapper

Wrapper = Callable[[Options, Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Takes the options, and then what wrapt gives: the method, its instance and its arguments."""
Patch = tuple[object, str, Wrapper]

STANDARD = ("tracer_provider", "meter_provider", "logger_provider", "skip_dep_check", "raise_exception_on_conflict")


class _Shared:
    """The one processor that instrumentors install, kept until the last of them is undone."""

    def __init__(self) -> None:
        self._users: set[object] = set()
        self._processor: DeadlineSpanProcessor | None = None
        self._homeless = False

    def acquire(self, user: object, provider: trace.TracerProvider | None) -> None:
        self._users.add(user)
        if not _sink.installed:
            self._processor, self._homeless = DeadlineSpanProcessor(tracer_provider=provider), True
            if sink := self._processor._sink:
                sink.before_span = self.settle
            self.settle()

    def move_to(self, provider: trace.TracerProvider) -> None:
        """`opentelemetry-instrument` installs us before the application can name its provider."""
        if self._processor and (sink := self._processor._sink) and sink.provider() is not provider:
            sink.move_to(provider)
            self._homeless = True
        self.settle()

    def settle(self) -> None:
        """Join the provider as soon as there is one: an application may set its own up after we are installed."""
        if self._homeless and self._processor and (sink := self._processor._sink):
            add = getattr(sink.provider(), "add_span_processor", None)
            if add:
                self._homeless = False
                add(self._processor)

    def release(self, user: object) -> None:
        self._users.discard(user)
        if self._processor and not self._users:
            self._processor.shutdown()
            self._processor = None


_shared = _Shared()


class Instrumentor(BaseInstrumentor):
    _options: Options

    def _patches(self) -> Iterable[Patch]:
        return ()

    def instrument(self, *, tracer_provider: trace.TracerProvider | None = None, **given: Unpack[Given]) -> None:  # type: ignore[override]
        """Install the adapter, and a processor unless there is one. Calling it again replaces the options."""
        standard: dict[str, Any] = {name: given.pop(name) for name in STANDARD if name in given}  # type: ignore[misc]
        self._options = Options(**given)
        if not self.is_instrumented_by_opentelemetry:
            super().instrument(tracer_provider=tracer_provider, **standard)
        if tracer_provider is not None:
            _shared.move_to(tracer_provider)

    def _instrument(self, **kwargs: Any) -> None:
        _shared.acquire(self, kwargs["tracer_provider"])
        self._turn = turn = object()

        def wrapping(wrapper: Wrapper) -> Callable[..., Any]:
            def wrap(method: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
                if self._turn is not turn:  # Undone, but another library has wrapped it since.
                    return method(*args, **kwargs)
                _shared.settle()
                return wrapper(self._options, method, instance, args, kwargs)

            return wrap

        self._wrapped = [
            (owner, name, wrap_function_wrapper(owner, name, wrapping(wrapper)))
            for owner, name, wrapper in self._patches()
        ]

    def _uninstrument(self, **kwargs: Any) -> None:
        self._turn = None
        for owner, name, ours in self._wrapped:
            if vars(owner).get(name) is ours:
                unwrap(owner, name)
        _shared.release(self)
