# The standalone receiver: agentlens-otel serve --config collector/agentlens.yaml
#
# With no `evaluators`, the free checks see every run. Two judges join them once a model is set,
# here or by $AGENTLENS_JUDGE_MODEL.

judge:
  # model: openai/gpt-4o-mini
  concurrency: 16

sampling:
  per_minute: 10  # for each service and agent
  # budget_usd_per_day: 5  # needs judge.price if litellm does not know the model's

redact:
  presets: [card, api_key]

export:
  # Results go to $OTEL_EXPORTER_OTLP_ENDPOINT, if it is set, or to:
  # endpoint: http://127.0.0.1:4320
  # Behind a Collector that fans out, forwarding would give the backend every span twice.
  forward: false

store: .agentlens/agentlens.db
