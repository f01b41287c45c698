"""Deadlines, receipts and verified outcomes for agent runs."""

from otel_deadline._runtime.base_run import Handoff
from otel_deadline._runtime.blocks import Effect, Step
from otel_deadline._runtime.causes import BudgetExhausted, RunCancelled, register_cause
from otel_deadline._runtime.context import bind
from otel_deadline._runtime.remote import cancel, reconcile, reject, verify
from otel_deadline._runtime.run import Run, current
from otel_deadline._runtime.scope import Scope, accept, resume, run
from otel_deadline._runtime.tool_calls import ToolStep
from otel_deadline._runtime.verify import Outcome
from otel_deadline.processor import DeadlineSpanProcessor

__all__ = [
    "BudgetExhausted",
    "DeadlineSpanProcessor",
    "Effect",
    "Handoff",
    "Outcome",
    "Run",
    "RunCancelled",
    "Scope",
    "Step",
    "ToolStep",
    "accept",
    "bind",
    "cancel",
    "current",
    "reconcile",
    "register_cause",
    "reject",
    "resume",
    "run",
    "verify",
]
