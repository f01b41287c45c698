"""A sender and a worker, each run as its own process, with the secret `MARK` in all that they handle.

The sender prints one JSON message for each job. The worker takes one message as its argument.
"""

import contextlib
import json
import os
import signal
import sys

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import otel_deadline as od

MARK = "XYZZYsecret"
TERMS = {"timeout": 3600, "estimate": 10}
JOBS = {
    "delivered": {},
    "empty-handed": {},
    "broken": {},
    "killed": {"stall_after": 2},
    "unclaimed": {"accept_within": 2},
}

tracer = trace.get_tracer("agent")


def call_model(run):
    """Returns the headers that an instrumented client would send to a third party."""
    headers = {}
    with tracer.start_as_current_span(f"chat {MARK}", attributes={"gen_ai.input.messages": MARK}) as span:
        span.add_event(MARK, {"payload": MARK})
        run.progress({"draft": f"{MARK} {os.getpid()}"})
        propagate.inject(headers)
    return headers


def send():
    for job, terms in JOBS.items():
        with od.run(f"request-{job}", expect=None, **TERMS) as run:
            headers = call_model(run)
            handoff = run.delegate(job, expect="report", **TERMS, **terms)
        print(json.dumps({"job": job, "operation": run.operation_id, "ticket": handoff.ticket, "headers": headers}))


def work(message):
    job = message["job"]
    with contextlib.suppress(OSError), od.accept(message["ticket"]) as run:
        print(json.dumps({"job": job, "headers": call_model(run)}), flush=True)
        if job == "broken":
            raise OSError(f"cannot write /home/{MARK}/report")
        if job == "killed":
            with run.effect(f"charge {MARK}"):
                trace.get_tracer_provider().force_flush()
                os.kill(os.getpid(), signal.SIGKILL)
        run.verify(lambda: job == "delivered", source="destination")


if __name__ == "__main__":
    provider = TracerProvider()  # its sampler and service name come from the standard variables
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    provider.add_span_processor(od.DeadlineSpanProcessor())
    trace.set_tracer_provider(provider)
    work(json.loads(sys.argv[1])) if sys.argv[1:] else send()
    provider.force_flush()
