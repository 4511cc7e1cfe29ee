"""The worked cases of the corrected rate and of the alarm."""

import json

import pytest

from agentlens_otel.trust import alarm, rates
from tests.support.needs import shared


def cases(section):
    found = json.loads(shared("calibration/vectors.json").read_text())[section]
    assert found
    return [case | {"rows": [row for row in case["rows"] for _ in range(row["count"])]} for case in found]


def test_rates():
    for case in cases("rates"):
        passed, failed = rates.sums_of((row["judge"] == "pass", row["p_judged"]) for row in case["rows"])
        for row in case["rows"]:
            if row["human"] and row["p_review"]:
                sums = passed if row["judge"] == "pass" else failed
                sums.add_label(row["human"] == "pass", row["p_judged"], row["p_review"])

        for name, expected in case["expected"].items():
            rate = getattr(rates, name)(passed, failed)
            assert (rate and rate.to_json()) == (expected and pytest.approx(expected)), case["name"]


def test_alarm():
    for case in cases("alarm"):
        settings = {name: case["params"][name] for name in ("floor", "p_min", "horizon")}
        wealth, alarm_at = alarm.NO_WEALTH, None
        for number, row in enumerate(case["rows"], 1):
            wealth = alarm.bet(wealth, passed=row["judge"] == "pass", p_judged=row["p_judged"], **settings)
            if alarm.evidence(wealth) >= alarm.ALARM_EVIDENCE:
                alarm_at = number
                break

        expected = case["expected"]
        assert (alarm_at, alarm.evidence(wealth), *wealth) == pytest.approx(
            (expected["alarm_at"], expected["evidence"], *expected["wealth"])
        ), case["name"]
