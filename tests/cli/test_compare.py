import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.needs import PROJECT
from tests.support.offline import JUDGE, by_the_answer, cli, cli_json, configure, dataset, rows, trace_file
from tests.support.scripted_judge import Reply

CHECK = {"contains": "right"}


def sides(baseline, candidate):
    return "compare", dataset("a.jsonl", rows(baseline)), dataset("b.jsonl", rows(candidate))


def answers(wrong, of):
    return ["WRONG"] * wrong + ["right"] * (of - wrong)


@pytest.mark.parametrize(
    ("candidate", "options", "gate"),
    [
        pytest.param(answers(0, 200), [], "pass", id="no change"),
        pytest.param(answers(4, 200), ["--strict"], "inconclusive", id="exactly the drop allowed"),
        pytest.param(answers(20, 200), [], "fail", id="a clear drop"),
        pytest.param(answers(20, 200), ["--max-regression", "0.2"], "pass", id="a drop that is allowed"),
        pytest.param(answers(0, 190), ["--max-regression", "0.1"], "pass", id="as many missing as allowed"),
        pytest.param(answers(0, 189), ["--max-regression", "0.1"], "fail", id="one more missing"),
        pytest.param(answers(0, 300), [], "pass", id="new cases"),
    ],
)
def test_the_gate(candidate, options, gate):
    configure(CHECK)

    document = cli_json(*sides(answers(0, 200), candidate), *options, exit_code=int(gate == "fail"))

    assert document["gate"] == gate


def test_the_example_is_inconclusive_until_strict():
    files = [PROJECT / "examples/offline" / name for name in ("baseline.jsonl", "candidate.jsonl")]

    assert "Gate: inconclusive" in cli("compare", *files).stdout
    assert "large-order" in cli("compare", *files, "--strict", exit_code=1).stdout


def test_cases_pair_by_id_and_flips_and_slices_are_reported():
    configure(CHECK)
    candidate = rows(["WRONG", "right", "right", "WRONG"])
    candidate[0]["tags"] = ["billing"]
    dataset("a.jsonl", rows(["right", "WRONG", "right", "right"]))

    change = cli_json("compare", "a.jsonl", dataset("b.jsonl", candidate[::-1]))["evaluators"]["contains"]

    assert (change["baseline"], change["candidate"], change["delta"]) == (0.75, 0.5, -0.25)
    # One better and two worse of four: the centre is -1/6 and the variance 29/216.
    assert (change["low"], change["high"]) == pytest.approx((-0.8848, 0.5515), abs=1e-4)
    assert [[flip["case"] for flip in change[way]] for way in ("worse", "better")] == [["c0", "c3"], ["c1"]]
    assert {tag: part["delta"] for tag, part in change["slices"].items()} == {"billing": -1}


def test_trace_files_pair_by_request_and_repeats_are_averaged():
    configure(CHECK)
    baseline = trace_file("a.jsonl", [("one", "right"), ("two", "right")])
    candidate = trace_file("b.jsonl", [("two", "right"), ("one ", "WRONG"), ("one", "right")])

    change = cli_json("compare", baseline, candidate)["evaluators"]["contains"]

    assert (change["cases"], change["delta"], change["worse"][0]["case"]) == (2, -0.25, "one")


def test_graded_scores_give_the_same_interval_every_time_and_an_uncalibrated_judge_is_named(judge_server):
    judge_server.script = by_the_answer
    configure({"llm_rubric": "Helps"}, judge=judge_server.settings)
    arguments = sides(answers(0, 20), answers(10, 20))

    first, second = cli_json(*arguments, exit_code=1), cli_json(*arguments, exit_code=1)

    assert first["evaluators"] == second["evaluators"]
    assert first["evaluators"]["llm_rubric"]["delta"] == -0.375
    assert "llm_rubric is gated on, but this version is not calibrated" in first["notes"][0]
    assert (first["spending"]["judge_calls"], second["spending"]["judge_calls"]) == (30, 0)


@pytest.mark.parametrize("status", [401, 503])
@pytest.mark.parametrize(
    ("evaluator", "options"),
    [pytest.param(JUDGE, [], id="scoring"), pytest.param(CHECK, ["--pairwise", "Helps"], id="pairwise")],
)
def test_a_judge_that_is_down_cannot_pass_the_gate(judge_server, status, evaluator, options):
    judge_server.script = lambda prompt: Reply(status=status, headers={"Retry-After": "0"})
    configure(evaluator, judge=judge_server.settings)

    document = cli_json(*sides(["right"], ["right too"]), "--max-missing", "1", *options, exit_code=1)

    assert document["gate"] == "fail"


@pytest.mark.parametrize(
    ("baseline", "instead", "delta", "unscored"),
    [
        pytest.param("right", {"output": "GARBLE"}, 0, 10, id="judge errors are lost"),
        pytest.param("right", {"output": ""}, -0.5, 0, id="no answer scores zero"),
        pytest.param("right", {"output": None, "error": "boom"}, -0.5, 0, id="a crash scores zero"),
        pytest.param("right", {"service": "other"}, 0, 10, id="slipping past `when` is lost"),
        pytest.param("right", {"input": "", "output": None}, 0, 10, id="no content is lost"),
    ],
)
def test_a_candidate_cannot_hide_behind_missing_verdicts(judge_server, baseline, instead, delta, unscored):
    judge_server.script = by_the_answer
    when = {"name": "helpful", "criteria": "Helps", "when": {"service": "shop"}}
    configure({"llm_pass_fail": when}, judge=judge_server.settings)
    before = rows([baseline] * 20, service="shop")
    after = [record | instead for record in before[:10]] + before[10:]

    document = cli_json("compare", dataset("a.jsonl", before), dataset("b.jsonl", after), exit_code=1)

    change = document["evaluators"]["helpful"]
    assert (change["delta"], change["unscored"]) == (delta, unscored)


def test_crashing_early_does_not_beat_a_budget():
    configure({"max_steps": 2})
    baseline = dataset("a.jsonl", rows(["right"] * 20, steps=4))
    candidate = dataset("b.jsonl", rows([None] * 20, steps=1, error="boom"))

    assert cli_json("compare", baseline, candidate, exit_code=1)["evaluators"]["max_steps"]["delta"] == -0.5
    assert cli_json("compare", candidate, candidate, exit_code=1)["evaluators"]["max_steps"]["unscored"] == 20


def test_a_judge_with_nothing_to_read_fails_the_gate(judge_server):
    configure(JUDGE, "no_error", judge=judge_server.settings)

    assert cli_json(*sides([""], [""]), exit_code=1)["evaluators"]["helpful"]["gate"] == "fail"


def test_sides_that_share_no_case_fail():
    other = dataset("b.jsonl", [{"id": "other", "input": "q", "output": "a"}])

    assert "share no case" in cli("compare", dataset("a.jsonl", rows(["a"])), other, exit_code=1).stdout


def test_an_expected_answer_on_one_side_serves_both():
    configure("exact_match")
    baseline = dataset("a.jsonl", rows(["right"], expected="right"))

    document = cli_json("compare", baseline, dataset("b.jsonl", rows(["WRONG"])))

    assert document["evaluators"]["exact_match"]["delta"] == -1


def pairwise(judge_server, script, baseline, candidate, exit_code=0):
    judge_server.script = lambda prompt: json.dumps({"reasoning": "So.", "winner": script(prompt)})
    configure({"regex": "."}, judge=judge_server.settings)
    return cli_json(*sides(baseline, candidate), "--pairwise", "Helps", exit_code=exit_code)["pairwise"]


def test_a_judge_that_always_prefers_the_first_position_gives_only_ties(judge_server):
    result = pairwise(judge_server, lambda prompt: "1", ["old"] * 4, ["new"] * 4)

    assert [result[key] for key in ("wins", "losses", "ties", "errors", "consistency")] == [0, 0, 4, 0, 0]
    assert result["win_rate"]["estimate"] == 0.5


def test_wins_are_the_candidates_and_losing_fails_the_gate(judge_server):
    def prefers_good(prompt):
        return "1" if prompt.index("GOOD") < prompt.index("POOR") else "2"

    baseline, candidate = ["POOR"] + ["GOOD"] * 11, ["GOOD", ""] + ["POOR"] * 10

    result = pairwise(judge_server, prefers_good, baseline, candidate, exit_code=1)

    assert [result[key] for key in ("wins", "losses", "consistency", "gate")] == [1, 11, 1, "fail"]


@pytest.mark.parametrize("write", [dataset, trace_file])
@pytest.mark.parametrize("saved", [["--json"], ["--save", "saved.jsonl"]], ids=["results", "runs"])
def test_a_saved_baseline_compares_like_its_source(write, saved):
    configure(CHECK)
    contents = {dataset: rows, trace_file: lambda outputs: list(zip("xyz", outputs, strict=True))}[write]
    baseline = write("a.jsonl", contents(["right", "WRONG", "right"]))
    candidate = write("b.jsonl", contents(["WRONG", "right", ""]))
    Path("saved.json").write_text(cli("eval", baseline, *saved).stdout)

    changes = [
        cli_json("compare", side, candidate)["evaluators"]["contains"]
        for side in (baseline, "saved.json" if "--json" in saved else "saved.jsonl")
    ]

    assert changes[0]["slices"] == changes[1]["slices"]
    assert [(change["cases"], change["delta"]) for change in changes] == [(3, pytest.approx(-1 / 3))] * 2


@pytest.mark.parametrize(
    ("evaluator", "options", "message"),
    [
        pytest.param({"contains": "other"}, [], "not scored by the same version of contains", id="changed"),
        pytest.param("no_error", [], "not scored by the same version of contains", id="removed"),
        pytest.param(CHECK, ["--pairwise", "Helps"], "--pairwise needs the answers", id="pairwise"),
        pytest.param(CHECK, ["--max-regression", "2"], "from 0 to 1", id="a percentage"),
        pytest.param(CHECK, ["--junit", "gone/gate.xml"], "there is no folder gone", id="no folder"),
    ],
)
def test_refusals(evaluator, options, message):
    configure(CHECK)
    Path("saved.json").write_text(cli("eval", dataset("d.jsonl", rows(["right"])), "--json").stdout)
    configure(evaluator)

    assert message in cli("compare", "saved.json", "d.jsonl", *options, exit_code=2).stderr


def test_reports_keep_an_agents_text_as_text():
    configure(CHECK, "no_error")
    hostile = "a|b <img src=x> [link](http://x.test) @everyone \x1b\uffff"
    dataset("a.jsonl", rows(["right"], id=hostile))
    dataset("b.jsonl", rows(["WRONG"], id=hostile))

    cli(
        "compare", "a.jsonl", "b.jsonl", "--strict", "--markdown", "pr.md", "--junit", "gate.xml", exit_code=1
    )

    markdown = Path("pr.md").read_text()
    assert markdown.startswith("## Evaluation gate: fail")
    assert r"| a\|b \<img src=x\> \[link\](http:&#8203;//x.test) @&#8203;everyone" in markdown
    suite = ElementTree.parse("gate.xml").find("testsuite")
    assert [(test.get("name"), test[0].tag) for test in suite] == [
        ("contains", "failure"),
        ("no_error", "skipped"),
    ]
    assert suite[0][0].text.startswith("a|b <img src=x>")


@pytest.mark.parametrize(
    ("when", "gate"),
    [
        pytest.param({"check_failed": True}, "inconclusive", id="no longer called for"),
        pytest.param({"service": "shop"}, "fail", id="no longer recognised"),
    ],
)
@pytest.mark.parametrize("saved", [False, True], ids=["datasets", "saved"])
def test_a_mended_case_has_not_lost_the_verdict_of_a_judge_of_failures(judge_server, when, gate, saved):
    configure({"contains": "right"}, {"tone": {"when": when}}, judge=judge_server.settings)
    sides = [
        dataset("a.jsonl", rows(["bad", "right"], service="shop")),
        dataset("b.jsonl", rows(["right"] * 2)),
    ]
    if saved:
        sides = [dataset(f"{side}.out", [cli_json("eval", side)]) for side in sides]

    assert cli_json("compare", *sides, exit_code=int(gate == "fail"))["gate"] == gate


def test_a_request_that_names_a_case_is_redacted():
    configure({"contains": "right"}, redact={"presets": ["email"]})
    sides = [trace_file(f"{answer}.json", [("I am ann@example.com", answer)]) for answer in ("right", "bad")]

    flipped = cli_json("compare", *sides)["evaluators"]["contains"]["worse"]

    assert [flip["case"] for flip in flipped] == ["I am [email 1]"]


def test_only_the_default_checks_is_said_only_where_they_ran(own_tracer_provider):
    Path("wrong_agent.py").write_text("def answer(request): return 'WRONG'")
    cases = [{"id": "c0", "input": "question 0", "evaluators": [CHECK]}]
    Path("suite.yaml").write_text(json.dumps({"name": "s", "agent": "wrong_agent:answer", "cases": cases}))
    baseline = dataset("a.jsonl", rows(["right"]))

    [by_defaults] = [n for n in cli_json("compare", baseline, baseline)["notes"] if "default" in n]
    [by_suite] = cli_json("compare", baseline, "suite.yaml")["notes"]

    assert by_defaults.startswith("only the default checks ran")
    assert by_suite.endswith("but one is too few to tell that from chance.")
