# A tail sampler that keeps the traces of runs that ended badly, and a tenth of the rest. Merge this file and name
# tail_sampling/agent_runs in your traces pipeline, or copy the first two policies into the sampler that you have.

processors:
  tail_sampling/agent_runs:
    # A run's first receipt starts this wait, and its stop cause comes last. A trace is decided once, so the wait
    # must outlast your longest run. Traces that end sooner are decided soon after their root span.
    decision_wait: 15m
    decision_wait_after_root_received: 30s
    num_traces: 100000
    decision_cache:
      sampled_cache_size: 500000
    policies:
      - name: abnormal-stop
        type: string_attribute
        string_attribute:
          key: agent_run.stop.cause
          values: [tool_error, error, retrying, timeout, cancelled, budget_refused, token_limit, step_limit]
      - name: failed-check
        type: boolean_attribute
        boolean_attribute:
          key: agent_run.outcome.verified
          value: false
      - name: the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: 10
