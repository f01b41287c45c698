"""Keeps Phoenix's own exporter in place when our processor is added to Phoenix's tracer provider.

That provider takes any added processor to replace the one that exports to Phoenix, and shuts that one down, unless it
is passed `replace_default_processor=False`. Ours exports no application spans, so it is never such a replacement. A
processor is not told when it is added, so the only way to pass the argument for the application is to wrap the method.
"""

import sys
from functools import wraps
from typing import Any

from otel_deadline._guard import contain

_wrapped: set[type] = set()


def keep_default_exporter(ours: type) -> None:
    """If Phoenix is imported, make adding an instance of `ours` harmless. Other calls are unchanged."""
    provider: Any = getattr(sys.modules.get("phoenix.otel"), "TracerProvider", None)
    if provider is None or provider in _wrapped:
        return
    _wrapped.add(provider)
    try:
        add = provider.add_span_processor
        # Older releases have no such argument, but their base class's method replaces nothing either.
        add_only = super(provider, provider).add_span_processor

        @wraps(add)
        def add_span_processor(self: Any, *args: Any, **kwargs: Any) -> Any:
            processor = args[0] if args else kwargs.get("span_processor")
            if isinstance(processor, ours) and not kwargs.get("replace_default_processor"):
                return add_only(self, processor)
            return add(self, *args, **kwargs)

        provider.add_span_processor = add_span_processor
    except Exception as error:
        contain("keep Phoenix's exporter in place", error)
