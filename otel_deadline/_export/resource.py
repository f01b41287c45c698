"""The resource that receipts carry, kept so that no flush has to ask the tracer provider for it.

Some providers, such as Logfire's, hold one lock both while they flush their processors and while they give out their
resource. Asking such a provider from a flush, or from a thread that a flush waits for, would deadlock.
"""

import contextlib
import os
from collections.abc import Callable

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from otel_deadline._export.record import shareable


class ProviderResource:
    def __init__(self, provider: Callable[[], object]) -> None:
        """`provider` is called again and again, because the global provider may be set later."""
        self._provider = provider
        self._asked: tuple[object, int] | None = None
        self._known: dict[str, str] | None = None
        self.refresh()

    def refresh(self) -> None:
        """Ask a provider that is new to this process. Call it only on the application's thread, with no lock held."""
        asking = (provider := self._provider()), os.getpid()
        if asking != self._asked:
            if isinstance(resource := getattr(provider, "resource", None), Resource):
                self._known = shareable(resource.attributes)
            self._asked = asking

    def get(self) -> dict[str, str]:
        """The attributes that may leave the process. Safe on any thread and under any lock."""
        provider = self._provider()
        if type(provider) is TracerProvider:  # The SDK's own provider takes no lock for this.
            return shareable(provider.resource.attributes)
        if self._known is None:
            default = {"service.name": os.environ.get("OTEL_SERVICE_NAME") or "unknown_service"}
            with contextlib.suppress(Exception):  # `Resource.create` starts threads, which fails during an exit.
                default = shareable(Resource.create().attributes)
            self._known = self._known or default
        return self._known
