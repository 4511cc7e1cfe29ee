# Tempo 2 as one process, on local disk.

server:
  http_listen_port: 3200
  # Between Tempo's own parts, as large as its receiver takes.
  grpc_server_max_recv_msg_size: 67108864
  grpc_server_max_send_msg_size: 67108864

distributor:
  # The default of 2,048 cuts prompts, answers and judges' reasons short.
  max_attribute_bytes: 131072
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317
          # The default of 4 MiB refuses a batch of long prompts for good.
          max_recv_msg_size_mib: 64

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
    local:
      path: /var/tempo/blocks

usage_report:
  reporting_enabled: false
