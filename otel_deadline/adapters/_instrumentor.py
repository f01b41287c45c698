"""The base class of the adapters' instrumentors: it keeps their options, and applies and undoes their patches."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Unpack

from opentelemetry import trace

from otel_deadline import shared_processor
from otel_deadline.adapters._extras import extra
from otel_deadline.integration import OptionArguments, Options

with extra("instrumentation"):
    from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
    from opentelemetry.instrumentation.utils import unwrap
    from wrapt import register_post_import_hook, wrap_function_wrapper

Wrapper = Callable[[Options, Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Takes the options, and then what wrapt gives: the method, its instance and its arguments."""
Patch = tuple[object, str, Wrapper]
"""A class or module, the name of its function to wrap, and the wrapper."""
LatePatch = tuple[str, str, Wrapper]
"""A module's name, the dotted name of a function in it, and the wrapper."""

STANDARD = ("tracer_provider", "meter_provider", "logger_provider", "skip_dep_check", "raise_exception_on_conflict")
"""The keyword arguments that every OpenTelemetry instrumentor accepts."""


class Instrumentor(BaseInstrumentor):
    """A subclass lists its `_patches`. They are in force between `instrument` and `uninstrument`."""

    options: Options

    def _patches(self) -> Iterable[Patch]:
        return ()

    def _late_patches(self) -> Iterable[LatePatch]:
        """Patches that wait until the program imports their module. A release that lacks the function goes without."""
        return ()

    def instrument(  # type: ignore[override]
        self, *, tracer_provider: trace.TracerProvider | None = None, **given: Unpack[OptionArguments]
    ) -> None:
        """Install the adapter, and a processor unless there is one. Calling it again replaces the options.

        Args:
            tracer_provider: Where runs open their spans. By default the global provider, even if it is set later.
            **given: The adapter's options, which docs/python-api.md lists.

        Raises:
            TypeError: An option is unknown or has the wrong type.
            ValueError: An option is out of range, such as a negative timeout.
        """
        standard: dict[str, Any] = {name: given.pop(name) for name in STANDARD if name in given}  # type: ignore[misc]
        self.options = Options(**given)
        if not self.is_instrumented_by_opentelemetry:
            super().instrument(tracer_provider=tracer_provider, **standard)
        if tracer_provider is not None:
            shared_processor.use_provider(tracer_provider)

    def _instrument(self, **kwargs: Any) -> None:
        shared_processor.acquire(self, kwargs["tracer_provider"])
        self._installation = installation = object()

        def wrapping(wrapper: Wrapper) -> Callable[..., Any]:
            def wrap(method: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
                # If another library has wrapped our wrapper, `uninstrument` cannot remove it, so it passes calls on.
                if self._installation is not installation:
                    return method(*args, **kwargs)
                shared_processor.attach()
                return wrapper(self.options, method, instance, args, kwargs)

            return wrap

        self._wrapped = [
            (owner, name, wrap_function_wrapper(owner, name, wrapping(wrapper)))
            for owner, name, wrapper in self._patches()
        ]

        def patch_late(path: str, wrapper: Wrapper, module: object) -> None:
            kind, _, name = path.rpartition(".")
            owner = getattr(module, kind, None) if kind else module
            if self._installation is installation and hasattr(owner, name):
                self._wrapped.append((owner, name, wrap_function_wrapper(owner, name, wrapping(wrapper))))

        for module, path, wrapper in self._late_patches():
            register_post_import_hook(partial(patch_late, path, wrapper), module)

    def _uninstrument(self, **kwargs: Any) -> None:
        self._installation = None
        for owner, name, ours in self._wrapped:
            if vars(owner).get(name) is ours:
                unwrap(owner, name)
        shared_processor.release(self)
