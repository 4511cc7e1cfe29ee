global:
  scrape_interval: 15s
  external_labels:
    # Where a browser finds the triage pages. Alerts link there.
    agentlens_url: http://localhost:4319

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: agentlens
    authorization:
      credentials_file: /run/secrets/agentlens_token
    # Every replica is a target of its own. Through a load balancer, their counters would be mixed up.
    dns_sd_configs:
      - names: [agentlens]
        type: A
        port: 4318
