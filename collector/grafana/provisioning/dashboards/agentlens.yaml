apiVersion: 1

providers:
  - name: agentlens-otel
    folder: AgentLens
    type: file
    options:
      path: /etc/grafana/dashboards
