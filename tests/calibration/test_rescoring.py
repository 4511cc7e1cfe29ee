"""A change of criteria: scoring the calibration set, and a stored window, with the new version."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from agentlens_otel.calibration.status import is_calibrated
from agentlens_otel.config import load_config
from agentlens_otel.evaluators import build_evaluators
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Kept, StoredRun
from agentlens_otel.store.retention import Retention
from tests.support.judged_store import (
    MIDNIGHT,
    cli,
    cli_json,
    configure,
    label_some,
    read_rows,
    verdict,
    write_rows,
)
from tests.support.scripted_judge import Reply


def fair(prompt):
    return verdict("zgood" in prompt)


def by_answer(row):
    return "pass" if "zgood" in row["output"] else "fail"


@pytest.fixture
def lenient_history(store, judge_server):
    """Version v1 passed 4 of the 10 bad answers. The configuration now holds a fair judge."""
    store.fill(10, 0, output="zgood", p=0.5)
    store.fill(4, 6, output="zbad")
    label_some(20, by_answer)
    judge_server.script = fair
    configure(judge_server, {"llm_pass_fail": {"name": "polite", "criteria": "Is polite"}})


def test_rescoring_shows_old_against_new_and_leaves_the_rates_alone(lenient_history):
    report = cli_json("report")
    assert "add --rescore" in cli("calibrate", "--gate", exit_code=2).stderr

    new = cli_json("calibrate", "--rescore", "--gate")

    assert (new["kappa"], [(old["version"], old["kappa"]) for old in new["earlier"]]) == (
        1,
        [("v1", pytest.approx(0.6))],
    )
    assert cli_json("calibrate")["version"] == new["version"]
    assert cli_json("report") == report
    assert "old: v1" in cli("calibrate", "--rescore").stdout


@pytest.mark.parametrize("name", ["set.jsonl", "set.csv"])
def test_a_saved_set_calibrates_a_new_version_in_an_empty_store(lenient_history, name):
    cli("calibrate", "--version", "v1", "--save", name)

    new = cli_json("calibrate", "--dataset", name, "--db", "ci.db", "--gate")

    assert (new["n"], new["kappa"], new["earlier"][0]["confusion"]["fp"]) == (20, 1, 4)
    assert is_calibrated(connect("ci.db"), "polite", new["version"])


def test_a_saved_set_is_not_counted_twice_in_its_own_store(lenient_history):
    cli("calibrate", "--version", "v1", "--save", "set.jsonl")
    cli("calibrate", "--dataset", "set.jsonl")

    figures = cli_json("calibrate")

    assert (figures["n"], figures["between_people"]) == (20, None)


def test_a_bad_label_in_a_dataset_is_refused_before_any_call(lenient_history, judge_server):
    Path("set.csv").write_text("id,input,output,human\na,Hi,zgood,pass\nb,Hi,zbad,meh\n")

    assert "line 3: unknown label 'meh'" in cli("calibrate", "--dataset", "set.csv", exit_code=2).stderr
    assert judge_server.requests == []


@pytest.mark.parametrize("rescored_first", [False, True])
def test_rejudging_keeps_each_runs_weight_and_is_done_once(
    lenient_history, store, judge_server, rescored_first
):
    store.results.add_version("max_steps", "c1", is_judge=False, model=None, now=MIDNIGHT)
    store.results.add_result(store.run(p=None), EvalResult("max_steps", 0, False, version="c1"), MIDNIGHT)
    assert cli_json("rejudge", "--dry-run")["calls"] == 20
    assert judge_server.requests == []
    if rescored_first:
        cli("calibrate", "--rescore")

    cli("rejudge")
    [again] = cli_json("rejudge")

    new, old = cli_json("report")
    assert (new["judged"], new["labelled"], again["pass"], len(judge_server.requests)) == (20, 0, 0, 20)
    assert [each["judge_rate"]["estimate"] for each in (new, old)] == pytest.approx([20 / 30, 24 / 30])


def test_labelled_runs_that_outlived_their_peers_make_no_baseline(lenient_history, store):
    store.fill(30, 0, output="zgood")
    store.fill(3, 0, at=MIDNIGHT + 40 * 86400, output="zgood")
    Retention(store.db).apply(load_config().retention, MIDNIGHT + 41 * 86400)

    assert [(each["pass"], each["fail"]) for each in cli_json("rejudge")] == [(3, 0)]


def test_rejudging_takes_only_its_window(lenient_history, store):
    store.fill(3, 0, at=MIDNIGHT + 86400, output="zgood")

    assert [(each["pass"], each["fail"]) for each in cli_json("rejudge", "--since", "2026-01-02")] == [(3, 0)]


@pytest.mark.parametrize("command", [["rejudge"], ["calibrate", "--rescore"], ["audit"]], ids=" ".join)
def test_a_judge_that_refuses_every_call_is_an_error_and_stores_nothing(
    lenient_history, judge_server, command
):
    judge_server.script = lambda prompt: Reply("bad key", status=401)

    assert "gave no verdict" in cli(*command, exit_code=2).stderr
    assert [each["version"] for each in cli_json("report")] == ["v1"]


@pytest.mark.parametrize(
    ("spec", "top", "human_rate"),
    [
        pytest.param({"llm_rubric": {"criteria": "Polite", "min_score": 3}}, 5, 0.6, id="rubric"),
        pytest.param(
            {
                "llm_panel": {
                    "judge": {"llm_rubric": {"criteria": "Polite", "min_score": 3}},
                    "models": ["openai/a", "openai/b"],
                }
            },
            5,
            0.6,
            id="panel",
        ),
        pytest.param(
            {"llm_criteria": {"criteria": ["Polite"], "scale": 10, "min_score": 2}}, 10, 0.8, id="1-10"
        ),
    ],
)
def test_scores_calibrate_a_graded_judge_and_pass_at_its_own_mark(store, judge_server, spec, top, human_rate):
    judge_server.script = lambda prompt: json.dumps(
        {"reasoning": "r", "score": int(prompt.split("zgrade")[1][0])}
    )
    configure(judge_server, spec)
    [judge] = build_evaluators(load_config(), None)
    for grade in [1, 2, 3, 4, 5] * 4:
        stored = store.run(output=f"zgrade{grade}")
        store.keep(stored, replace(judge.evaluate(stored.run), reason=None))

    label_some(20, lambda row: row["output"][-1])

    figures = cli_json("calibrate", "--save", "set.csv")
    assert (figures["kind"], figures["scale"], figures["exact"], figures["ready"]) == (
        "ordinal",
        top,
        1,
        True,
    )
    assert cli_json("report")[0]["corrected_rate"]["estimate"] == pytest.approx(human_rate)
    assert cli_json("calibrate", "--dataset", "set.csv", "--db", "ci.db")["exact"] == 1


def test_a_judge_that_fails_on_many_labelled_runs_is_not_ready(lenient_history, judge_server):
    judge_server.script = lambda prompt: "no idea" if "Question 2" in prompt else fair(prompt)

    figures = cli_json("calibrate", "--rescore", "--gate", exit_code=1)

    assert (figures["kappa"], figures["ready"]) == (1, False)
    assert "no verdict on 2 of 20 runs" in figures["verdict"]


def test_an_expected_answer_added_to_a_saved_set_reaches_the_judge(lenient_history, judge_server):
    cli("calibrate", "--version", "v1", "--save", "set.csv")
    write_rows([row | {"expected": "zwanted"} for row in read_rows("set.csv")], "set.csv")

    cli("calibrate", "--dataset", "set.csv")

    assert ["zwanted" in prompt for prompt in judge_server.prompts] == [True] * 20


def test_rejudging_matches_the_resource_and_says_what_a_condition_left_out(store, judge_server):
    store.fill(3, 0)
    run = Run("Hi", "Hello", trace_id="a" * 32, span_id="b" * 16)
    stored = StoredRun(run, MIDNIGHT, resource={"region": "eu"}, kept=Kept("sampled", 1, 1))
    store.results.add_run(stored)
    store.keep(stored, EvalResult("polite", 1.0, True, version="v1"))
    configure(judge_server, {"tone": {"when": {"attributes": {"region": "eu"}}}})

    assert "leaves out 3 of the 4 stored runs" in cli("rejudge", "--dry-run").stderr
    assert [(each["pass"], each["passed_over"]) for each in cli_json("rejudge")] == [(1, 3)]
