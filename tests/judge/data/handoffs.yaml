# Acceptance, replacement, cancellation and what a parent inherits. ../cases.py describes the notation.

rejected_then_accepted:
  receipts:
    - {at: 0, event: started, deadline: 900}
    - {at: 1, event: delegated, handoff: h1, estimate: 9}
    - {at: 2, event: rejected, handoff: h1}
    - {at: 5, event: accepted, handoff: h1, by: b}
  expect:
    - {at: 4, handoff: h1, is: failed/rejected}
    - {at: 9, handoff: h1, is: working/on_track}

rejection_beats_replacement:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: rejected, handoff: h1}
    - {at: 3, event: delegated, handoff: h2, handoff.replaces: h1}
  expect:
    - {at: 9, handoff: h1, is: failed/rejected}

replaced_after_it_stopped:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: stopped, handoff: h1, stop.cause: token_limit}
    - {at: 4, event: delegated, handoff: h2, handoff.replaces: h1}
    - {at: 5, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 9, handoff: h1, is: bounded_stop/token_limit}
    - {at: 9, is: pending/handoff}

replaces_itself:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, handoff.replaces: h1}
  expect:
    - {at: 122, handoff: h1, is: orphaned/never_accepted}

own_parent:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, by: run, handoff.parent_id: h1}
    - {at: 2, event: delegated, handoff: h2, by: run, handoff.parent_id: h1}
  expect:
    - {at: 9, handoff: h1, is: uncertain/contradiction}
    - {at: 9, handoff: h2, is: uncertain/contradiction}

parent_unknown:
  receipts:
    - {at: 0, event: started, deadline: 50, outcome.expected: none}
    - {at: 1, event: delegated, handoff: h2, handoff.parent_id: h1, estimate: 9}
    - {at: 2, event: accepted, handoff: h2}
    - {at: 3, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 9, handoff: h2, is: working/on_track}
    - {at: 50, handoff: h2, is: deadline_exceeded/running}
    - {at: 50, is: unverified/nothing_expected}

no_run_at_all:
  receipts:
    - {at: 1, event: delegated, handoff: h1, deadline: 50, estimate: 9}
    - {at: 2, event: accepted, handoff: h1}
  expect:
    - {at: 9, handoff: h1, is: working/on_track}

cancelled_in_the_queue:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: cancel_requested, handoff: h1}
    - {at: 3, event: stopped, stop.cause: natural_finish}
    - {at: 500, event: accepted, handoff: h1}
  expect:
    - {at: 400, handoff: h1, is: bounded_stop/cancelled}
    - {at: 400, is: false_complete/never_checked}
    - {at: 500, handoff: h1, is: uncertain/no_deadline, findings: [cancel_unacknowledged]}

cancelled_while_paused:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: stopped, handoff: h1, stop.cause: approval_required}
    - {at: 4, event: cancel_requested, handoff: h1}
  expect:
    - {at: 99, handoff: h1, is: bounded_stop/cancelled}

run_cancelled_between_retries:
  receipts:
    - {at: 0, event: started}
    - {at: 3, event: stopped, stop.cause: retrying}
    - {at: 4, event: cancel_requested, by: x}
  expect:
    - {at: 99, is: bounded_stop/cancelled}

stopped_inline_handoff_is_not_replaced:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: stopped, handoff: h1, stop.cause: error}
    - {at: 5, event: started, by: b}
  expect:
    - {at: 9, handoff: h1, is: failed/error}

inline_handoff_of_the_newest_execution:
  receipts:
    - {at: 0, event: started}
    - {at: 5, event: started, by: b}
    - {at: 6, event: delegated, handoff: h1, by: b, handoff.inline: true}
    - {at: 6, event: accepted, handoff: h1}
  expect:
    - {at: 9, handoff: h1, is: uncertain/no_deadline}

restart_replaces_no_queued_handoff:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 5, event: started, by: b}
    - {at: 6, event: stopped, by: b, stop.cause: natural_finish}
  expect:
    - {at: 9, handoff: h1, is: pending/acceptance}
    - {at: 9, is: pending/handoff}

queue_is_per_task_and_parent:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, task: a}
    - {at: 1, event: delegated, handoff: h2, task: b}
    - {at: 2, event: delegated, handoff: h3, handoff.parent_id: h1, task: a}
    - {at: 100, event: accepted, handoff: h1}
  expect:
    - {at: 122, handoff: h2, is: orphaned/never_accepted}
    - {at: 123, handoff: h3, is: orphaned/never_accepted}

redelivery_does_not_move_the_queue:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, task: a}
    - {at: 1, event: delegated, handoff: h2, task: a, accept_within: 10}
    - {at: 5, event: accepted, handoff: h1}
    - {at: 14, event: accepted, handoff: h1, by: b}
  expect:
    - {at: 15, handoff: h2, is: pending/acceptance}
    - {at: 15.001, handoff: h2, is: orphaned/never_accepted}

orphan_outranks_the_deadline:
  receipts:
    - {at: 0, event: started, deadline: 50}
    - {at: 1, event: delegated, handoff: h1}
  expect:
    - {at: 121, handoff: h1, is: deadline_exceeded/queued}
    - {at: 122, handoff: h1, is: orphaned/never_accepted}

deadlines_flow_down_only:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1, deadline: 50}
    - {at: 3, event: delegated, handoff: h2, handoff.parent_id: h1, deadline: 999}
    - {at: 4, event: accepted, handoff: h2}
  expect:
    - {at: 50, handoff: h2, is: deadline_exceeded/running}
    - {at: 50, is: working/on_track}

time_in_the_queue_does_no_work:
  receipts:
    - {at: 0, event: started, deadline: 100}
    - {at: 0, event: delegated, handoff: h1, estimate: 60}
    - {at: 0, event: delegated, handoff: h2, estimate: 60}
    - {at: 40, event: accepted, handoff: h1}
    - {at: 41, event: accepted, handoff: h2}
  expect:
    - {at: 50, handoff: h1, is: working/on_track}
    - {at: 50, handoff: h2, is: timeout_risk/budget_short}

recipient_restates_the_estimate:
  receipts:
    - {at: 0, event: started, deadline: 100}
    - {at: 0, event: delegated, handoff: h1, estimate: 500}
    - {at: 9, event: accepted, handoff: h1, estimate: 5}
  expect:
    - {at: 8, handoff: h1, is: timeout_risk/budget_short}
    - {at: 9, handoff: h1, is: working/on_track}

queued_is_not_dead:
  receipts:
    - {at: 0, event: started, deadline: 1000}
    - {at: 0, event: delegated, handoff: h1, estimate: 100, accept_within: 9000, stall_after: 10}
  expect:
    - {at: 900, handoff: h1, is: pending/acceptance}
    - {at: 901, handoff: h1, is: timeout_risk/budget_short}

worst_handoff_decides:
  receipts:
    - {at: 0, event: started, outcome.expected: report}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: delegated, handoff: h2}
    - {at: 2, event: stopped, stop.cause: natural_finish}
    - {at: 3, event: accepted, handoff: h2}
    - {at: 200, event: stopped, handoff: h2, stop.cause: error}
  expect:
    - {at: 9, is: uncertain/handoff}
    - {at: 122, is: orphaned/handoff}
    - {at: 200, is: failed/handoff}

unverified_is_worse_than_complete:
  receipts:
    - {at: 0, event: started, outcome.expected: none}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: delegated, handoff: h2, outcome.expected: none}
    - {at: 2, event: stopped, stop.cause: natural_finish}
    - {at: 3, event: accepted, handoff: h1}
    - {at: 3, event: accepted, handoff: h2}
    - {at: 4, event: outcome_checked, handoff: h1, outcome.verified: true, outcome.source: human}
    - {at: 5, event: stopped, handoff: h1, stop.cause: natural_finish}
    - {at: 5, event: stopped, handoff: h2, stop.cause: natural_finish}
  expect:
    - {at: 9, is: unverified/handoff}

own_check_is_due_after_the_handoffs:
  receipts:
    - {at: 0, event: started, outcome.expected: report}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: stopped, stop.cause: natural_finish}
    - {at: 3, event: accepted, handoff: h1}
    - {at: 100, event: stopped, handoff: h1, stop.cause: natural_finish}
    - {at: 110, event: outcome_checked, handoff: h1, by: v, outcome.verified: true, outcome.source: human}
  expect:
    - {at: 100, is: pending/handoff}
    - {at: 140, is: pending/verification}
    - {at: 141, is: false_complete/never_checked}

own_failed_check_beats_the_handoffs:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: outcome_checked, outcome.verified: false, outcome.source: human}
    - {at: 3, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 9, is: false_complete/check_failed}

finished_handoff_stays_entrusted:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, task: a}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: outcome_checked, handoff: h1, outcome.verified: false, outcome.source: human}
    - {at: 4, event: stopped, handoff: h1, stop.cause: natural_finish}
    - {at: 5, event: started, by: b}
    - {at: 6, event: delegated, handoff: h2, by: b, task: a}
    - {at: 7, event: stopped, by: b, stop.cause: natural_finish}
  expect:
    - {at: 9, is: false_complete/handoff}

same_execution_delegates_twice:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, task: a}
    - {at: 2, event: delegated, handoff: h2, task: a, outcome.expected: none}
    - {at: 3, event: stopped, stop.cause: natural_finish}
    - {at: 4, event: accepted, handoff: h2}
    - {at: 5, event: stopped, handoff: h2, stop.cause: natural_finish}
  expect:
    - {at: 200, is: orphaned/handoff}

delegation_and_a_handoffs_stop_are_movement:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 50, event: delegated, handoff: h1}
    - {at: 60, event: accepted, handoff: h1}
    - {at: 140, event: stopped, handoff: h1, stop.cause: error}
  expect:
    - {at: 240, is: uncertain/no_deadline}
    - {at: 241, is: stalled/silent}

replaced_handoff_moves_nothing:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: delegated, handoff: h2, handoff.replaces: h1}
    - {at: 4, event: rejected, handoff: h2}
    - {at: 90, event: progress, handoff: h1, progress.changed: true}
  expect:
    - {at: 104, is: stalled/silent}

waiting_handoff_excuses_only_silence:
  receipts:
    - {at: 0, event: started, deadline: 9000, estimate: 9, stall_after: 100}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: delegated, handoff: h2, accept_within: 900}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: waiting, handoff: h1, wait.kind: approval, wait.id: w}
  expect:
    - {at: 102, is: working/on_track}
    - {at: 103, is: waiting_unrouted/handoff}

working_handoff_excuses_no_silence:
  receipts:
    - {at: 0, event: started, deadline: 9000, estimate: 9, stall_after: 100}
    - {at: 1, event: delegated, handoff: h1, estimate: 9}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 50, event: progress, handoff: h1, progress.changed: false}
  expect:
    - {at: 103, is: stalled/silent}
