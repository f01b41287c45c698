# Authentication, clocks, lost receipts and gaps. ../cases.py describes the notation.

only_untrusted:
  receipts:
    - {at: 0, event: started, deadline: 100, trusted: false}
    - {at: 5, event: stopped, stop.cause: natural_finish, trusted: false}
  expect:
    - {at: 10, is: uncertain/untrusted_writer, findings: [untrusted_receipts]}

forged_success:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 100}
    - {at: 5, event: outcome_checked, by: x, outcome.verified: true, outcome.source: human, trusted: false}
    - {at: 6, event: stopped, stop.cause: natural_finish, trusted: false}
  expect:
    - {at: 10, is: working/on_track, findings: [untrusted_receipts]}

forged_handoff_does_not_reach_its_parent:
  receipts:
    - {at: 0, event: started, outcome.expected: none}
    - {at: 2, event: stopped, stop.cause: natural_finish}
    - {at: 1, event: delegated, handoff: h1, by: x, trusted: false}
  expect:
    - {at: 500, is: unverified/nothing_expected}
    - {at: 500, handoff: h1, is: uncertain/untrusted_writer, findings: [untrusted_receipts]}

forged_receipt_fills_no_gap:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 100}
    - {at: 1, event: progress, progress.changed: true, trusted: false}
    - {at: 2, event: progress, progress.changed: false}
  expect:
    - {at: 10, is: working/on_track, findings: [missing_receipts, untrusted_receipts]}

dated_thirty_seconds_ahead:
  receipts:
    - {at: 30, event: started, deadline: 900, estimate: 100, arrived: 0}
  expect:
    - {at: 1, is: working/on_track}

dated_further_ahead_beats_a_passed_check:
  receipts:
    - {at: 0, event: started, arrived: 0}
    - {at: 1, event: outcome_checked, outcome.verified: true, outcome.source: human, arrived: 1}
    - {at: 32.001, event: stopped, stop.cause: natural_finish, arrived: 2}
  expect:
    - {at: 40, is: uncertain/clock_skew, findings: [outcome_present]}

fast_clock_keeps_no_relative_alive:
  receipts:
    - {at: 0, event: started, deadline: 9000, estimate: 100, stall_after: 100}
    - {at: 1, event: delegated, handoff: h1, task: t}
    - {at: 1, event: delegated, handoff: h2, task: t}
    - {at: 3602, event: accepted, handoff: h1, arrived: 2}
    - {at: 3610, event: progress, handoff: h1, progress.changed: true, arrived: 10}
  expect:
    - {at: 110, is: working/on_track}
    - {at: 110, handoff: h1, is: uncertain/clock_skew}
    - {at: 123, handoff: h2, is: orphaned/never_accepted}
    - {at: 123, is: stalled/silent}

accepted_thirty_seconds_early:
  receipts:
    - {at: 0, event: started, deadline: 900}
    - {at: 100, event: delegated, handoff: h1, estimate: 9}
    - {at: 70, event: accepted, handoff: h1}
    - {at: 100, event: delegated, handoff: h2, estimate: 9}
    - {at: 69.999, event: accepted, handoff: h2}
  expect:
    - {at: 110, handoff: h1, is: working/on_track}
    - {at: 110, handoff: h2, is: uncertain/clock_skew}

start_lost:
  receipts:
    - {at: 0, event: started, lost: true}
    - {at: 10, event: progress, progress.changed: true}
    - {at: 20, event: progress, progress.changed: true}
  expect:
    - {at: 40, is: pending/receipts, findings: [missing_receipts]}
    - {at: 40.001, is: uncertain/missing_receipts, findings: [missing_receipts]}

delegation_lost:
  receipts:
    - {at: 0, event: started, outcome.expected: none}
    - {at: 1, event: delegated, handoff: h1, lost: true}
    - {at: 5, event: accepted, handoff: h1}
  expect:
    - {at: 35, handoff: h1, is: pending/receipts}
    - {at: 36, handoff: h1, is: uncertain/missing_receipts}

verified_though_the_start_was_lost:
  receipts:
    - {at: 0, event: started, lost: true}
    - {at: 9, event: outcome_checked, outcome.verified: true, outcome.source: human}
    - {at: 10, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 99, is: complete/verified, findings: [missing_receipts]}

second_start_lost:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 50, event: started, by: b, lost: true}
    - {at: 55, event: effect, by: b, effect.state: committed, effect.key: k}
    - {at: 60, event: waiting, by: b, wait.kind: dependency, wait.id: w}
  expect:
    - {at: 59, is: working/on_track, findings: [missing_receipts]}
    - {at: 90, is: pending/receipts, findings: [missing_receipts]}
    - {at: 91, is: uncertain/missing_receipts, findings: [missing_receipts]}

outsiders_need_no_start:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 1, event: outcome_checked, by: v, outcome.verified: false, outcome.source: human}
    - {at: 2, event: resumed, by: r, wait.id: w}
    - {at: 3, event: effect, by: f, effect.state: absent, effect.key: k}
  expect:
    - {at: 99, is: working/on_track}

progress_after_a_gap_makes_silence_believable:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: progress, progress.changed: true}
  expect:
    - {at: 103, is: stalled/silent, findings: [missing_receipts]}

only_the_last_gap_matters:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: progress, progress.changed: true}
    - {at: 3, event: progress, progress.changed: true, lost: true}
    - {at: 4, event: progress, progress.changed: false}
  expect:
    - {at: 103, is: uncertain/missing_receipts, findings: [missing_receipts]}

gap_in_an_older_execution:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: progress, progress.changed: false}
    - {at: 3, event: started, by: b}
  expect:
    - {at: 101, is: stalled/looping, findings: [missing_receipts]}

gap_hides_a_check:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: outcome_checked, outcome.verified: true, outcome.source: human, lost: true}
    - {at: 2, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 32, is: pending/verification, findings: [missing_receipts]}
    - {at: 33, is: uncertain/missing_receipts, findings: [missing_receipts]}

gap_before_progress_hides_no_check:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: progress, progress.changed: true}
    - {at: 3, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 34, is: false_complete/never_checked, findings: [missing_receipts]}

gap_excuses_no_failed_check:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: outcome_checked, outcome.verified: false, outcome.source: human}
    - {at: 3, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 4, is: false_complete/check_failed, findings: [missing_receipts]}

gap_excuses_no_missed_deadline:
  receipts:
    - {at: 0, event: started, deadline: 50}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: progress, progress.changed: false}
  expect:
    - {at: 50, is: deadline_exceeded/running, findings: [missing_receipts]}

gap_before_a_timeout:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 9, event: stopped, stop.cause: timeout}
  expect:
    - {at: 10, is: uncertain/missing_receipts, findings: [missing_receipts]}

gap_in_a_grandchild:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: delegated, handoff: h2, handoff.parent_id: h1}
    - {at: 4, event: accepted, handoff: h2}
    - {at: 5, event: progress, handoff: h2, progress.changed: true, lost: true}
    - {at: 6, event: progress, handoff: h2, progress.changed: false}
  expect:
    - {at: 105, is: uncertain/missing_receipts}

gap_in_a_cancelled_handoff:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 5, event: progress, handoff: h1, progress.changed: true, lost: true}
    - {at: 6, event: progress, handoff: h1, progress.changed: false}
    - {at: 7, event: cancel_requested, handoff: h1}
  expect:
    - {at: 101, is: stalled/silent}

senders_gap_is_not_the_handoffs:
  receipts:
    - {at: 0, event: started, deadline: 900}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: delegated, handoff: h1, estimate: 9}
    - {at: 3, event: accepted, handoff: h1}
    - {at: 4, event: outcome_checked, handoff: h1, by: run, outcome.verified: false, outcome.source: human}
  expect:
    - {at: 9, handoff: h1, is: working/on_track}

gap_of_a_sender_that_wrote_nothing_else:
  receipts:
    - {at: 0, event: started, deadline: 900}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1, lost: true}
    - {at: 3, event: delegated, handoff: h2, handoff.parent_id: h1}
  expect:
    - {at: 9, handoff: h1, is: pending/acceptance, findings: [missing_receipts]}
    - {at: 9, handoff: h2, is: pending/acceptance}

one_verifier_for_two_units_has_no_gap:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 3, event: stopped, handoff: h1, stop.cause: natural_finish}
    - {at: 4, event: outcome_checked, handoff: h1, by: v, outcome.verified: true, outcome.source: human}
    - {at: 5, event: stopped, stop.cause: natural_finish}
    - {at: 6, event: outcome_checked, by: v, outcome.verified: true, outcome.source: human}
  expect:
    - {at: 9, is: complete/verified}
    - {at: 9, handoff: h1, is: complete/verified}

any_gap_spoils_an_inherited_success:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: progress, progress.changed: true, lost: true}
    - {at: 2, event: progress, progress.changed: true}
    - {at: 3, event: delegated, handoff: h1, outcome.expected: none}
    - {at: 4, event: stopped, stop.cause: natural_finish}
    - {at: 5, event: accepted, handoff: h1}
    - {at: 6, event: stopped, handoff: h1, stop.cause: natural_finish}
  expect:
    - {at: 4, is: pending/handoff, findings: [missing_receipts]}
    - {at: 9, is: uncertain/missing_receipts, findings: [missing_receipts]}

a_fast_clock_hides_no_omission:
  receipts:
    - {at: 900, arrived: 0, event: started, deadline: 1200}
    - {at: 901, arrived: 1, event: delegated, handoff: orphan, deadline: 1200}
    - {at: 901, arrived: 1, event: delegated, handoff: unchecked, outcome.expected: report}
    - {at: 901, arrived: 1, event: delegated, handoff: unrouted}
    - {at: 902, arrived: 2, event: accepted, handoff: unchecked}
    - {at: 902, arrived: 2, event: accepted, handoff: unrouted}
    - {at: 903, arrived: 3, event: stopped, handoff: unchecked, stop.cause: natural_finish}
    - {at: 903, arrived: 3, event: stopped, handoff: unrouted, stop.cause: approval_required}
  expect:
    - {at: 10, handoff: unrouted, is: waiting_unrouted/no_route}
    - {at: 33, handoff: unchecked, is: uncertain/clock_skew}
    - {at: 34, handoff: unchecked, is: false_complete/never_checked}
    - {at: 121, handoff: orphan, is: uncertain/clock_skew}
    - {at: 122, handoff: orphan, is: orphaned/never_accepted}
    - {at: 299, is: uncertain/clock_skew}
    - {at: 300, is: deadline_exceeded/running}

a_fast_clocks_stop_that_is_slow_to_arrive_is_not_late:
  receipts:
    - {at: 45, arrived: 0, event: started, deadline: 145, outcome.expected: none}
    - {at: 140, arrived: 120, event: stopped, stop.cause: natural_finish}
  expect: [{at: 130, is: uncertain/clock_skew}]

a_stop_is_explained_by_its_condition:
  receipts:
    - {at: 0, event: started}
    - {at: 5, event: stopped, stop.cause: error, stop.condition: content_filter}
  expect: [{at: 6, is: failed/error, says: stopped by error (content_filter) after 5 s}]
