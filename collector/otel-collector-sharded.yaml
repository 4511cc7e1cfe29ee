# OpenTelemetry Collector 0.153.0 or newer, contrib distribution. Older ones know `load_balancing`
# only as `loadbalancing`.
#
# Like otel-collector.yaml, but all spans of a trace go to one replica, which can then spool on its
# own disk (`spool:`). Two limits:
# - A change in the list of N replicas moves about 1/N of the trace ids, and splits those in flight.
# - A log record may reach another replica than its trace does, so record content on spans.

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
  load_balancing:
    # Spelt out, because logs are routed by service otherwise.
    routing_key: traceID
    protocol:
      otlp:
        tls:
          insecure: true
        headers:
          authorization: Bearer ${env:AGENTLENS_TOKEN}
        # The receiver answers only after its commit.
        timeout: 30s
        # A queue for each replica would keep a dead replica's spans. A failure goes back to the
        # queue below instead, and is retried on another replica once DNS drops the dead one.
        sending_queue:
          enabled: false
        retry_on_failure:
          enabled: false
    timeout: 60s
    sending_queue:
      enabled: true
      num_consumers: 10
      queue_size: 1000
    retry_on_failure:
      enabled: true
      initial_interval: 5s
      max_interval: 30s
      max_elapsed_time: 300s
    resolver:
      # One address for each replica: a headless Kubernetes service, or a scaled compose service.
      dns:
        hostname: ${env:AGENTLENS_REPLICAS:-agentlens}
        port: "4317"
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
      exporters: [load_balancing]
    # Some instrumentations put the conversation in log records.
    logs/agentlens:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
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
