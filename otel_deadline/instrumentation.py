"""The instrumentor that `opentelemetry-instrument` loads, for programs that are not changed at all.

It imports no framework itself. Import hooks install each adapter when the program imports that adapter's framework.
"""

import importlib
import sys
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, NamedTuple, Unpack

from opentelemetry import trace
from opentelemetry.trace import TracerProvider

from otel_deadline import shared_processor
from otel_deadline._guard import contain
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._instrumentor import Instrumentor, Patch
from otel_deadline.integration import OptionArguments, Options

with extra("instrumentation"):
    from wrapt import register_post_import_hook

__all__ = ["DeadlineInstrumentor"]


class _Adapter(NamedTuple):
    module: str
    instrumentor: str
    trigger: str
    """The framework's module whose import installs the adapter."""
    marker: str
    """A module that only the real framework has. A program may have its own module called `agents`, for example."""


_ADAPTERS = [
    _Adapter("otel_deadline.adapters.pydantic_ai", "PydanticAIInstrumentor", "pydantic_ai", "pydantic_ai.agent"),
    _Adapter("otel_deadline.adapters.openai_agents", "OpenAIAgentsInstrumentor", "agents", "agents.run_context"),
    _Adapter("otel_deadline.adapters.langgraph", "LangGraphInstrumentor", "langgraph.pregel", "langgraph.pregel"),
    _Adapter("otel_deadline.adapters.smolagents", "SmolagentsInstrumentor", "smolagents", "smolagents.agents"),
    _Adapter("otel_deadline.adapters.crewai", "CrewAIInstrumentor", "crewai", "crewai.crew"),
    _Adapter(
        "otel_deadline.adapters.llamaindex",
        "LlamaIndexInstrumentor",
        "llama_index.core.agent.workflow",
        "llama_index.core.agent.workflow",
    ),
    _Adapter(
        "otel_deadline.adapters.agent_framework", "AgentFrameworkInstrumentor", "agent_framework", "agent_framework"
    ),
    _Adapter("otel_deadline.adapters.adk", "ADKInstrumentor", "google.adk.runners", "google.adk.runners"),
    _Adapter("otel_deadline.adapters.celery", "CeleryInstrumentor", "celery.app", "celery.app.base"),
]


def _set_provider(options: Options, method: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Join a provider that the program sets up later, since an agent without an adapter shows only in its spans."""
    method(*args, **kwargs)
    shared_processor.attach()


class DeadlineInstrumentor(Instrumentor):
    """Installs the processor, and each framework's adapter when the program imports that framework."""

    _hooked = False
    _installed: tuple[Any, ...] = ()
    _too_old: frozenset[_Adapter] = frozenset()
    """The adapters whose framework is below their floor. That has been logged, and is not tried again."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _patches(self) -> Iterable[Patch]:
        return [(trace, "set_tracer_provider", _set_provider)]

    def instrument(self, *, tracer_provider: TracerProvider | None = None, **given: Unpack[OptionArguments]) -> None:  # type: ignore[override]
        """Install the processor and the adapters. Calling it again replaces the options.

        Args:
            tracer_provider: Your provider, if it is not the global one.
            **given: The options of `integration.Options`.

        Raises:
            TypeError, ValueError: An option is unknown, of the wrong type, or out of range.
        """
        super().instrument(tracer_provider=tracer_provider, **given)
        for adapter in _ADAPTERS:
            self._install(adapter)
            if not self._hooked:
                register_post_import_hook(partial(self._install, adapter), adapter.trigger)
                # If the program imports the adapter first, the hook above runs while the adapter is half imported and
                # finds no instrumentor in it. This one runs when that import is complete.
                register_post_import_hook(partial(self._install, adapter), adapter.module)
        self._hooked = True

    def _install(self, adapter: _Adapter, imported: object = None) -> None:
        if not self.is_instrumented_by_opentelemetry or adapter.marker not in sys.modules:
            return
        try:
            kind = getattr(importlib.import_module(adapter.module), adapter.instrumentor, None)
            if kind is None or adapter in self._too_old:
                return
            instrumentor = kind()
            if not instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.instrument()  # Below the floor it logs the release that it needs, and does nothing.
                if not instrumentor.is_instrumented_by_opentelemetry:
                    self._too_old |= {adapter}
                    return
                self._installed += (instrumentor,)
            if isinstance(instrumentor, Instrumentor) and instrumentor in self._installed:
                instrumentor.options = self.options
        except Exception as error:  # Raising would break the program's own import statement.
            contain(f"install its adapter for {adapter.trigger}, which may be too old", error)

    def _uninstrument(self, **kwargs: Any) -> None:
        installed, self._installed = self._installed, ()
        for instrumentor in installed:
            if instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.uninstrument()
        super()._uninstrument(**kwargs)
