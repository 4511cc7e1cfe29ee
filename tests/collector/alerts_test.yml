# promtool test rules tests/collector/alerts_test.yml

rule_files:
  - ../../collector/prometheus/alerts.yml

tests:
  - name: a raised alarm fires once for two replicas, and stops when it is acknowledged
    interval: 1m
    external_labels: {agentlens_url: "https://lens.example"}
    input_series:
      - series: agentlens_alarm_raised{job="j", instance="a", service="shop & co", evaluator="polite", version="v1"}
        values: 0 0 1 1 0
      - series: agentlens_alarm_raised{job="j", instance="b", service="shop & co", evaluator="polite", version="v1"}
        values: 0 0 1 1 0
      - series: agentlens_alarm_raised{job="j", instance="a", service="search", evaluator="polite", version="v1"}
        values: 0x4
    alert_rule_test:
      - {alertname: AgentLensQualityRegression, eval_time: 1m}
      - alertname: AgentLensQualityRegression
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, service: shop & co, evaluator: polite, version: v1}
            exp_annotations:
              summary: polite passes fewer runs of shop & co than its floor
              description: Read the failed runs, then reset the alarm with `agentlens-otel alarm ack`.
              inbox: https://lens.example/?evaluator=polite&version=v1&service=shop+%26+co&outcome=fail&since=24h
      - {alertname: AgentLensQualityRegression, eval_time: 4m}

  - name: errors fire for a judge that never answered, and not for a small share or a few
    interval: 1m
    input_series:
      - series: agentlens_judge_errors_total{job="j", evaluator="locked_out", error_type="setup"}
        values: 0+2x40
      - series: agentlens_judge_errors_total{job="j", evaluator="busy", error_type="RateLimitError"}
        values: 0+1x40
      - series: agentlens_evaluations_total{job="j", instance="a", evaluator="busy", outcome="pass"}
        values: 0+3x40
      - series: agentlens_evaluations_total{job="j", instance="b", evaluator="busy", outcome="fail"}
        values: 0+2x40
      - series: agentlens_judge_errors_total{job="j", evaluator="rare", error_type="Timeout"}
        values: 0x15 1x25
    alert_rule_test:
      - {alertname: AgentLensJudgeErrors, eval_time: 5m}
      - alertname: AgentLensJudgeErrors
        eval_time: 30m
        exp_alerts:
          - &judge_errors
            exp_labels: {severity: warning, job: j, evaluator: locked_out}
            exp_annotations:
              summary: Over a fifth of the attempts of locked_out give no verdict
              description: The status page has the latest error. Timeouts and rate limits are retried.
              inbox: http://localhost:4318/?evaluator=locked_out&outcome=error&since=1h
              page: http://localhost:4318/status

  - name: errors fire when a quarter of the attempts fail
    interval: 1m
    input_series:
      - series: agentlens_judge_errors_total{job="j", evaluator="locked_out", error_type="Timeout"}
        values: 0+1x40
      - series: agentlens_evaluations_total{job="j", evaluator="locked_out", outcome="pass"}
        values: 0+3x40
    alert_rule_test:
      - {alertname: AgentLensJudgeErrors, eval_time: 30m, exp_alerts: [*judge_errors]}

  - name: nothing judged fires despite checks and skips, and not for a judged or unsampled service
    interval: 1m
    input_series:
      - series: agentlens_runs_total{job="j", service="blind", decision="no_content"}
        values: 0+2x60
      - series: agentlens_evaluations_total{job="j", service="blind", evaluator="no_error", outcome="pass"}
        values: 0+2x60
      - series: agentlens_evaluations_total{job="j", service="blind", judge_model="m", outcome="skipped"}
        values: 0+2x60
      - series: agentlens_runs_total{job="j", instance="receiver", service="shop", decision="sampled"}
        values: 0+2x60
      - series: agentlens_evaluations_total{job="j", instance="worker", service="shop", judge_model="m", outcome="fail"}
        values: 0+2x60
      - series: agentlens_runs_total{job="j", service="rarely", decision="unsampled"}
        values: 0+2x60
      - series: agentlens_runs_total{job="j", service="idle", decision="sampled"}
        values: 70x60
    alert_rule_test:
      - {alertname: AgentLensNothingJudged, eval_time: 10m}
      - alertname: AgentLensNothingJudged
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, service: blind}
            exp_annotations:
              summary: Runs of blind arrive, but no judge has given a verdict on one
              description: The status page shows where they are lost.
              inbox: http://localhost:4318/?service=blind&outcome=skipped&since=1h
              page: http://localhost:4318/status

  - name: spans without runs fire, and spans with runs or no spans do not
    interval: 1m
    input_series:
      - series: agentlens_spans_received_total{job="filtered"}
        values: 0+50x60
      - series: agentlens_spans_received_total{job="whole"}
        values: 0+50x60
      - series: agentlens_runs_total{job="whole", service="shop", decision="unsampled"}
        values: 0+1x60
      - series: agentlens_spans_received_total{job="idle"}
        values: 5000x60
    alert_rule_test:
      - {alertname: AgentLensNoRunsFound, eval_time: 20m}
      - alertname: AgentLensNoRunsFound
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: info, job: filtered}
            exp_annotations:
              summary: Spans arrive, but they hold no agent run
              description: If the agent is in use, its GenAI spans are missing or filtered out on the way.
              inbox: http://localhost:4318/?since=24h
              page: http://localhost:4318/status

  - name: the budget fires at nine tenths, not at half on two replicas, and not where there is none
    interval: 1m
    input_series:
      - series: agentlens_budget_spent_usd{job="j", instance="a"}
        values: 2.5x10 4.5x10
      - series: agentlens_budget_spent_usd{job="j", instance="b"}
        values: 2.5x10 4.5x10
      - series: agentlens_budget_limit_usd{job="j", instance="a"}
        values: 5x21
      - series: agentlens_budget_limit_usd{job="j", instance="b"}
        values: 5x21
      - series: agentlens_budget_spent_usd{job="unlimited"}
        values: 90x21
    alert_rule_test:
      - {alertname: AgentLensBudgetNearlySpent, eval_time: 10m}
      - alertname: AgentLensBudgetNearlySpent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations:
              summary: 90% of today's judge budget is spent
              description: Fewer runs are judged until midnight UTC. Checks go on.
              inbox: http://localhost:4318/?since=24h
              page: http://localhost:4318/judge

  - name: calibration fires for the version in use, and not for a replaced, agreeing or barely labelled one
    interval: 1m
    input_series:
      - {series: 'agentlens_calibration_ready{job="j", evaluator="polite", version="new"}', values: 0x60}
      - {series: 'agentlens_calibration_labels{job="j", evaluator="polite", version="new"}', values: 30x60}
      - {series: 'agentlens_evaluations_total{job="j", evaluator="polite", version="new"}', values: 0+1x60}
      - {series: 'agentlens_calibration_ready{job="j", evaluator="polite", version="old"}', values: 0x60}
      - {series: 'agentlens_calibration_labels{job="j", evaluator="polite", version="old"}', values: 80x60}
      - {series: 'agentlens_calibration_ready{job="j", evaluator="agrees", version="v"}', values: 1x60}
      - {series: 'agentlens_calibration_labels{job="j", evaluator="agrees", version="v"}', values: 80x60}
      - {series: 'agentlens_evaluations_total{job="j", evaluator="agrees", version="v"}', values: 0+1x60}
      - {series: 'agentlens_calibration_ready{job="j", evaluator="few", version="v"}', values: 0x60}
      - {series: 'agentlens_calibration_labels{job="j", instance="a", evaluator="few", version="v"}', values: 29x60}
      - {series: 'agentlens_calibration_labels{job="j", instance="b", evaluator="few", version="v"}', values: 29x60}
      - {series: 'agentlens_evaluations_total{job="j", evaluator="few", version="v"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: AgentLensJudgeOutOfCalibration, eval_time: 20m}
      - alertname: AgentLensJudgeOutOfCalibration
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, evaluator: polite, version: new}
            exp_annotations:
              summary: polite does not agree with people well enough to gate on
              description: Read the disagreements on the judge page, and sharpen the criteria.
              inbox: http://localhost:4318/?evaluator=polite&version=new&since=7d
              page: http://localhost:4318/judge?evaluator=polite&version=new
