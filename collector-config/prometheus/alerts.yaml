# Prometheus alert rules for otel-deadline. Replace http://localhost:4418 with the address of the stage's page.
#
# Those about runs read gauges that count a unit until 15 minutes after it settles, so the first case fires and
# every alert ends. Each replica reports the same gauges, hence `max`. The stage has already waited before giving a
# verdict, so there is no `for`; `keep_firing_for` (Prometheus 2.42) carries an alert over a restart.

groups:
  - name: agent-runs
    rules:
      - alert: AgentRunFalseComplete
        expr: max by (service, task, unit, verdict) (agent_run_units{verdict="false_complete"}) > 0
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} finished with no verified result"
          next_action: Run the missing check or fetch the missing artifact; do not replay the whole agent
          link: &link >-
            http://localhost:4418/?{{ with $labels.verdict }}verdict={{ . }}{{ else }}finding={{ $labels.finding }}{{ end }}
            {{- if ne $labels.task "_other" }}&service={{ urlquery $labels.service }}&task={{ urlquery $labels.task }}{{ end }}

      - alert: AgentRunDeadlineExceeded
        expr: max by (service, task, unit, verdict) (agent_run_units{verdict="deadline_exceeded"}) > 0
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} missed the deadline"
          next_action: Cancel the children, reconcile their effects, tell the user
          link: *link

      - alert: AgentRunOrphaned
        expr: max by (service, task, unit, verdict) (agent_run_units{verdict="orphaned"}) > 0
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} reached no worker"
          next_action: Look at the queue; delegate again only if that is idempotent and within the retry limit
          link: *link

      - alert: AgentRunStalled
        expr: max by (service, task, unit, verdict) (agent_run_units{verdict="stalled"}) > 0
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} stopped moving"
          next_action: Look at the last progress and choose one bounded recovery; more time will not help
          link: *link

      # Somebody may be reading a new approval. `for` would not do: a stream of short ones keeps the count above zero.
      - alert: AgentRunWaitingUnrouted
        expr: >-
          max by (service, task, unit, verdict) (agent_run_units{verdict="waiting_unrouted"}) > 0
          and on (service, task, unit) agent_run_unrouted_age_seconds >= 600
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} await an approval with no route, the oldest for ten minutes or more"
          next_action: Give the approval an owner, a due time and a way to resume
          link: *link

      - alert: AgentRunTimeoutRisk
        expr: max by (service, task, unit, verdict) (agent_run_units{verdict="timeout_risk"}) > 0
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} will not finish in time"
          next_action: Cut scope, or tell the user now
          link: *link

      - alert: AgentRunUnsafeRetry
        expr: max by (service, task, unit, finding) (agent_run_flagged{finding="unsafe_retry"}) > 0
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} may have repeated a side effect"
          next_action: Look for a duplicate at the destination and undo it; make the retry reconcile first
          link: *link

      - alert: AgentRunUnreconciledEffect
        expr: max by (service, task, unit, finding) (agent_run_flagged{finding="unreconciled_effect"}) > 0
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} left a side effect unsettled"
          next_action: Ask the destination whether it happened, and record the answer with reconcile before any retry
          link: *link

      - alert: AgentRunLooped
        expr: max by (service, task, unit, finding) (agent_run_flagged{finding="looped"}) > 0
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.unit }}(s) of {{ $labels.task }} in {{ $labels.service }} went round in a loop until stopped"
          next_action: "A higher limit will not help: find out why it repeats itself, and change the prompt or the tool"
          link: *link

      # The share of failures among the runs that ended in the last 15 minutes, less that share over the day before.
      # A task with no history is compared with 0. It takes five failures, so that a rare task's one failure is no jump.
      - alert: AgentRunFailuresJumped
        expr: |-
          (max by (service, task) (agent_run_units{unit="run", verdict="failed"}) >= 5)
          / sum by (service, task) (max by (service, task, verdict) (
              agent_run_units{unit="run", verdict=~"failed|false_complete|deadline_exceeded|bounded_stop|unverified|complete"}))
          - (
              sum by (service, task) (sum_over_time(agent_run_units{unit="run", verdict="failed"}[1d] offset 30m))
              / (sum by (service, task) (sum_over_time(
                  agent_run_units{unit="run", verdict=~"failed|false_complete|deadline_exceeded|bounded_stop|unverified|complete"}[1d] offset 30m)) > 0)
              or 0 * max by (service, task) (agent_run_units{unit="run", verdict="failed"})
            )
          > 0.2
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Runs of {{ $labels.task }} in {{ $labels.service }} fail far more often than over the day before"
          next_action: Look for what the failures share, such as a release, a tool or a provider
          link: >-
            http://localhost:4418/?verdict=failed
            {{- if ne $labels.task "_other" }}&service={{ urlquery $labels.service }}&task={{ urlquery $labels.task }}{{ end }}

  - name: agent-run-stage
    rules:
      - alert: AgentRunStageSilent
        expr: absent(agent_run_stage_holding)
        for: 2m
        labels:
          severity: page
        annotations:
          summary: No stage is reporting, so no alert about a run can fire
          next_action: Check that the stage and the Collector are up, that --export names the Collector, and that Prometheus scrapes it

      # A restart holds the clock for --retry-pause, 30 s by default, which is no cause for alarm.
      - alert: AgentRunStageHolding
        expr: max(agent_run_stage_holding) > 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: Receipts may be stuck on their way, so the stage is holding back the verdicts that rest on silence
          next_action: Read the Collector's log for a backlog, a wrong stage URL or a refused write token

      - alert: AgentRunStoreDown
        expr: min(agent_run_stage_store_up) == 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: The stage cannot use its database; receipts are waiting in the Collector's queue
          next_action: Read the stage's log, then free disk space or restore the database connection

      - alert: AgentRunCannotJudge
        expr: max(agent_run_stage_unjudged) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The stage cannot judge some operations, so their verdicts are out of date
          next_action: Read the stage's log, which names each operation that is set aside and why

      # The SDK and the Collector keep what is refused as `unauthorized`, and send it again. The others are not retried.
      - alert: AgentRunRequestsRefused
        expr: sum by (cause) (rate(agent_run_stage_requests_refused_total{cause=~"unauthorized|malformed|too_large"}[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: The stage is refusing requests, so runs may be missed or wrongly accused. Malformed and oversized ones are lost; unauthorized ones wait at their sender
          next_action: Read the sender's log; for `unauthorized`, give it the stage's write token

      - alert: AgentRunNotificationsFailing
        expr: sum by (destination) (rate(agent_run_stage_notifications_total{result="failed"}[3m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A destination of --notify or --alertmanager is not taking messages, which wait for up to a day
          next_action: Read the stage's log, then check that destination and its URL
