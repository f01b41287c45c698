"""An application that runs beside a tracing library: `python agent.py LIBRARY SET_UP...`, each SET_UP being code."""

import sys


def _only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        print("refused a connection to", arguments[0], file=sys.stderr)
        raise OSError("only loopback is allowed")


sys.addaudithook(_only_loopback)
library, *set_up = sys.argv[1:]
names = {}
for code in set_up:
    exec(code, names)

from opentelemetry import trace  # noqa: E402

import otel_deadline as od  # noqa: E402

provider = names.get("provider") or trace.get_tracer_provider()


def span(name):
    if library == "logfire":
        return names["logfire"].span(name)
    if library == "langfuse":
        return names["langfuse"].start_as_current_observation(name=name)
    return provider.get_tracer("application").start_as_current_span(name)


with span("before"):
    pass
with od.run("job", timeout=600, expect="report") as run:
    with span("inside"):
        pass
    run.verify(lambda: True)
assert provider.force_flush() is not False
print("flushed", run.operation_id, flush=True)
input()

with od.run("last job", timeout=600, expect=None) as run, span("at exit"):
    print("exiting", run.operation_id)
