"""Deadlines, receipts and verified outcomes for agent runs."""

from otel_deadline._blocks import Effect, Step
from otel_deadline._causes import BudgetExhausted, RunCancelled, register_cause
from otel_deadline._context import bind, current
from otel_deadline._execution import Handoff
from otel_deadline._processor import DeadlineSpanProcessor
from otel_deadline._remote import cancel, reconcile, reject, verify
from otel_deadline._run import Run
from otel_deadline._scope import Scope, accept, resume, run
from otel_deadline._verify import Outcome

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
