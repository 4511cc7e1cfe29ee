"""The Grafana dashboards as code. `python -m collector.dashboards` writes their JSON."""
