import json
from pathlib import Path

import pytest

from tests.support.judged_store import cli, cli_json
from tests.support.needs import shared


def sheet(content):
    Path("s.csv").write_text(content.replace(" ", "\n"))
    return "s.csv"


@pytest.mark.parametrize("folder", ["devai", "hanna", "llmbar", "nq301"])
def test_reference_figures_are_reproduced(folder):
    references = json.loads(shared(f"calibration/{folder}/expected.json").read_text())
    assert references
    for name, expected in references.items():
        figures = cli_json("calibrate", shared(f"calibration/{folder}/{name}"))

        assert figures.get("confusion") == expected.pop("confusion", None)
        assert {key: figures[key] for key in expected} == pytest.approx(expected, abs=1e-6), name


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("human,judge pass,pass pass,pass fail,pass fail,fail", id="words"),
        pytest.param("Human;JUDGE TRUE;Pass yes;PASS no;true False;FAIL", id="other words"),
        pytest.param("human,judge 1,1.0 1,1 0,1 0,0.0", id="ones and noughts"),
        pytest.param("human,judge pass,pass ,fail pass,pass fail,pass pass,error fail,fail", id="gaps"),
    ],
)
def test_pass_and_fail_in_any_spelling(content):
    figures = cli_json("calibrate", sheet(content))

    assert (figures["kappa"], figures["confusion"]) == (0.5, {"tp": 2, "fp": 1, "fn": 0, "tn": 1})


def test_scores_with_decimal_commas():
    figures = cli_json("calibrate", sheet("human;judge 1;1,5 2,5;2,5 4;5 5;3"))

    assert (figures["kind"], figures["mae"], figures["within_one"]) == ("ordinal", 0.875, 0.75)
    assert figures["scale_use"]["judge"] == {"2": 1, "3": 2, "5": 1}


@pytest.mark.parametrize(("options", "bar"), [([], 0.85), (["--scale", "10"], 0.7)])
def test_the_bar_for_within_one_follows_the_scale(options, bar):
    assert (
        cli_json("calibrate", sheet("human,judge 1,1 2,2 4,5"), *options)["thresholds"]["within_one"] == bar
    )


@pytest.mark.parametrize(
    ("wrong", "exit_code", "verdict"),
    [pytest.param(2, 0, "Ready to gate", id="kappa of 0.6"), pytest.param(3, 1, "Not ready", id="below")],
)
def test_gate(wrong, exit_code, verdict):
    rows = "pass,pass fail,fail " * (10 - wrong) + "pass,fail fail,pass " * wrong

    assert verdict in cli("calibrate", sheet(f"human,judge {rows}"), "--gate", exit_code=exit_code).stdout
    cli("calibrate", "s.csv")


def test_false_passes_come_first_with_the_judges_reasoning():
    path = sheet("id,human,judge,reason a,pass,fail,curt b,fail,pass,[red]polite c,pass,pass,fine")

    assert [each["id"] for each in cli_json("calibrate", path)["disagreements"]] == ["b", "a"]
    assert "[red]polite" in cli("calibrate", path).stdout


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("human,human_2,judge pass,pass,pass fail,pass,fail fail,,fail", id="a second column"),
        pytest.param(
            "id,labeller,human,judge a,x,pass,pass b,x,fail,fail c,x,fail,fail a,y,pass,pass b,y,pass,fail",
            id="a row for each person",
        ),
    ],
)
def test_agreement_between_people(content):
    figures = cli_json("calibrate", sheet(content))
    people = figures["between_people"]

    assert (figures["n"], figures["accuracy"], people["n"], people["accuracy"]) == (3, 1, 2, 0.5)


def test_a_judge_that_passes_everything_is_told_so():
    figures = cli_json("calibrate", sheet("human,judge pass,pass fail,pass"))

    assert (figures["kappa"], figures["ready"]) == (0, False)
    assert "judge column is constant (always pass)" in figures["verdict"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("human,judge pass,pass maybe,fail", "line 3: unknown label 'maybe'", id="unknown word"),
        pytest.param("human,judge pass,pass 4,fail", "line 3: unknown label '4'", id="a score among words"),
        pytest.param("human,judge 2,3 4,nan 5,5", "line 3: unknown label 'nan'", id="nan"),
        pytest.param("human,judge 2,3 4,44 5,5", "line 3: unknown label '44'", id="off the scale"),
        pytest.param("human,judge_ab,judge_ba a,a,c", "line 2: unknown label 'c'", id="unknown choice"),
        pytest.param("human,judge 2,4 3,4 5,4", "judge column is constant (always 4)", id="constant scores"),
        pytest.param("human,judge pass,pass pass,pass", "human column is constant", id="all pass"),
        pytest.param("human,judge 2,3 4,5", "three labels or more", id="too few"),
        pytest.param("human,judge 1,0.2 3,0.5 5,1", "judge scores run from 0 to 1", id="unlike scales"),
        pytest.param("id,human,judge a,pass,pass a,fail,fail", "line 3: the id 'a' is also", id="same id"),
        pytest.param("human,verdict pass,pass", "no column named 'judge'", id="no judge"),
        pytest.param("id,human,judge a,2,3 b,4,5 Average,3,4", "line 4: 'Average' looks", id="summary"),
        pytest.param("human,judge", "no rows", id="header only"),
        pytest.param("human,judge ,pass", "no row has both", id="not labelled"),
    ],
)
def test_bad_sheets(content, message):
    assert message in cli("calibrate", sheet(content), exit_code=2).stderr
