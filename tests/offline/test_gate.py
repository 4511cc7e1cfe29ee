import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agentlens_otel import compare
from agentlens_otel.trust.comparison import gate, mean_change, paired_change
from tests.support.needs import PROJECT
from tests.support.offline import JUDGE, by_the_answer, cli, cli_json, configure, dataset, rows

CHECK = {"contains": "right"}
CRASH = {"output": None, "error": "KeyError: 'order'"}


def grade(rng):
    return rng.choice([0, 0.25, 0.5, 0.75, 1])


# The scores of one case, or of one conversation's turns, in one run of an agent.
NOISE = {
    "pass or fail": lambda rng: [float(rng.random() < 0.5)],
    "grades": lambda rng: [grade(rng)],
    "the top two grades": lambda rng: [rng.choice([0.75, 1])],
    "a rare disaster": lambda rng: [0 if rng.random() < 0.1 else rng.uniform(0.8, 1)],
    "turns that fail together": lambda rng: [grade(rng)] * 4,
}


def share_failing(noise, cases, *, drop=0.0, baseline_runs=1, candidate_runs=1, sets=600):
    rng, failures = random.Random(17), 0
    for _ in range(sets):
        groups, scores = [], []
        for _ in range(cases):
            before, after = ([noise(rng) for _ in range(runs)] for runs in (baseline_runs, candidate_runs))
            after = [[max(0, score - drop) for score in run] for run in after]
            scores += [score for run in (*before, *after) for score in run]
            turns = zip(zip(*before, strict=True), zip(*after, strict=True), strict=True)
            groups.append([sum(b) / len(b) - sum(a) / len(a) for a, b in turns])
        failures += gate(mean_change(groups, max(scores) - min(scores))) == "fail"
    return failures / sets


@pytest.mark.parametrize("cases", [10, 15, 40])
@pytest.mark.parametrize("noise", NOISE)
def test_an_unchanged_agent_fails_at_most_one_time_in_twenty(noise, cases):
    assert share_failing(NOISE[noise], cases) <= 0.05


@pytest.mark.parametrize("repeated", ["baseline_runs", "candidate_runs"])
def test_nor_more_often_when_only_one_side_is_repeated(repeated):
    assert share_failing(lambda rng: [float(rng.random() < 0.9)], 10, **{repeated: 5}) <= 0.05


def test_a_drop_of_one_grade_is_still_caught_in_ten_cases():
    assert share_failing(NOISE["the top two grades"], 10, drop=0.25) > 0.7


def test_on_passes_and_fails_the_interval_is_that_for_paired_proportions():
    changes = [[1]] * 2 + [[-1]] * 10 + [[0]] * 86

    assert mean_change(changes).to_json() == pytest.approx(paired_change(2, 10, 98).to_json())


def test_a_few_equal_grades_do_not_rule_out_a_drop():
    assert gate(mean_change([[0.0]] * 10, spread=0)) == "inconclusive"


@pytest.mark.parametrize(("sessions", "expected"), [(1, "fail"), (4, "inconclusive"), (40, "fail")])
def test_turns_of_one_conversation_are_not_counted_as_independent(sessions, expected):
    def side(wrong):
        records = rows(["WRONG"] * wrong + ["right"] * (40 - wrong))
        return [row | {"session_id": f"s{n * sessions // 40}"} for n, row in enumerate(records)]

    assert compare(side(0), side(10), [CHECK]).gate == expected


def test_a_set_too_small_to_decide_says_so_and_how_many_cases_would():
    configure(CHECK)

    def sides(times):
        worse = (["WRONG"] * 4 + ["right"] * 16) * times
        return dataset("a.jsonl", rows(["right"] * 20 * times)), dataset("b.jsonl", rows(worse))

    output = " ".join(cli("compare", *sides(1), "--markdown", "r.md").stdout.split())

    for text in (output, Path("r.md").read_text()):
        for expected in ("NOT DECIDED", "4 now failing", "about 40 cases", "--strict"):
            assert expected in text
    cli("compare", *sides(2), exit_code=1)


def test_results_saved_before_the_newer_fields_still_compare():
    configure(CHECK)
    document = cli_json("eval", dataset("a.jsonl", rows(["right"] * 3)))
    for each in (*document["results"], *document["summary"]["by_case"]):
        for name in ("scope", "category", "blamed_span_id", "session_id", "conversation", "turn"):
            each.pop(name, None)
    Path("a.json").write_text(json.dumps(document))

    assert cli_json("compare", "a.json", "a.jsonl")["evaluators"]["contains"]["cases"] == 3


@pytest.mark.parametrize(
    ("answers", "options", "exit_code", "said"),
    [
        ([CRASH, CRASH], [], 1, "every case, such as: KeyError"),
        ([CRASH, "WRONG"], [], 0, ""),
        (["right", "right", "right", "WRONG"], ["--fail-under", "0.75"], 0, ""),
        (["right", "right", "right", "WRONG"], ["--fail-under", "0.8"], 1, "3 of 4 cases (75.0%), under 80%"),
        (["right", CRASH], ["--fail-under", "0.9"], 1, "1 that crashed counted as failed"),
        (["right", "GARBLE", "GARBLE"], ["--fail-under", "0.9"], 1, "an error on 2 cases"),
        ([None], ["--fail-under", "0.9"], 1, "no pass rate"),
        (["right"], ["--fail-under", "90"], 2, "from 0 to 1"),
    ],
)
def test_when_eval_fails(judge_server, answers, options, exit_code, said):
    judge_server.script = by_the_answer
    configure(JUDGE, judge=judge_server.settings)
    records = [row | (CRASH if row["output"] is CRASH else {}) for row in rows(answers)]

    assert said in cli("eval", dataset("d.jsonl", records), *options, exit_code=exit_code).stderr


def test_the_manuals_pytest_recipes_fail_on_four_broken_cases_of_twenty():
    recipes = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/ci-gate.md").read_text(), re.DOTALL)
    for number, recipe in enumerate(recipes):
        Path(f"test_{number}.py").write_text(recipe)
    Path("my_agent.py").write_text(
        "def answer(text):\n    return 'right' if int(text[9:]) > 3 else 'WRONG'\n"
    )
    for name in ("cases.jsonl", "baseline.jsonl"):
        dataset(name, rows(["right"] * 20))
    configure(CHECK)

    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=line", "--rootdir=."]
    output = subprocess.run(command, capture_output=True, text=True).stdout

    assert "5 failed, 16 passed" in output
    assert "[c3]" in output, output
