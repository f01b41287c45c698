# Each finding, on both sides of its boundary. ../cases.py describes the notation.

checked_at_the_deadline:
  receipts:
    - {at: 0, event: started, deadline: 10}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 5, event: stopped, handoff: h1, stop.cause: natural_finish}
    - {at: 9.999, event: outcome_checked, handoff: h1, outcome.verified: true, outcome.source: human}
    - {at: 5, event: stopped, stop.cause: natural_finish}
    - {at: 10, event: outcome_checked, outcome.verified: true, outcome.source: human}
  expect:
    - {at: 20, is: complete/verified, findings: [late]}
    - {at: 20, handoff: h1, is: complete/verified}

stopped_at_the_deadline:
  receipts:
    - {at: 0, event: started, deadline: 10}
    - {at: 5, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 10, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 20, is: complete/verified, findings: [late]}

late_duplicate_is_not_late:
  receipts:
    - {at: 0, event: started, deadline: 10}
    - {at: 1, event: started, by: b}
    - {at: 4, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 5, event: stopped, stop.cause: natural_finish}
    - {at: 20, event: stopped, by: b, stop.cause: natural_finish}
  expect:
    - {at: 30, is: complete/verified}

late_through_a_handoff:
  receipts:
    - {at: 0, event: started, deadline: 900}
    - {at: 1, event: delegated, handoff: h1, deadline: 10}
    - {at: 2, event: stopped, stop.cause: natural_finish}
    - {at: 3, event: accepted, handoff: h1}
    - {at: 20, event: outcome_checked, handoff: h1, outcome.verified: true, outcome.source: human}
    - {at: 21, event: stopped, handoff: h1, stop.cause: natural_finish}
  expect:
    - {at: 30, is: complete/handoff, findings: [late]}

late_handoff_of_a_verified_parent:
  receipts:
    - {at: 0, event: started, deadline: 900}
    - {at: 1, event: delegated, handoff: h1, deadline: 10}
    - {at: 3, event: accepted, handoff: h1}
    - {at: 20, event: outcome_checked, handoff: h1, outcome.verified: true, outcome.source: human}
    - {at: 21, event: stopped, handoff: h1, stop.cause: natural_finish}
    - {at: 22, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 23, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 30, is: complete/verified}

verified_with_a_handoff_out:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 3, event: stopped, stop.cause: natural_finish}
    - {at: 10, event: cancel_requested, handoff: h1, by: x}
  expect:
    - {at: 9, is: complete/verified, findings: [incomplete_handoffs]}
    - {at: 10, is: complete/verified}

outcome_no_longer_present:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 2, event: stopped, stop.cause: error}
    - {at: 5, event: outcome_checked, by: v, outcome.verified: false, outcome.source: human}
  expect:
    - {at: 4, is: failed/error, findings: [outcome_present]}
    - {at: 5, is: failed/error}

pause_is_no_stop_for_findings:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 2, event: effect, effect.state: started, effect.key: k}
    - {at: 3, event: stopped, stop.cause: retrying}
  expect:
    - {at: 9, is: uncertain/no_deadline}

deadline_restated:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 1, event: started, by: b, deadline: 901}
    - {at: 2, event: started, by: c, deadline: 50}
    - {at: 3, event: started, by: d, deadline: 900}
    - {at: 9, event: started, by: e, deadline: 901.001}
  expect:
    - {at: 8, is: working/on_track}
    - {at: 9, is: working/on_track, findings: [deadline_reset]}

deadline_first_stated_on_restart:
  receipts:
    - {at: 0, event: started, estimate: 9}
    - {at: 1, event: started, by: b, deadline: 900}
  expect:
    - {at: 9, is: working/on_track}

recipients_later_deadline_is_no_reset:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, deadline: 100, estimate: 9}
    - {at: 2, event: accepted, handoff: h1, deadline: 900}
  expect:
    - {at: 9, handoff: h1, is: working/on_track}
    - {at: 100, handoff: h1, is: deadline_exceeded/running}

older_execution_starts_an_effect:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: effect, effect.state: started, effect.key: a}
    - {at: 5, event: started, by: b}
    - {at: 5, event: progress, progress.changed: true}
    - {at: 6, event: effect, effect.state: committed, effect.key: a}
    - {at: 9, event: effect, effect.state: started, effect.key: b}
  expect:
    - {at: 8, is: uncertain/no_deadline}
    - {at: 9, is: uncertain/no_deadline, findings: [overlapping_executions]}

replaced_handoff_carries_on:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: effect, handoff: h1, effect.state: started, effect.key: k}
    - {at: 5, event: delegated, handoff: h2, handoff.replaces: h1}
    - {at: 9, event: progress, handoff: h1, progress.changed: false}
  expect:
    - {at: 8, handoff: h1, is: bounded_stop/replaced, findings: [unreconciled_effect]}
    - {at: 9, handoff: h1, is: bounded_stop/replaced, findings: [overlapping_executions, unreconciled_effect]}

cancel_acknowledged_late:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 10, event: cancel_requested, handoff: h1}
    - {at: 20, event: cancel_requested, handoff: h1}
    - {at: 90, event: stopped, handoff: h1, stop.cause: cancelled}
  expect:
    - {at: 40, handoff: h1, is: uncertain/no_deadline}
    - {at: 40.001, handoff: h1, is: uncertain/no_deadline, findings: [cancel_unacknowledged]}
    - {at: 90, handoff: h1, is: bounded_stop/cancelled}

work_after_the_deadline:
  receipts:
    - {at: 0, event: started, deadline: 10}
    - {at: 40, event: progress, progress.changed: true}
    - {at: 40.001, event: progress, progress.changed: false}
  expect:
    - {at: 40, is: deadline_exceeded/running}
    - {at: 41, is: deadline_exceeded/running, findings: [work_after_stop]}

work_after_a_cancel:
  receipts:
    - {at: 0, event: started}
    - {at: 10, event: cancel_requested, by: x}
    - {at: 40, event: progress, progress.changed: true}
    - {at: 41, event: progress, progress.changed: true}
  expect:
    - {at: 40, is: uncertain/no_deadline}
    - {at: 41, is: uncertain/no_deadline, findings: [cancel_unacknowledged, work_after_stop]}

work_after_its_own_stop:
  receipts:
    - {at: 0, event: started}
    - {at: 10, event: stopped, stop.cause: error}
    - {at: 40, event: progress, progress.changed: true}
    - {at: 50, event: effect, effect.state: committed, effect.key: a}
    - {at: 60, event: effect, effect.state: started, effect.key: b}
  expect:
    - {at: 59, is: failed/error}
    - {at: 60, is: failed/error, findings: [unreconciled_effect, work_after_stop]}

retry_is_no_work_after_stop:
  receipts:
    - {at: 0, event: started}
    - {at: 10, event: stopped, stop.cause: error}
    - {at: 90, event: started, by: b}
    - {at: 99, event: progress, by: b, progress.changed: true}
  expect:
    - {at: 99, is: uncertain/no_deadline}

work_after_the_parents_timeout:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: delegated, handoff: h2, handoff.parent_id: h1}
    - {at: 4, event: accepted, handoff: h2}
    - {at: 10, event: stopped, stop.cause: timeout}
    - {at: 40, event: progress, handoff: h1, progress.changed: true}
    - {at: 41, event: progress, handoff: h1, progress.changed: true}
    - {at: 41, event: progress, handoff: h2, progress.changed: true}
  expect:
    - {at: 40, handoff: h1, is: uncertain/no_deadline}
    - {at: 41, handoff: h1, is: uncertain/no_deadline, findings: [work_after_stop]}
    - {at: 41, handoff: h2, is: uncertain/no_deadline}

work_after_the_parents_error:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 10, event: stopped, stop.cause: error}
    - {at: 99, event: progress, handoff: h1, progress.changed: true}
  expect:
    - {at: 99, handoff: h1, is: uncertain/no_deadline}

effect_in_flight:
  receipts:
    - {at: 0, event: started, deadline: 500, stall_after: 100, estimate: 9}
    - {at: 1, event: effect, effect.state: started, effect.key: k, effect.idempotent: true}
  expect:
    - {at: 100, is: working/on_track}
    - {at: 101, is: stalled/silent, findings: [unreconciled_effect]}
    - {at: 500, is: deadline_exceeded/running, findings: [unreconciled_effect]}

effect_in_flight_and_short_of_time:
  receipts:
    - {at: 0, event: started, deadline: 500, stall_after: 100, estimate: 900}
    - {at: 1, event: effect, effect.state: started, effect.key: k}
  expect:
    - {at: 100, is: timeout_risk/budget_short}
    - {at: 101, is: timeout_risk/budget_short, findings: [no_movement, unreconciled_effect]}

effect_settled_by_another_unit:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: effect, handoff: h1, effect.state: started, effect.key: k}
    - {at: 4, event: stopped, handoff: h1, stop.cause: error}
    - {at: 9, event: effect, effect.state: absent, effect.key: k}
    - {at: 10, event: effect, effect.state: started, effect.key: k}
    - {at: 11, event: stopped, stop.cause: error}
  expect:
    - {at: 8, handoff: h1, is: failed/error, findings: [unreconciled_effect]}
    - {at: 20, handoff: h1, is: failed/error}
    - {at: 20, is: failed/error, findings: [unreconciled_effect]}

committed_effect_started_again:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: effect, effect.state: started, effect.key: k}
    - {at: 2, event: effect, effect.state: committed, effect.key: k}
    - {at: 3, event: delegated, handoff: h1}
    - {at: 4, event: accepted, handoff: h1}
    - {at: 5, event: effect, handoff: h1, effect.state: started, effect.key: k}
  expect:
    - {at: 9, handoff: h1, is: uncertain/no_deadline, findings: [unsafe_retry]}
    - {at: 9, is: uncertain/no_deadline}

idempotent_effect_started_again:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: effect, effect.state: started, effect.key: k, effect.idempotent: true}
    - {at: 2, event: effect, effect.state: started, effect.key: k, effect.idempotent: true}
    - {at: 3, event: effect, effect.state: started, effect.key: other}
  expect:
    - {at: 9, is: uncertain/no_deadline}
