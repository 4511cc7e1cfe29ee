# Counters are per process, so they are summed. Gauges come from the store and are the same on every
# replica, so one of them is taken. Links start at the external label `agentlens_url`.

groups:
  - name: agentlens
    rules:
      # The alarm is a sequential test, so it needs no threshold or waiting time here.
      - alert: AgentLensQualityRegression
        expr: max by (job, service, evaluator, version) (agentlens_alarm_raised) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.evaluator }} passes fewer runs of {{ $labels.service }} than its floor"
          description: Read the failed runs, then reset the alarm with `agentlens-otel alarm ack`.
          inbox: >-
            {{ or $externalLabels.agentlens_url "http://localhost:4318" }}/?evaluator={{
            urlquery $labels.evaluator }}&version={{ urlquery $labels.version }}&service={{
            urlquery $labels.service }}&outcome=fail&since=24h

      # `unless`, not a ratio: a judge that has never answered has no series to divide by.
      - alert: AgentLensJudgeErrors
        expr: |
          sum by (job, evaluator) (increase(agentlens_judge_errors_total[15m])) >= 3
          unless
          sum by (job, evaluator) (increase(agentlens_judge_errors_total[15m]))
            <= sum by (job, evaluator) (increase(agentlens_evaluations_total{outcome=~"pass|fail"}[15m])) / 4
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over a fifth of the attempts of {{ $labels.evaluator }} give no verdict"
          description: The status page has the latest error. Timeouts and rate limits are retried.
          inbox: >-
            {{ or $externalLabels.agentlens_url "http://localhost:4318" }}/?evaluator={{
            urlquery $labels.evaluator }}&outcome=error&since=1h
          page: '{{ or $externalLabels.agentlens_url "http://localhost:4318" }}/status'

      # Unsampled runs are left out: at a low rate, chance alone leaves half an hour without a verdict.
      - alert: AgentLensNothingJudged
        expr: |
          sum by (job, service) (increase(agentlens_runs_total{decision!="unsampled"}[30m])) >= 5
          unless
          sum by (job, service) (
            increase(agentlens_evaluations_total{judge_model!="", outcome=~"pass|fail"}[30m])
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Runs of {{ $labels.service }} arrive, but no judge has given a verdict on one"
          description: The status page shows where they are lost.
          inbox: >-
            {{ or $externalLabels.agentlens_url "http://localhost:4318" }}/?service={{
            urlquery $labels.service }}&outcome=skipped&since=1h
          page: '{{ or $externalLabels.agentlens_url "http://localhost:4318" }}/status'

      - alert: AgentLensNoRunsFound
        expr: |
          sum by (job) (increase(agentlens_spans_received_total[1h])) >= 100
          unless
          sum by (job) (increase(agentlens_runs_total[1h])) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Spans arrive, but they hold no agent run
          description: If the agent is in use, its GenAI spans are missing or filtered out on the way.
          inbox: '{{ or $externalLabels.agentlens_url "http://localhost:4318" }}/?since=24h'
          page: '{{ or $externalLabels.agentlens_url "http://localhost:4318" }}/status'

      - alert: AgentLensBudgetNearlySpent
        expr: max by (job) (agentlens_budget_spent_usd) / max by (job) (agentlens_budget_limit_usd) >= 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ humanizePercentage $value }} of today's judge budget is spent"
          description: Fewer runs are judged until midnight UTC. Checks go on.
          inbox: '{{ or $externalLabels.agentlens_url "http://localhost:4318" }}/?since=24h'
          page: '{{ or $externalLabels.agentlens_url "http://localhost:4318" }}/judge'

      # A replaced version keeps its gauges for a week, so only versions that still judge count.
      - alert: AgentLensJudgeOutOfCalibration
        expr: |
          max by (job, evaluator, version) (agentlens_calibration_ready) == 0
          and max by (job, evaluator, version) (agentlens_calibration_labels) >= 30
          and sum by (job, evaluator, version) (increase(agentlens_evaluations_total[6h])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.evaluator }} does not agree with people well enough to gate on"
          description: Read the disagreements on the judge page, and sharpen the criteria.
          inbox: >-
            {{ or $externalLabels.agentlens_url "http://localhost:4318" }}/?evaluator={{
            urlquery $labels.evaluator }}&version={{ urlquery $labels.version }}&since=7d
          page: >-
            {{ or $externalLabels.agentlens_url "http://localhost:4318" }}/judge?evaluator={{
            urlquery $labels.evaluator }}&version={{ urlquery $labels.version }}
