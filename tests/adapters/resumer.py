"""The other process: it approves a paused agent, and prints the operation and deadline that its tool found."""

import pickle
import sys

import otel_deadline as od

from .drivers import SECRET, Spec, driver

framework, ticket, paused = pickle.load(sys.stdin.buffer)
kind = driver(framework)
kind.instrumentor().instrument(timeout=5)
tools = {"search": str, "pay": lambda item: print(od.current().operation_id, od.current().deadline.isoformat())}
with od.resume(ticket) as run:
    kind(Spec([SECRET], tools, approve=("pay",))).call("async", paused)
    run.verify(True)
