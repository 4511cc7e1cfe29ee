import random

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.live.gauges import read_gauges
from agentlens_otel.reporting.alarms import acknowledge, current_alarms
from agentlens_otel.reporting.watching import Alarms
from agentlens_otel.trust.alarm import bet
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


def test_an_old_versions_alarm_stays_raised_for_a_week_and_listed_until_it_is_acknowledged(store):
    def listed():
        return [(alarm.version, alarm.state, alarm.replaced_by) for alarm in current_alarms(store.db)]

    def gauge(days):
        points = read_gauges(store.db, parse_config({}), MIDNIGHT + days * 86400)["agentlens.alarm.raised"]
        return [labels["version"] for labels, value in points if value]

    assert feed(store, FLOOR, traffic(0, 50))
    feed(store, FLOOR, traffic(1, 1), start=60, version="v2")
    assert (listed(), gauge(0)) == ([("v2", "watching", None), ("v1", "raised", "v2")], ["v1"])
    assert "Version v2 has taken over" in cli("alarm").stdout

    feed(store, FLOOR, traffic(1, 1), start=8 * 86400, version="v2")
    assert (listed(), gauge(8)) == ([("v2", "watching", None), ("v1", "retired", "v2")], [])

    cli("alarm", "ack")
    assert listed() == [("v2", "watching", None)]


def rejudge(store, settings, days):
    """Two verdicts an hour, at one pass rate for each day. Gives the alarm, and when they end."""
    alarms, end = Alarms(store.db, parse_config(settings)), len(days) * 86400
    with store.db.transaction():
        for day, rate in enumerate(days):
            for n in range(48):
                store.judge(n * 7 % 48 < rate * 48, at=MIDNIGHT + day * 86400 + n * 1800)
        alarms.note_history(("polite", "v1", "shop"), MIDNIGHT + end)
    alarms.catch_up("polite", "v1", MIDNIGHT + end)
    return current_alarms(store.db)[0], end


@pytest.mark.parametrize(
    ("days", "is_raised"),
    [
        pytest.param([0.95, 0.4], True, id="still low"),
        pytest.param([0.4, 1, 1], False, id="recovered"),
    ],
)
def test_rejudged_runs_are_evidence_that_only_a_live_verdict_can_act_on(store, days, is_raised):
    alarm, end = rejudge(store, FLOOR, days)

    assert alarm.state == "watching"
    assert bool(feed(store, FLOOR, [(False, 1.0)], start=end)) == is_raised


def test_a_drop_among_rejudged_runs_does_not_lower_the_floor_that_they_teach(store):
    alarm, end = rejudge(store, {}, [0.9] * 7 + [0.3] * 3)

    assert alarm.floor > 0.84
    assert feed(store, {}, [(False, 1.0)], start=end)


def test_rejudging_again_does_not_bring_back_what_was_acknowledged(store):
    _, end = rejudge(store, FLOOR, [0.4])
    assert feed(store, FLOOR, [(False, 1.0)], start=end)
    acknowledge(store.db, MIDNIGHT + end + 1)

    with store.db.transaction():
        Alarms(store.db, parse_config(FLOOR)).note_history(("polite", "v1", "shop"), MIDNIGHT + end + 2)

    assert feed(store, FLOOR, [(False, 1.0)], start=end + 3) == []


def test_a_row_of_passes_at_once_is_the_same_bet_as_one_by_one():
    terms = {"passed": True, "p_judged": 1, "p_min": 1, "floor": 0.9, "horizon": 1000, "share": 0.4}
    wealth = start = (3.0, 2.0, 1.0, 0.5)
    for _ in range(30):
        wealth = bet(wealth, **terms)

    assert bet(start, times=30, **terms) == pytest.approx(wealth)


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


def test_a_quiet_alarm_says_what_that_means(store):
    feed(store, FLOOR, traffic(1, 50))

    said = " ".join(cli("alarm").stdout.split())

    assert "No clear sign that the pass rate is below 90.0% (the evidence is 0." in said
    assert "and 20 raises it)." in said
