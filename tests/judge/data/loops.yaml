# Loops by count, by time and by depth. ../cases.py describes the notation.

six_repeats_in_a_row_are_a_loop_until_something_is_new:
  receipts:
    - {at: 0, event: started}
    - {at: 2, event: progress, progress.changed: true}
    - {at: 12, event: progress, progress.changed: false, progress.repeats: 5, progress.tool: search}
    - {at: 14, event: progress, progress.changed: false, progress.repeats: 6, progress.tool: search}
    - {at: 15, event: progress, progress.changed: false, estimate: 5}
    - {at: 16, event: waiting, wait.id: w, wait.kind: dependency}
    - {at: 18, event: resumed, wait.id: w}
    - {at: 30, event: progress, progress.changed: false, progress.repeats: 13}
    - {at: 40, event: progress, progress.changed: true}
  expect:
    - {at: 13, is: uncertain/no_deadline}
    - {at: 14, is: stalled/looping, says: called search 7 times with the same result}
    - {at: 15, is: stalled/looping}
    - {at: 17, is: stalled/looping}
    - {at: 30, is: stalled/looping, says: 13 calls in a row brought nothing new}
    - {at: 40, is: uncertain/no_deadline}

a_loop_that_asks_a_person_is_waiting:
  receipts:
    - {at: 0, event: started}
    - {at: 14, event: progress, progress.changed: false, progress.repeats: 6}
    - {at: 16, event: waiting, wait.id: w, wait.kind: approval, wait.owner: ops, wait.until: 900, wait.resume_ref: ab}
  expect: [{at: 17, is: waiting/approval}]

a_restart_begins_the_count_again:
  receipts:
    - {at: 0, event: started}
    - {at: 14, event: progress, progress.changed: false, progress.repeats: 6}
    - {at: 20, event: started, by: second}
  expect: [{at: 21, is: uncertain/no_deadline}]

a_limit_that_ends_a_loop:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: sub, handoff.inline: true}
    - {at: 1, event: accepted, handoff: sub}
    - {at: 14, event: progress, handoff: sub, progress.changed: false, progress.repeats: 9, progress.tool: ls}
    - {at: 20, event: stopped, handoff: sub, stop.cause: step_limit, stop.error: MaxTurnsExceeded}
    - {at: 21, event: stopped, stop.cause: step_limit}
  expect:
    - {at: 15, is: stalled/looping, says: "in a handoff: called ls 10 times with the same result"}
    - {at: 20, is: uncertain/no_deadline}
    - at: 21
      handoff: sub
      is: bounded_stop/step_limit
      findings: [looped]
      says: stopped by step_limit (MaxTurnsExceeded) after 19 s; called ls 10 times with the same result
    - {at: 21, is: bounded_stop/step_limit, findings: [looped]}

a_loop_that_finishes_by_itself_is_no_finding:
  receipts:
    - {at: 0, event: started, outcome.expected: none}
    - {at: 14, event: progress, progress.changed: false, progress.repeats: 6}
    - {at: 20, event: stopped, stop.cause: natural_finish}
  expect: [{at: 20, is: unverified/nothing_expected}]

a_short_run_repeats_for_half_its_time:
  receipts:
    - {at: 0, event: started, deadline: 300, estimate: 90, margin: 15}
    - {at: 0, event: progress, progress.changed: true}
    - {at: 50, event: progress, progress.changed: false}
    - {at: 100, event: progress, progress.changed: false}
    - {at: 150, event: progress, progress.changed: false}
    - {at: 151, event: progress, progress.changed: false}
    - {at: 286, event: stopped, stop.cause: timeout}
  expect:
    - {at: 150, is: working/on_track}
    - {at: 151, is: stalled/looping, says: only repeats for 151 s}
    - {at: 286, is: bounded_stop/timeout, findings: [looped]}

a_stated_window_is_not_shortened:
  receipts:
    - {at: 0, event: started, deadline: 300, estimate: 90, stall_after: 280}
    - {at: 50, event: progress, progress.changed: false}
    - {at: 100, event: progress, progress.changed: false}
    - {at: 250, event: progress, progress.changed: false}
  expect: [{at: 250, is: working/on_track}]

a_wait_in_each_turn_only_stops_the_clock:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 40, event: progress, progress.changed: false}
    - {at: 41, event: waiting, wait.id: a, wait.kind: dependency, wait.name: rate-limit}
    - {at: 141, event: resumed, wait.id: a}
    - {at: 170, event: progress, progress.changed: false}
    - {at: 200, event: progress, progress.changed: false}
    - {at: 201, event: progress, progress.changed: false}
    - {at: 202, event: waiting, wait.id: b, wait.kind: dependency}
  expect:
    - {at: 200, is: uncertain/no_deadline}
    - {at: 201, is: stalled/looping}
    - {at: 203, is: stalled/looping}

repeats_beside_a_handoff_that_moves_are_no_loop:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 50, event: progress, progress.changed: false, progress.repeats: 0}
    - {at: 90, event: progress, handoff: h1, progress.changed: true}
    - {at: 100, event: progress, progress.changed: false, progress.repeats: 0}
    - {at: 150, event: progress, progress.changed: false, progress.repeats: 0}
  expect: [{at: 150, is: uncertain/no_deadline}]

inline_handoffs_that_brought_nothing_new_clear_no_repeats:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 50, event: progress, progress.changed: false, progress.repeats: 0}
    - {at: 100, event: progress, progress.changed: false, progress.repeats: 0}
    - {at: 101, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 101, event: accepted, handoff: h1}
    - {at: 149, event: stopped, handoff: h1, stop.cause: natural_finish}
    - {at: 150, event: progress, progress.changed: false, progress.repeats: 0}
  expect: [{at: 150, is: stalled/looping}]

delegation_that_only_goes_deeper:
  receipts:
    - {at: 0, event: started, task: a}
    - {at: 1, event: delegated, handoff: h1, task: a, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: delegated, handoff: h2, task: a, handoff.parent_id: h1, handoff.inline: true}
    - {at: 2, event: accepted, handoff: h2}
    - {at: 3, event: delegated, handoff: h3, task: a, handoff.parent_id: h2, handoff.inline: true}
    - {at: 3, event: accepted, handoff: h3}
    - {at: 4, event: delegated, handoff: h4, task: a, handoff.parent_id: h3, handoff.inline: true}
    - {at: 4, event: accepted, handoff: h4}
    - {at: 5, event: delegated, handoff: h5, task: a, handoff.parent_id: h4, handoff.inline: true}
    - {at: 5, event: accepted, handoff: h5}
    - {at: 6, event: delegated, handoff: h6, task: a, handoff.parent_id: h5, handoff.inline: true}
    - {at: 6, event: accepted, handoff: h6}
    - {at: 8, event: progress, handoff: h3, progress.changed: true}
  expect:
    - {at: 5, is: uncertain/no_deadline}
    - {at: 6, is: stalled/looping, says: "in a handoff: 7 handoffs deep with nothing new"}
    - {at: 8, is: uncertain/no_deadline}

a_frameworks_own_guard_against_loops_shows_one:
  receipts:
    - {at: 0, event: started}
    - {at: 8, event: progress, progress.changed: false, progress.repeats: 4, progress.tool: search}
    - {at: 9, event: stopped, stop.cause: step_limit, stop.condition: repeated_tool_calls}
  expect: [{at: 9, is: bounded_stop/step_limit, findings: [looped]}]
