# AGENTLENS_TOKEN=... docker compose -f collector/compose.yaml up --build

name: agentlens

services:
  agentlens:
    build:
      context: ..
      dockerfile: collector/Dockerfile
    environment:
      AGENTLENS_TOKEN: ${AGENTLENS_TOKEN:?set it to a long random secret}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4320
      # Passed on from your shell, if set there.
      AGENTLENS_JUDGE_MODEL:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    ports:
      - 127.0.0.1:4319:4318
    volumes:
      - ./agentlens.yaml:/etc/agentlens/agentlens.yaml:ro
      - agentlens:/data
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector-contrib:0.157.0
    environment:
      AGENTLENS_TOKEN: ${AGENTLENS_TOKEN}
      COLLECTOR_LISTEN: 0.0.0.0
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    volumes:
      - ./otel-collector.yaml:/etc/otelcol-contrib/config.yaml:ro
    depends_on: [agentlens, tempo]
    restart: unless-stopped

  tempo:
    image: grafana/tempo:2.10.5
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.10.0
    ports:
      - 127.0.0.1:9090:9090
    secrets: [agentlens_token]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.0.2
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${AGENTLENS_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/agentlens-scores.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

# Prometheus reads credentials from files, not from its environment.
secrets:
  agentlens_token:
    environment: AGENTLENS_TOKEN

volumes:
  agentlens:
  grafana:
  prometheus:
  tempo:
