"""`changes` and `report --by`, on stores with a planted difference."""

import random
import time

import pytest

from agentlens_otel.model import EvalResult, ToolCall
from agentlens_otel.reading import StoreReader
from agentlens_otel.reporting import changes as comparing
from agentlens_otel.store.problems import Problem, Problems
from tests.support.judged_store import MIDNIGHT, cli, cli_json
from tests.support.live import holds, report
from tests.support.releases import faulty_prices, release


def changes(*options):
    return cli_json("changes", *(options or ("--from", "1", "--to", "2")))


def found(*options):
    return [(each["factor"], each["value"]) for each in changes(*options)["findings"]]


def test_a_tool_that_returns_wrong_values_comes_first_and_a_retried_one_is_not_named(store):
    faulty_prices(store)

    tool, overall = changes()["findings"]

    assert (tool["evaluator"], tool["factor"], tool["value"]) == ("polite", "tool", "get_price")
    assert tool["before"] > 0.85 > 0.6 > tool["after"]
    assert tool["low"] < tool["after"] - tool["before"] < tool["high"] < 0
    assert (overall["factor"], overall["cause"]) == ("overall", "within")
    assert "It comes from runs that used the tool get_price" in cli("changes").stdout
    assert changes("--from", "2", "--to", "1")["findings"][0]["direction"] == "better"


def test_runs_stored_before_their_tools_were_are_read_from_their_documents(store):
    faulty_prices(store)
    expected = changes()
    store.db.execute("UPDATE run_parts SET tools = NULL, models = NULL")

    assert changes() == expected


def test_a_large_store_is_sampled_and_its_overall_rates_stay_exact(store, monkeypatch):
    faulty_prices(store)
    expected = changes()
    monkeypatch.setattr(comparing, "MOST_RUNS", 250)

    thinned = changes()

    assert thinned["findings"][0]["value"] == "get_price"
    assert thinned["evaluators"] == expected["evaluators"]
    assert "250 random runs a side" in thinned["notes"][-1]


def test_judging_more_of_the_failures_is_no_change(store):
    store.fill(180, 20, release="1", p=0.1)
    store.fill(180, 0, release="2", p=0.1)
    store.fill(0, 200, release="2", p=1)

    assert found() == []
    assert changes()["summary"].startswith("No clear change. A pass rate may still have fallen by up to")


def test_few_runs_are_too_little_data(store):
    store.fill(8, 0, release="1")
    store.fill(6, 2, release="2")

    assert changes()["summary"] == "Too little data to tell whether anything changed."
    assert "polite (8 before, 8 after)" in changes()["notes"][0]


@pytest.mark.parametrize(("sessions", "expected"), [(2, []), (40, [("overall", None)])])
def test_failures_in_two_conversations_are_not_forty(store, sessions, expected):
    store.fill(200, 0, release="1")
    store.fill(160, 0, release="2")
    for number in range(sessions):
        store.fill(0, 40 // sessions, release="2", session_id=f"chat {number}")

    assert found() == expected


def test_versions_are_never_compared_with_each_other(store):
    store.fill(100, 0, release="1", version="v1")
    store.fill(1, 1, release="2", version="v1")
    store.fill(50, 50, release="2", version="v2", at=MIDNIGHT + 60)

    answer = changes()

    assert (answer["findings"], answer["evaluators"][0]["state"]) == ([], "different_versions")
    assert "different versions" in answer["notes"][0]
    assert "rejudge" in answer["notes"][0]

    store.fill(100, 0, release="1", version="v2")
    assert [each["version"] for each in changes()["findings"]] == ["v2"]


def test_a_change_in_the_mix_is_told_as_one(store):
    for name, hard in (("1", 0.1), ("2", 0.6)):

        def one(dice, hard=hard):
            topic = "refunds" if dice.random() < hard else "delivery"
            return {"passed": dice.random() > (0.5 if topic == "refunds" else 0.05), "topic": topic}

        release(store, name, 300, one)

    [overall] = changes()["findings"]

    assert (overall["factor"], overall["cause"], overall["mix"]["value"]) == ("overall", "mix", "refunds")
    assert "The mix of traffic changed: runs whose topic is refunds went from" in overall["text"]


def test_a_swapped_model_is_pointed_out(store):
    store.fill(95, 5, release="1", model="large")
    store.fill(60, 40, release="2", model="small")

    assert found() == [("overall", None)]
    assert "The model changed too, from large to small" in changes()["notes"][-1]


@pytest.mark.parametrize(("earlier", "is_found"), [(2, True), (1, False), (0, False)])
def test_a_problem_is_compared_only_against_one_list(store, earlier, is_found):
    for name in ("german", "rude"):
        Problems(store.db).put(Problem(name, "polite", "named", name.title(), edition=2))
    for name, edition, counts in (
        ("1", earlier, {"german": 2, "rude": 40}),
        ("2", 2, {"german": 24, "rude": 30}),
    ):
        store.fill(200 - sum(counts.values()), 0, release=name)
        for problem, count in counts.items():
            store.db.execute_many(
                "UPDATE results SET problem = ?, problem_edition = ? WHERE trace_id = ?",
                [
                    (problem * bool(edition), edition, run.key[0])
                    for run, _ in store.fill(0, count, release=name)
                ],
            )

    answer = changes()

    assert [(each["name"], each["before"], each["after"]) for each in answer["findings"]] == [
        ("German", 0.01, 0.12)
    ] * is_found
    assert any("same list" in note for note in answer["notes"]) != is_found


def test_a_period_is_compared_with_the_one_before_it(store):
    now = time.time()
    store.fill(0, 100, at=now - 50 * 3600)
    store.fill(99, 1, at=now - 24.1 * 3600)
    store.fill(70, 30, at=now - 23.9 * 3600)

    [overall] = changes("--since", "24h")["findings"]

    assert (overall["before"], overall["after"]) == (0.99, 0.7)


def test_each_service_has_its_own_latest_release(store):
    for hours, service, name in (
        (9, "shop", "f00"),
        (8, "bank", "7"),
        (7, "shop", "e11"),
        (7, "shop", "a22"),
    ):
        store.fill(3, 1, service=service, release=name, at=(time.time() // 3600 - hours) * 3600 + store.runs)

    assert [cli_json("changes")[key] for key in ("from", "to")] == ["e11", "a22"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", "1"], "name both sides"),
        (["--from", "1", "--to", "1"], "two different"),
        (["--from", "1", "--to", "3"], "release '3'"),
        (["--from", "1", "--to", "2", "--by", "relaese"], "release"),
        (["--since", "2999-01-01"], "in the past"),
        ([], "two releases"),
    ],
)
def test_a_bad_question_is_refused(store, options, message):
    store.fill(1, 1, release="1")

    assert message in cli("changes", *options, exit_code=2).stderr


def test_by_category_a_run_weighs_as_its_less_likely_result(store):
    """The classifier sees every failure and a tenth of the passes; the judge sees half of all runs."""
    dice = random.Random(1)
    with store.db.transaction():
        for _ in range(1000):
            passed, number = dice.random() < 0.8, dice.random()
            if number < 0.5:
                stored, _ = store.judge(passed, p=0.5, tools=[ToolCall("search")], model="large")
                if number < (chance := 0.1 if passed else 1):
                    store.keep(
                        stored, EvalResult("topic", version="t1", probability=chance, category="billing")
                    )

    for by, value in (("topic", "billing"), ("tool", "search"), ("model", "large")):
        [side] = report("polite", "--by", by)["by"]["values"]
        assert side["value"] == value
        assert holds(side["judge_rate"], 0.8)
        assert side["judge_rate"]["low"] > 0.65
    assert "billing" in cli("report", "--by", "topic", "--evaluator", "polite").stdout


def test_a_costly_answer_is_kept_for_five_minutes(store, monkeypatch):
    monkeypatch.setattr("agentlens_otel.reading.changes._COSTLY_RUNS", 4)
    store.fill(1, 1, release="1")
    store.fill(1, 1, release="2", at=MIDNIGHT + 1)
    reader = StoreReader(store.db).changes
    reader.latest_release(MIDNIGHT + 10)
    store.fill(1, 1, release="3", at=MIDNIGHT + 20)

    assert [reader.latest_release(MIDNIGHT + later).changes.after for later in (300, 311)] == ["2", "3"]
