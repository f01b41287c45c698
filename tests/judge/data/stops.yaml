# Stop causes, checks, budgets and movement. ../cases.py describes the notation.

every_limit:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: stopped, handoff: h1, stop.cause: budget_refused}
    - {at: 3, event: stopped, stop.cause: error}
  expect:
    - {at: 9, handoff: h1, is: bounded_stop/budget_refused}
    - {at: 9, is: failed/error}

unknown_cause:
  receipts:
    - {at: 0, event: started, deadline: 1}
    - {at: 5, event: stopped, stop.cause: exploded}
  expect:
    - {at: 9, is: uncertain/no_stop_cause}

known_cause_beats_none:
  receipts:
    - {at: 0, event: started}
    - {at: 5, event: stopped}
    - {at: 6, event: stopped, stop.cause: token_limit}
  expect:
    - {at: 9, is: bounded_stop/token_limit}

stronger_cause_comes_second:
  receipts:
    - {at: 0, event: started}
    - {at: 4, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 5, event: stopped, stop.cause: natural_finish}
    - {at: 6, event: stopped, stop.cause: tool_error}
  expect:
    - {at: 9, is: failed/tool_error, findings: [outcome_present]}

pause_beats_timeout:
  receipts:
    - {at: 0, event: started}
    - {at: 5, event: stopped, stop.cause: timeout}
    - {at: 6, event: stopped, stop.cause: approval_required}
  expect:
    - {at: 9, is: waiting_unrouted/no_route}

fewer_steps_than_the_limit:
  receipts:
    - {at: 0, event: started}
    - {at: 5, event: stopped, stop.cause: step_limit, steps.count: 0, steps.limit: 4}
  expect:
    - {at: 9, is: uncertain/contradiction}

half_stated_steps_contradict_nothing:
  receipts:
    - {at: 0, event: started, outcome.expected: none}
    - {at: 1, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: stopped, handoff: h1, stop.cause: step_limit, steps.count: 3}
    - {at: 5, event: stopped, stop.cause: done_tool, steps.done_at: 2, steps.limit: 9}
  expect:
    - {at: 9, handoff: h1, is: bounded_stop/step_limit}
    - {at: 9, is: unverified/nothing_expected}

passed_check_beats_a_contradiction:
  receipts:
    - {at: 0, event: started}
    - {at: 5, event: stopped, stop.cause: done_tool, steps.count: 3, steps.done_at: 2}
    - {at: 6, event: outcome_checked, outcome.verified: true, outcome.source: human}
  expect:
    - {at: 9, is: complete/verified}

error_after_the_deadline:
  receipts:
    - {at: 0, event: started, deadline: 5}
    - {at: 9, event: stopped, stop.cause: error}
  expect:
    - {at: 9, is: failed/error}

stop_at_the_deadline:
  receipts:
    - {at: 0, event: started, deadline: 10}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 9.999, event: stopped, handoff: h1, stop.cause: cancelled}
    - {at: 10, event: stopped, stop.cause: cancelled}
  expect:
    - {at: 99, is: deadline_exceeded/stopped_late}
    - {at: 99, handoff: h1, is: bounded_stop/cancelled}

retrying_is_no_stop:
  receipts:
    - {at: 0, event: started, deadline: 100, estimate: 9}
    - {at: 5, event: stopped, stop.cause: retrying}
  expect:
    - {at: 99.999, is: working/on_track}
    - {at: 100, is: deadline_exceeded/running}

stop_of_an_older_execution:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 5, event: started, by: b}
    - {at: 6, event: stopped, stop.cause: error}
  expect:
    - {at: 9, is: working/on_track}

timeout_just_within_stall_after:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 10, event: progress, progress.changed: true}
    - {at: 110, event: stopped, stop.cause: timeout}
  expect:
    - {at: 999, is: bounded_stop/timeout}

timeout_just_past_stall_after:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 10, event: progress, progress.changed: true}
    - {at: 50, event: progress, progress.changed: false}
    - {at: 60, event: resumed, wait.id: w}
    - {at: 110.001, event: stopped, stop.cause: timeout}
    - {at: 111, event: progress, progress.changed: true}
  expect:
    - {at: 999, is: stalled/timeout_without_progress}

timeout_while_a_cancelled_grandchild_progressed:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: delegated, handoff: h2, handoff.parent_id: h1}
    - {at: 4, event: accepted, handoff: h2}
    - {at: 5, event: progress, handoff: h2, progress.changed: true}
    - {at: 6, event: cancel_requested, handoff: h1}
    - {at: 9, event: stopped, stop.cause: timeout}
    - {at: 15, event: progress, handoff: h2, progress.changed: true}
  expect:
    - {at: 20, is: bounded_stop/timeout}

timeout_after_the_wait_ran_out:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: w, wait.until: 8}
    - {at: 9, event: stopped, stop.cause: timeout}
  expect:
    - {at: 20, is: stalled/timeout_without_progress}

timeout_as_the_wait_runs_out:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: w, wait.until: 9}
    - {at: 9, event: stopped, stop.cause: timeout}
  expect:
    - {at: 20, is: bounded_stop/timeout}

timeout_just_after_resuming:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: w}
    - {at: 9, event: resumed, wait.id: w}
    - {at: 9, event: stopped, stop.cause: timeout}
  expect:
    - {at: 20, is: stalled/timeout_without_progress}

latest_check_decides:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: stopped, stop.cause: natural_finish}
    - {at: 2, event: outcome_checked, by: v, outcome.verified: true, outcome.source: human}
    - {at: 10, event: outcome_checked, by: w, outcome.verified: false, outcome.source: human}
    - {at: 20, event: outcome_checked, by: v, outcome.verified: true, outcome.source: human}
  expect:
    - {at: 9, is: complete/verified}
    - {at: 10, is: false_complete/check_failed}
    - {at: 20, is: complete/verified}

check_precedes_the_first_start:
  receipts:
    - {at: 0, event: outcome_checked, by: v, outcome.verified: true, outcome.source: human}
    - {at: 1, event: started}
    - {at: 2, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 9, is: complete/verified}

old_pass_covers_no_retry:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 2, event: stopped, stop.cause: error}
    - {at: 3, event: started, by: b}
    - {at: 4, event: stopped, by: b, stop.cause: natural_finish}
  expect:
    - {at: 34, is: pending/verification, findings: [outcome_present]}
    - {at: 35, is: false_complete/never_checked, findings: [outcome_present]}

old_failure_covers_no_retry:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: stopped, stop.cause: natural_finish}
    - {at: 2, event: outcome_checked, outcome.verified: false, outcome.source: human}
    - {at: 3, event: started, by: b}
    - {at: 4, event: stopped, by: b, stop.cause: natural_finish}
    - {at: 9, event: outcome_checked, by: v, outcome.verified: true, outcome.source: human}
  expect:
    - {at: 5, is: pending/verification}
    - {at: 9, is: complete/verified}

failed_duplicate_undoes_no_success:
  receipts:
    - {at: 0, event: started, deadline: 50}
    - {at: 1, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 2, event: stopped, stop.cause: natural_finish}
    - {at: 60, event: started, by: b}
    - {at: 61, event: stopped, by: b, stop.cause: error}
  expect:
    - {at: 99, is: complete/verified}

failed_check_beats_nothing_expected:
  receipts:
    - {at: 0, event: started, outcome.expected: none}
    - {at: 1, event: outcome_checked, outcome.verified: false, outcome.source: human}
    - {at: 2, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 9, is: false_complete/check_failed}

verification_waits_for_movement:
  receipts:
    - {at: 0, event: started, verify_within: 10}
    - {at: 1, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: stopped, stop.cause: natural_finish}
    - {at: 8, event: progress, handoff: h1, progress.changed: true}
  expect:
    - {at: 18, is: pending/verification}
    - {at: 18.001, is: false_complete/never_checked}

first_terms_stand:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9, stall_after: 50}
    - {at: 1, event: started, by: b, stall_after: 500, margin: 860}
  expect:
    - {at: 40, is: working/on_track}
    - {at: 41, is: timeout_risk/budget_short}
    - {at: 51, is: timeout_risk/budget_short, findings: [no_movement]}

deadline_can_come_forward:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 1, event: started, by: b, deadline: 50}
  expect:
    - {at: 50, is: deadline_exceeded/running}

latest_estimate_stands:
  receipts:
    - {at: 0, event: started, deadline: 100, estimate: 200}
    - {at: 10, event: progress, progress.changed: false, estimate: 90}
    - {at: 20, event: progress, progress.changed: false, estimate: 80.001}
  expect:
    - {at: 9, is: timeout_risk/budget_short}
    - {at: 10, is: working/on_track}
    - {at: 20, is: timeout_risk/budget_short}

estimate_of_zero_is_an_estimate:
  receipts:
    - {at: 0, event: started, deadline: 100, estimate: 0, margin: 10}
  expect:
    - {at: 90, is: working/on_track}
    - {at: 90.001, is: timeout_risk/budget_short}

restart_after_a_crash_is_no_movement:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 90, event: started, by: b}
  expect:
    - {at: 100, is: uncertain/no_deadline}
    - {at: 100.001, is: stalled/silent}

restart_after_a_stop_is_movement_once:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 10, event: stopped, stop.cause: error}
    - {at: 50, event: started, by: b}
    - {at: 90, event: started, by: c}
  expect:
    - {at: 150, is: uncertain/no_deadline}
    - {at: 151, is: stalled/silent}

restart_before_the_stop_is_no_movement:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 50, event: started, by: b}
    - {at: 60, event: stopped, stop.cause: error}
  expect:
    - {at: 101, is: stalled/silent}

repeat_before_the_last_movement:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 10, event: progress, progress.changed: false}
    - {at: 10, event: progress, progress.changed: true}
  expect:
    - {at: 111, is: stalled/silent}

repeat_at_the_last_movement:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 10, event: progress, progress.changed: true}
    - {at: 10, event: progress, progress.changed: false}
  expect:
    - {at: 111, is: stalled/looping}

activity_is_no_movement:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 50, event: effect, effect.state: committed, effect.key: k}
    - {at: 60, event: outcome_checked, outcome.verified: false, outcome.source: human}
    - {at: 70, event: waiting, wait.kind: dependency, wait.id: w, wait.until: 80}
  expect:
    - {at: 101, is: stalled/silent}
