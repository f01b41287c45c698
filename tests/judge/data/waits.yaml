# Approvals, dependencies and pauses. ../cases.py describes the notation.

each_part_of_a_route_is_needed:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: delegated, handoff: h2}
    - {at: 1, event: delegated, handoff: h3}
    - {at: 2, event: accepted, handoff: h1}
    - {at: 2, event: accepted, handoff: h2}
    - {at: 2, event: accepted, handoff: h3}
    - {at: 3, event: waiting, handoff: h1, wait.kind: approval, wait.id: a, wait.until: 99, wait.resume_ref: ab}
    - {at: 3, event: waiting, handoff: h2, wait.kind: approval, wait.id: b, wait.owner: ops, wait.resume_ref: ab}
    - {at: 3, event: waiting, handoff: h3, wait.kind: approval, wait.id: c, wait.owner: ops, wait.until: 99}
  expect:
    - {at: 9, handoff: h1, is: waiting_unrouted/no_route}
    - {at: 9, handoff: h2, is: waiting_unrouted/no_route}
    - {at: 9, handoff: h3, is: waiting_unrouted/no_route}

overdue_comes_first:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: a}
    - {at: 2, event: waiting, wait.kind: approval, wait.id: b, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
    - {at: 3, event: waiting, wait.kind: approval, wait.id: c, wait.owner: ops, wait.resume_ref: ab, wait.until: 50}
    - {at: 60, event: resumed, wait.id: c}
    - {at: 70, event: resumed, wait.id: b}
  expect:
    - {at: 50, is: waiting/approval}
    - {at: 50.001, is: waiting/overdue}
    - {at: 60, is: waiting/approval}
    - {at: 9000, is: waiting/dependency}

dependency_runs_out:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: w, wait.until: 50}
  expect:
    - {at: 50, is: waiting/dependency}
    - {at: 50.001, is: working/on_track}
    - {at: 900, is: deadline_exceeded/running}

resumed_by_a_slower_clock:
  receipts:
    - {at: 0, event: started, deadline: 900, estimate: 9}
    - {at: 10, event: waiting, wait.kind: approval, wait.id: w}
    - {at: 8, event: resumed, by: r, wait.id: w}
  expect:
    - {at: 20, is: working/on_track}

resuming_is_movement:
  receipts:
    - {at: 0, event: started, stall_after: 100}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: w}
    - {at: 500, event: resumed, by: r, wait.id: w}
  expect:
    - {at: 600, is: uncertain/no_deadline}
    - {at: 601, is: stalled/silent}

stop_closes_a_wait:
  receipts:
    - {at: 0, event: started, outcome.expected: none}
    - {at: 1, event: waiting, wait.kind: approval, wait.id: w}
    - {at: 2, event: stopped, stop.cause: natural_finish}
  expect:
    - {at: 9, is: unverified/nothing_expected}

retrying_closes_no_wait:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: w}
    - {at: 2, event: stopped, stop.cause: retrying}
    - {at: 50, event: started, by: b}
  expect:
    - {at: 9, is: waiting/dependency}
    - {at: 50, is: uncertain/no_deadline}

older_execution_neither_opens_nor_closes:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: started, by: b}
    - {at: 2, event: waiting, wait.kind: approval, wait.id: a}
    - {at: 3, event: waiting, by: b, wait.kind: dependency, wait.id: b}
    - {at: 4, event: stopped, stop.cause: error}
  expect:
    - {at: 2, is: uncertain/no_deadline}
    - {at: 9, is: waiting/dependency}

pause_with_only_a_dependency:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: dependency, wait.id: w}
    - {at: 2, event: stopped, stop.cause: approval_required}
  expect:
    - {at: 9, is: waiting_unrouted/no_route}

pause_after_the_answer:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: approval, wait.id: w, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
    - {at: 2, event: resumed, wait.id: w}
    - {at: 2, event: stopped, stop.cause: approval_required}
  expect:
    - {at: 9, is: waiting_unrouted/no_route}

answered_and_never_restarted:
  receipts:
    - {at: 0, event: started, deadline: 9000, estimate: 9}
    - {at: 1, event: waiting, wait.kind: approval, wait.id: w, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
    - {at: 2, event: stopped, stop.cause: approval_required}
    - {at: 50, event: resumed, by: r, wait.id: w}
  expect:
    - {at: 650, is: working/on_track}
    - {at: 651, is: stalled/silent}

second_pause_needs_its_own_route:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: waiting, wait.kind: approval, wait.id: w, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
    - {at: 2, event: stopped, stop.cause: approval_required}
    - {at: 50, event: started, by: b}
    - {at: 60, event: stopped, by: b, stop.cause: approval_required}
  expect:
    - {at: 60, is: waiting_unrouted/no_route}

route_comes_after_the_pause:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: stopped, stop.cause: approval_required}
    - {at: 2, event: waiting, wait.kind: approval, wait.id: w, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
  expect:
    - {at: 9, is: waiting_unrouted/no_route}

unrouted_pause_in_a_sub_agent:
  receipts:
    - {at: 0, event: started, deadline: 500}
    - {at: 1, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: stopped, handoff: h1, stop.cause: approval_required}
    - {at: 3, event: stopped, stop.cause: approval_required}
  expect:
    - {at: 9, is: waiting_unrouted/handoff}
    - {at: 500, is: deadline_exceeded/waiting}

pause_passed_up_through_two_sub_agents:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: delegated, handoff: h2, handoff.parent_id: h1, handoff.inline: true}
    - {at: 2, event: accepted, handoff: h2}
    - {at: 3, event: waiting, handoff: h2, wait.kind: approval, wait.id: w, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
    - {at: 4, event: stopped, handoff: h2, stop.cause: approval_required}
    - {at: 5, event: stopped, handoff: h1, stop.cause: approval_required}
    - {at: 6, event: stopped, stop.cause: approval_required}
  expect:
    - {at: 9, handoff: h1, is: waiting/handoff}
    - {at: 9, is: waiting/handoff}

grandchilds_approval_explains_no_pause:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: delegated, handoff: h2, handoff.parent_id: h1}
    - {at: 2, event: accepted, handoff: h2}
    - {at: 3, event: waiting, handoff: h2, wait.kind: approval, wait.id: w, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
    - {at: 6, event: stopped, stop.cause: approval_required}
  expect:
    - {at: 9, is: waiting_unrouted/no_route}

replaced_handoffs_approval_explains_no_pause:
  receipts:
    - {at: 0, event: started}
    - {at: 1, event: delegated, handoff: h1, handoff.inline: true}
    - {at: 1, event: accepted, handoff: h1}
    - {at: 2, event: waiting, handoff: h1, wait.kind: approval, wait.id: w, wait.owner: ops, wait.until: 7000, wait.resume_ref: ab12}
    - {at: 3, event: stopped, handoff: h1, stop.cause: approval_required}
    - {at: 4, event: stopped, stop.cause: approval_required}
    - {at: 50, event: started, by: b}
    - {at: 60, event: stopped, by: b, stop.cause: approval_required}
  expect:
    - {at: 60, is: waiting_unrouted/no_route}

overlapping_waits_count_once:
  receipts:
    - {at: 0, event: started, deadline: 150, estimate: 100}
    - {at: 10, event: waiting, wait.kind: dependency, wait.id: a}
    - {at: 20, event: waiting, wait.kind: dependency, wait.id: b}
    - {at: 40, event: resumed, wait.id: a}
    - {at: 60, event: resumed, wait.id: b}
  expect:
    - {at: 61, is: working/on_track}
    - {at: 149, is: working/on_track}

one_second_too_long_a_wait:
  receipts:
    - {at: 0, event: started, deadline: 150, estimate: 100}
    - {at: 10, event: waiting, wait.kind: dependency, wait.id: a}
    - {at: 20, event: waiting, wait.kind: dependency, wait.id: b}
    - {at: 40, event: resumed, wait.id: a}
    - {at: 61, event: resumed, wait.id: b}
  expect:
    - {at: 60, is: waiting/dependency}
    - {at: 61, is: timeout_risk/budget_short}

unrouted_pause_does_no_work:
  receipts:
    - {at: 0, event: started, deadline: 150, estimate: 100}
    - {at: 10, event: stopped, stop.cause: approval_required}
    - {at: 61, event: started, by: b}
  expect:
    - {at: 61, is: timeout_risk/budget_short}

wait_after_the_estimate_is_spent:
  receipts:
    - {at: 0, event: started, deadline: 150, estimate: 10, margin: 5}
    - {at: 20, event: waiting, wait.kind: dependency, wait.id: a}
    - {at: 140, event: resumed, wait.id: a}
  expect:
    - {at: 145, is: working/on_track}
    - {at: 146, is: timeout_risk/budget_short}
