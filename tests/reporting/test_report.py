from datetime import UTC, datetime

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.live.gauges import GAUGES, read_gauges
from agentlens_otel.model import EvalResult
from agentlens_otel.store.health import Health
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.slices import Slice
from tests.support.judged_store import MIDNIGHT, cli, cli_json, label_some


def moment(seconds):
    return datetime.fromtimestamp(MIDNIGHT + seconds, UTC).isoformat()


def test_judging_every_suspicious_run_does_not_lower_the_rate(store):
    store.fill(9, 0, p=0.1)
    store.fill(0, 10)
    store.judge(None)
    store.judge(False, p=None)

    [report] = cli_json("report")

    assert (report["judged"], report["errors"], report["corrected_rate"]) == (19, 1, None)
    assert (report["judge_rate"]["estimate"], report["cost_usd"]) == pytest.approx((0.9, 0.02))
    assert "uncorrected for judge error" in cli("report").stdout


def test_versions_and_services_are_kept_apart_and_labels_do_not_carry_over(store):
    store.fill(10, 10)
    label_some(20)
    store.fill(4, 0, version="v2", at=MIDNIGHT + 1)
    store.fill(0, 1, version="v2", at=MIDNIGHT + 1, service="bank")

    new, old = cli_json("report")

    assert [(each["version"], each["labelled"]) for each in (new, old)] == [("v2", 0), ("v1", 20)]
    assert {each["service"]: each["judge_rate"]["estimate"] for each in new["services"]} == {
        "bank": 0,
        "shop": 1,
    }
    assert [each["judged"] for each in cli_json("report", "--service", "bank")] == [1]


def test_a_verdict_without_labels_is_named(store):
    store.fill(20, 0)
    label_some(20)
    store.fill(0, 1)

    [report] = cli_json("report")

    assert report["corrected_rate"] is None
    assert report["warnings"] == ["the corrected rate needs labels on runs that the judge failed"]


@pytest.mark.parametrize(
    ("since", "until", "runs"),
    [
        pytest.param(0, 3600, 6, id="a whole hour"),
        pytest.param(600, 1801, 3, id="within an hour"),
        pytest.param(3000, 4200, 2, id="across two hours"),
        pytest.param(1800, 9000, 12, id="part, whole, part"),
    ],
)
def test_a_window_is_exact_for_runs_and_labels(store, since, until, runs):
    for minutes in range(0, 180, 10):
        store.judge(True, at=MIDNIGHT + 60 * minutes)
    label_some(18)

    [report] = cli_json("report", "--since", moment(since), "--until", moment(until))

    assert (report["judged"], report["labelled"]) == (runs, runs)


def test_releases_side_by_side(store):
    store.fill(60, 40, release="1.9")
    store.fill(90, 10, release="1.10")
    store.fill(88, 12, release="1.2-hotfix", at=MIDNIGHT + 7200)
    store.fill(1, 0)

    first, second, third, unnamed = cli_json("report", "--by", "release")[0]["by"]["values"]

    assert (first["difference"], unnamed["difference"], third["difference"]["against"]) == (
        None,
        None,
        "1.10",
    )
    assert second["difference"]["judge_rate"] == pytest.approx(
        {"estimate": 0.3, "low": 0.18, "high": 0.41}, abs=0.01
    )
    text = cli("report", "--by", "release").stdout
    assert "better than 1.9: +30.0 points" in text
    assert "no clear change from 1.10" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", "relase"], "did you mean 'release'"),
        (["--evaluator", "polit"], "did you mean 'polite'"),
        (["--since", "1d", "--until", "2d"], "earlier than --until"),
        (["--db", "absent.db"], "no store at absent.db"),
    ],
)
def test_bad_options(store, options, message):
    store.judge(True)

    assert message in cli("report", *options, exit_code=2).stderr


def test_what_the_rate_does_not_describe_is_said(store):
    store.fill(3, 1)
    assert "of all runs" in cli("report").stdout

    Health(store.db).record(
        {"runs.upstream_unknown": 1, "uncovered_seconds": 600, "runs.shed": 7}, {}, MIDNIGHT
    )

    text = cli("report").stdout
    assert "of runs received" in text
    assert "10.0 minutes" in text
    assert "7 runs came while the judge queue was full" in text


def test_a_check_is_counted_from_its_hourly_sums(store):
    store.results.add_version("max_steps", "c1", is_judge=False, model=None, now=MIDNIGHT)
    sums = HourlySums()
    for passed in (True, True, True, False):
        sums.add(MIDNIGHT + 120, Slice("shop"), EvalResult("max_steps", passed, passed, version="c1"), 1)
    sums.write(store.db)

    [report] = cli_json("report", "--since", moment(60))

    assert (report["kind"], report["judge_rate"]["estimate"], report["warnings"]) == ("check", 0.75, [])
    assert "75.0%" in cli("report").stdout


def test_gauges_repeat_the_report_and_leave_out_what_is_unknown(store):
    config = parse_config({"sampling": {"budget_usd_per_day": 5}})
    store.fill(80, 20)
    assert read_gauges(store.db, config, MIDNIGHT)["agentlens.pass_rate.corrected"] == []
    label_some(40)

    gauges = read_gauges(store.db, config, MIDNIGHT)

    version = {"evaluator": "polite", "version": "v1"}
    assert gauges.keys() == GAUGES.keys()
    assert gauges["agentlens.pass_rate.corrected"] == [
        (version | {"service": "shop", "bound": bound}, value)
        for bound, value in cli_json("report")[0]["corrected_rate"].items()
    ]
    assert gauges["agentlens.calibration.ready"] == [(version, 1)]
    assert gauges["agentlens.budget.limit_usd"] == [({}, 5)]


def test_a_service_with_few_labels_is_named(store):
    store.fill(15, 15)
    store.fill(2, 2, service="faq")
    label_some(34)

    assert "rough, for: faq." in cli("report").stdout
