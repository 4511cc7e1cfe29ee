# The standalone receiver: agentlens-otel serve --config collector/agentlens.yaml
#
# With no `evaluators`, the free checks see every run. Three judges join them once a model is set,
# here or by $AGENTLENS_JUDGE_MODEL.

judge:
  # model: openai/gpt-6-luna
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

ui:
  # Opens a run's trace in the compose stack's Grafana.
  trace_url: http://localhost:3000/explore?schemaVersion=1&panes=%7B%22a%22:%7B%22datasource%22:%22tempo%22,%22queries%22:%5B%7B%22refId%22:%22A%22,%22queryType%22:%22traceql%22,%22query%22:%22{trace_id}%22%7D%5D%7D%7D

store: .agentlens/agentlens.db
