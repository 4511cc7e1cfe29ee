from pathlib import Path

from agentlens_otel.config.yaml_file import read_yaml
from tests.collector.shipped import COLLECTOR, alert_rules, promtool

CASES = Path(__file__).with_name("alerts_test.yml")


def test_alerts_fire_and_stay_quiet_as_the_cases_say():
    promtool("test", "rules", CASES)


def test_every_alert_has_a_firing_and_a_quiet_case():
    checks = (check for case in read_yaml(CASES)["tests"] for check in case["alert_rule_test"])

    covered = {(check["alertname"], "exp_alerts" in check) for check in checks}

    assert covered == {(rule["alert"], fires) for rule in alert_rules() for fires in (True, False)}


def test_prometheus_accepts_its_configuration():
    # A full check wants the token's file, which exists only in the container.
    promtool("check", "config", "--syntax-only", COLLECTOR / "prometheus" / "prometheus.yml")
