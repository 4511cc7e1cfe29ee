import random

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.live.gauges import read_gauges
from agentlens_otel.reporting.alarms import Alarms, acknowledge, current_alarms
from tests.support.judged_store import MIDNIGHT, cli, cli_json

FLOOR = {"alarm": {"floor": 0.9}}
RULES = [{"when": {"error": True}, "rate": 1}]


def feed(store, settings, verdicts, *, start=0, every=1, **run):
    """The alarms raised by (passed, probability) pairs."""
    alarms, raised = Alarms(store.db, parse_config(settings)), []
    with store.db.transaction():
        for n, (passed, p) in enumerate(verdicts):
            at = MIDNIGHT + start + n * every
            raised.append(alarms.observe(*store.judge(passed, p=p, at=at, **run), at))
    return list(filter(None, raised))


def traffic(rate, runs, p=1.0):
    generator = random.Random(7)
    return [(generator.random() < rate, p) for _ in range(runs)]


def test_a_drop_raises_the_alarm_once_until_it_is_acknowledged(store):
    assert feed(store, FLOOR, traffic(0.93, 500)) == []

    [alarm] = feed(store, FLOOR, traffic(0.6, 200), start=500)

    assert (alarm.evaluator, alarm.service, alarm.floor, alarm.evidence >= 20) == (
        "polite",
        "shop",
        0.9,
        True,
    )
    assert "RAISED" in cli("report").stdout
    assert read_gauges(store.db, parse_config({}), MIDNIGHT)["agentlens.alarm.raised"][0][1] == 1
    feed(store, FLOOR, [(True, 1.0)], service="bank")
    assert cli_json("alarm", "ack", "--service", "bank") == []
    cli("alarm", "ack")
    reset = cli_json("alarm", "--service", "shop")
    assert [(each["state"], each["evidence"]) for each in reset] == [("watching", 0)]
    assert len(feed(store, FLOOR, traffic(0.6, 200), start=700)) == 1


def test_a_new_version_starts_afresh(store):
    assert feed(store, FLOOR, traffic(0, 50))
    feed(store, FLOOR, traffic(1, 1), start=60, version="v2")

    assert [(alarm.version, alarm.state) for alarm in current_alarms(store.db)] == [("v2", "watching")]


@pytest.mark.parametrize(
    "sampling", [pytest.param({"rate": 0.001}, id="fixed rate"), pytest.param({"per_minute": 10}, id="paced")]
)
def test_oversampled_failures_raise_nothing_even_when_they_come_first(store, sampling):
    verdicts = ([(False, 1.0)] * 30 + [(True, 0.001)]) * 20

    assert feed(store, FLOOR | {"sampling": sampling | {"rules": RULES}}, verdicts) == []


def test_a_low_rate_for_one_service_does_not_slow_the_alarm_of_another(store):
    sampling = {"rate": 0.001, "rules": [{"when": {"service": "shop"}, "rate": 1}]}

    assert feed(store, FLOOR | {"sampling": sampling}, traffic(0, 30))


def test_a_burst_of_traffic_is_forgotten(store):
    feed(store, FLOOR, traffic(1, 50, p=0.001) + traffic(1, 300), every=60)

    assert feed(store, FLOOR, traffic(0, 30), start=350 * 60)


def test_errors_and_results_outside_the_rate_are_not_evidence(store):
    assert feed(store, FLOOR, [(None, 1.0), (False, None)] * 50) == []


def test_the_floor_is_learnt_from_a_week_and_can_be_learnt_again(store):
    feed(store, {}, traffic(0.9, 7 * 48), every=1800)
    assert "warming up" in cli("report").stdout
    reference = cli_json("report")[0]["judge_rate"]

    [alarm] = feed(store, {}, traffic(0.3, 100), start=7 * 86400)

    assert alarm.floor == pytest.approx(reference["low"] - 0.02)
    acknowledge(store.db, MIDNIGHT + 8 * 86400, relearn=True)
    assert feed(store, {}, traffic(0.3, 100), start=8 * 86400 + 7200) == []
    assert current_alarms(store.db)[0].state == "warming_up"


def test_a_mistyped_service_is_not_reported_as_quiet(store):
    feed(store, FLOOR, traffic(0.5, 200))

    assert "did you mean 'shop'" in cli("alarm", "ack", "--service", "shp", exit_code=2).stderr
