"""Operations that several tests need."""

RUNNING = "[{at: 0, event: started, deadline: 300, estimate: 90, stall_after: 60}]"

VERIFIED = """
- {at: 0, event: started, deadline: 300, estimate: 90, outcome.expected: report}
- {at: 8, event: outcome_checked, outcome.verified: true, outcome.source: destination}
- {at: 10, event: stopped, stop.cause: natural_finish}
"""

HANDED_OFF = """
- {at: 0, event: started, deadline: 300, estimate: 90}
- {at: 1, event: delegated, handoff: h, estimate: 10, accept_within: 20}
- {at: 2, event: stopped, stop.cause: natural_finish}
- {at: 4, event: accepted, handoff: h}
- {at: 9, event: outcome_checked, handoff: h, outcome.verified: true, outcome.source: validator}
- {at: 10, event: stopped, handoff: h, stop.cause: natural_finish}
"""
