# Dead, hung or slow; queues; and clocks. ../cases.py describes the notation.

a_worker_is_lost_in_a_wait:
  receipts:
    - {at: 0, event: started, worker.id: p, deadline: 300, estimate: 9}
    - {at: 1, event: waiting, wait.id: w, wait.kind: dependency}
    - {at: 11, event: call, by: c, call.id: c, call.state: open, call.since: 1, call.function: ci.await_build}
  expect:
    - {at: 60, is: waiting/dependency}
    - {at: 60, lost: {q: 20}, is: waiting/dependency}
    - {at: 60, lost: {p: 20}, is: stalled/worker_lost}
    - {at: 900, lost: {p: 20}, is: stalled/worker_lost}

only_an_open_execution_that_promised_heartbeats_can_lose_its_worker:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: paused}
    - {at: 1, event: delegated, handoff: done, outcome.expected: none}
    - {at: 1, event: delegated, handoff: again}
    - {at: 2, event: accepted, handoff: paused, worker.id: p}
    - {at: 2, event: accepted, handoff: done, worker.id: p}
    - {at: 2, event: accepted, handoff: again, worker.id: p}
    - {at: 3, event: stopped, handoff: paused, stop.cause: retrying}
    - {at: 3, event: stopped, handoff: done, stop.cause: natural_finish}
    - {at: 70, event: accepted, handoff: again, worker.id: q, by: redelivered}
  expect:
    - {at: 60, lost: {p: 20}, is: uncertain/no_deadline}
    - {at: 60, lost: {p: 20}, handoff: paused, is: uncertain/no_deadline}
    - {at: 60, lost: {p: 20}, handoff: done, is: unverified/nothing_expected}
    - {at: 60, lost: {p: 20}, handoff: again, is: stalled/worker_lost, says: its process was last heard from 40 s ago}
    - {at: 70, lost: {p: 20}, handoff: again, is: uncertain/no_deadline}

a_worker_that_goes_on_writing_is_not_lost:
  receipts:
    - {at: 0, event: started, worker.id: p}
    - {at: 200, event: progress, progress.changed: true}
  expect: [{at: 200, lost: {p: 20}, is: uncertain/no_deadline}]

a_step_within_its_own_timeout:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 15, event: call, handoff: h1, by: a, call.id: c, call.state: open, call.since: 5, call.kind: step, call.timeout: 1800}
    - {at: 1700, event: call, handoff: h1, by: b, call.id: c, call.state: finished, call.since: 5}
  expect:
    - {at: 1699, handoff: h1, is: uncertain/no_deadline}
    - {at: 1699, is: uncertain/no_deadline}
    - {at: 2300, handoff: h1, is: uncertain/no_deadline}
    - {at: 2301, handoff: h1, is: stalled/silent}

a_call_past_its_own_timeout_hangs:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 15, event: call, handoff: h1, by: a, call.id: c, call.state: open, call.since: 5, call.kind: model, call.timeout: 60}
    - {at: 200, event: call, handoff: h1, by: b, call.id: c, call.state: failed, call.since: 5}
  expect:
    - {at: 95, handoff: h1, is: uncertain/no_deadline}
    - {at: 96, handoff: h1, is: stalled/silent, says: in a model call for 91 s; allowed 60 s}
    - {at: 96, is: stalled/silent}
    - {at: 200, is: uncertain/no_deadline}

steps_that_keep_failing_in_their_time_excuse_nothing_for_ever:
  receipts:
    - {at: 0, event: started}
    - {at: 10, event: call, by: a, call.id: c, call.state: open, call.since: 0, call.kind: step, call.timeout: 700}
    - {at: 700, event: call, by: b, call.id: c, call.state: failed, call.since: 0}
    - {at: 710, event: call, by: c, call.id: d, call.state: open, call.since: 700, call.kind: step, call.timeout: 700}
    - {at: 1400, event: call, by: f2, call.id: d, call.state: failed, call.since: 700}
    - {at: 1410, event: call, by: o2, call.id: e, call.state: open, call.since: 1400, call.kind: step, call.timeout: 700}
    - {at: 2100, event: call, by: f3, call.id: e, call.state: failed, call.since: 1400}
    - {at: 2110, event: call, by: o3, call.id: f, call.state: open, call.since: 2100, call.kind: step, call.timeout: 700}
    - {at: 2800, event: call, by: f4, call.id: f, call.state: failed, call.since: 2100}
    - {at: 2810, event: call, by: o4, call.id: g, call.state: open, call.since: 2800, call.kind: step, call.timeout: 700}
  expect:
    - {at: 705, is: uncertain/no_deadline}
    - {at: 720, is: uncertain/no_deadline}
    - {at: 2799, is: uncertain/no_deadline}
    - {at: 2820, is: stalled/silent}

a_hang_names_the_call_and_the_function:
  receipts:
    - {at: 0, event: started}
    - at: 70
      event: call
      by: a
      call.id: c
      call.state: open
      call.since: 60
      call.kind: tool
      call.name: query_warehouse
      call.function: billing.tools.fetch_rows
    - {at: 700, event: started, by: restart}
  expect:
    - {at: 601, is: stalled/silent, says: "in tool query_warehouse for 9 min, at billing.tools.fetch_rows; allowed 600 s since the last movement"}
    - {at: 701, is: stalled/silent, says: no movement for 701 s; allowed 600 s}

tokens_that_still_come_are_movement:
  receipts:
    - {at: 0, event: started}
    - {at: 500, event: call, by: a, call.id: c, call.state: streaming, call.since: 1, call.kind: model}
  expect: [{at: 1100, is: uncertain/no_deadline}, {at: 1101, is: stalled/silent}]

a_queue_that_other_operations_show_to_be_moving:
  receipts:
    - {at: 0, event: started}
    - {at: 0, event: delegated, handoff: h1}
    - {at: 0, event: delegated, handoff: h2, accept_within: 120}
  expect:
    - {at: 220, handoff: h1, queue_moved: 100, is: pending/acceptance}
    - {at: 221, handoff: h1, queue_moved: 100, is: orphaned/never_accepted}
    - {at: 121, handoff: h2, queue_moved: 100, is: orphaned/never_accepted}

progress_that_keeps_arriving_with_old_dates:
  receipts:
    - {at: 0, arrived: 0, event: started}
    - {at: 60, arrived: 3660, event: progress, progress.changed: true}
  expect: [{at: 4260, is: uncertain/no_deadline}, {at: 4261, is: stalled/silent}]

a_backlog_in_one_piece_is_as_old_as_its_dates:
  receipts:
    - {at: 0, arrived: 3660, event: started}
    - {at: 60, arrived: 3660, event: progress, progress.changed: true}
  expect: [{at: 3660, is: stalled/silent}]

heartbeats_show_a_slow_clock:
  receipts:
    - {at: 0, arrived: 660, event: started, worker.id: p, deadline: 300, estimate: 10}
  expect:
    - {at: 900, behind: {p: 660}, is: working/on_track}
    - {at: 960, behind: {p: 660}, is: deadline_exceeded/running}

a_fast_clock_hides_no_failure:
  receipts:
    - {at: 40, arrived: 0, event: started, worker.id: p}
    - {at: 41, arrived: 1, event: delegated, handoff: error}
    - {at: 41, arrived: 1, event: delegated, handoff: check}
    - {at: 42, arrived: 2, event: accepted, handoff: error}
    - {at: 42, arrived: 2, event: accepted, handoff: check}
    - {at: 43, arrived: 3, event: stopped, handoff: error, stop.cause: error}
    - {at: 43, arrived: 3, event: outcome_checked, handoff: check, outcome.verified: false, outcome.source: validator}
    - {at: 44, arrived: 4, event: stopped, handoff: check, stop.cause: natural_finish}
  expect:
    - {at: 50, is: uncertain/clock_skew}
    - {at: 50, lost: {p: 10}, is: stalled/worker_lost}
    - {at: 605, is: stalled/silent}
    - {at: 50, handoff: error, is: failed/error}
    - {at: 50, handoff: check, is: false_complete/check_failed}
