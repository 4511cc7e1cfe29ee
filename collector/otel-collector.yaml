# OpenTelemetry Collector 0.144.0 or newer. Older ones know `otlp_grpc` only as `otlp`.
#
#   applications -> :4317, :4318 -+-> agentlens-otel, unsampled
#                                 +-> the tracing backend
#   agentlens-otel -> :4320 ---------> the tracing backend alone, so results never loop

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_LISTEN:-localhost}:4317
        # A batch of long prompts passes the default of 4 MiB, and is then refused for good.
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:COLLECTOR_LISTEN:-localhost}:4318
  otlp/results:
    protocols:
      http:
        endpoint: ${env:COLLECTOR_LISTEN:-localhost}:4320

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  otlp_grpc/agentlens:
    endpoint: ${env:AGENTLENS_GRPC:-agentlens:4317}
    tls:
      insecure: true
    headers:
      authorization: Bearer ${env:AGENTLENS_TOKEN}
    # The receiver answers only after its commit.
    timeout: 30s
  otlp_grpc/backend:
    endpoint: ${env:BACKEND_GRPC:-tempo:4317}
    tls:
      insecure: true
  nop: {}

service:
  pipelines:
    # Keep samplers out of this pipeline: rates would describe the traces they keep, not the traffic.
    traces/agentlens:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/agentlens]
    # Some instrumentations put the conversation in log records.
    logs/agentlens:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/agentlens]
    # A tail sampler belongs here.
    traces/backend:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/backend]
    traces/results:
      receivers: [otlp/results]
      processors: [memory_limiter]
      exporters: [otlp_grpc/backend]
    # Name your log backend here to keep the evaluation and alarm events.
    logs/results:
      receivers: [otlp/results]
      exporters: [nop]
    # Prometheus scrapes these metrics. Passing them on as well would count everything twice.
    metrics/results:
      receivers: [otlp/results]
      exporters: [nop]
