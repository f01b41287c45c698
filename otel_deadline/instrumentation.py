"""No code change: what `opentelemetry-instrument` loads. It imports no framework that the program does not."""

import importlib
import sys
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple, Unpack

from opentelemetry.trace import TracerProvider

from otel_deadline._guard import contain
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._instrumentor import Instrumentor
from otel_deadline.adapters._options import Given

with extra("instrumentation"):
    from wrapt import register_post_import_hook

__all__ = ["DeadlineInstrumentor"]


class _Adapter(NamedTuple):
    module: str
    instrumentor: str
    after: str
    """The framework's module whose import installs the adapter."""
    proof: str
    """A module that shows it to be the framework, and not a namesake."""


_ADAPTERS = [
    _Adapter("otel_deadline.adapters.pydantic_ai", "PydanticAIInstrumentor", "pydantic_ai", "pydantic_ai.agent"),
    _Adapter("otel_deadline.adapters.openai_agents", "OpenAIAgentsInstrumentor", "agents", "agents.run_context"),
    _Adapter("otel_deadline.adapters.langgraph", "LangGraphInstrumentor", "langgraph.pregel", "langgraph.pregel"),
    _Adapter("otel_deadline.adapters.celery", "CeleryInstrumentor", "celery.app", "celery.app.base"),
]


class DeadlineInstrumentor(Instrumentor):
    """Installs the processor, and each framework's adapter when the program imports that framework."""

    _hooked = False
    _installed: tuple[Any, ...] = ()

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def instrument(self, *, tracer_provider: TracerProvider | None = None, **given: Unpack[Given]) -> None:  # type: ignore[override]
        super().instrument(tracer_provider=tracer_provider, **given)
        for adapter in _ADAPTERS:
            self._install(adapter)
            if not self._hooked:
                register_post_import_hook(partial(self._install, adapter), adapter.after)
                # If it is the adapter that imports the framework, then the hook above comes too soon.
                register_post_import_hook(partial(self._install, adapter), adapter.module)
        self._hooked = True

    def _install(self, adapter: _Adapter, imported: object = None) -> None:
        if not (self.is_instrumented_by_opentelemetry and adapter.proof in sys.modules):
            return
        try:
            kind = getattr(importlib.import_module(adapter.module), adapter.instrumentor, None)
            if kind is None:
                return
            instrumentor = kind()
            if not instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.instrument()
                self._installed += (instrumentor,)
            if isinstance(instrumentor, Instrumentor) and instrumentor in self._installed:
                instrumentor._options = self._options
        except Exception as error:  # This runs inside the program's own import.
            contain(f"install its adapter for {adapter.after}, which may be too old", error)

    def _uninstrument(self, **kwargs: Any) -> None:
        installed, self._installed = self._installed, ()
        for instrumentor in installed:
            if instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.uninstrument()
        super()._uninstrument(**kwargs)
