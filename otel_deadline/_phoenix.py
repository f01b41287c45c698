"""Keeps Phoenix's own exporter in place when our processor is added to Phoenix's tracer provider.

That provider takes any added processor to replace its default one, which exports to Phoenix, and shuts the default
down. Ours exports no application spans, so the application would silently lose its traces.

Wrapping the method would be too late: in `provider.add_span_processor(DeadlineSpanProcessor())`, Python looks the
method up before any of our code runs. But the method asks `self._default_processor` whether there is anything to
replace. So we make that attribute a property, which says "nothing" only to a call that is adding our processor.
"""

import sys
from typing import Any

_DEFAULT = "_default_processor"


def keep_default_exporter(ours: type) -> None:
    """If Phoenix is imported, make adding an instance of `ours` harmless. Other calls are unchanged."""
    provider_class = getattr(sys.modules.get("phoenix.otel"), "TracerProvider", None)
    if not isinstance(provider_class, type) or hasattr(provider_class, _DEFAULT):
        return

    def read(provider: object) -> Any:
        caller = sys._getframe(1)
        if caller.f_code.co_name == "add_span_processor":
            arguments = (*caller.f_locals.get("args", ()), *caller.f_locals.get("kwargs", {}).values())
            if any(isinstance(argument, ours) for argument in arguments):
                return None
        return vars(provider).get(_DEFAULT)

    def write(provider: object, value: Any) -> None:
        vars(provider)[_DEFAULT] = value

    setattr(provider_class, _DEFAULT, property(read, write))
