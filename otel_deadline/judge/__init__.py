"""The judge: one pure function of an operation's receipts, its policy, its surroundings and the time.

To learn why a unit got its verdict, read `verdicts.py` from the top: the first row that holds decides.
`findings.py` has the facts that stand beside a verdict, and `facts.py` the words that both use.

Three things hold for any input. The order and repetition of receipts never matter. Nothing changes before
`Judgement.next_change`, because every question about the time goes through `timers.py`. Nothing recurses.
"""

from .calls import TOOL_TIMEOUTS, Call
from .findings import FINDINGS, URGENT_FINDINGS, needs_person, next_action
from .history import TermsLookup
from .operation import Caller, Judgement, Unit, judge
from .steadiness import Steady, still_steady
from .surroundings import Queues, Surroundings, WorkerStatus
from .verdicts import MAX_DEPTH, SUCCESSES, VERDICTS
from .waits import Wait

__all__ = [
    "FINDINGS",
    "MAX_DEPTH",
    "SUCCESSES",
    "TOOL_TIMEOUTS",
    "URGENT_FINDINGS",
    "VERDICTS",
    "Call",
    "Caller",
    "Judgement",
    "Queues",
    "Steady",
    "Surroundings",
    "TermsLookup",
    "Unit",
    "Wait",
    "WorkerStatus",
    "judge",
    "needs_person",
    "next_action",
    "still_steady",
]
