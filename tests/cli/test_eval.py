import asyncio
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from agentlens_otel import evaluate, evaluator
from tests.support.needs import PROJECT
from tests.support.offline import JUDGE, by_the_answer, cli, cli_json, configure, dataset, rows, trace_file

COMMAND = [sys.executable, "-m", "agentlens_otel", "eval"]


@pytest.fixture
def judge(judge_server):
    judge_server.script = by_the_answer
    judge_server.priced = judge_server.settings | {"price": {"input": 10, "output": 50}}
    configure(JUDGE, judge=judge_server.priced)
    return judge_server


def test_scores_overall_and_by_tag_leave_errors_and_skips_out(judge):
    records = rows(["right", "WRONG", "GARBLE", None])
    records[0]["tags"] = ["easy"]

    document = cli_json("eval", dataset("d.jsonl", records))

    outcomes = [(result["case_id"], result["outcome"], result["score"]) for result in document["results"]]
    assert outcomes == [("c0", "pass", 1), ("c1", "fail", 0), ("c2", "error", None), ("c3", "skipped", None)]
    summary = document["summary"]
    assert summary["evaluators"]["helpful"]["mean_score"] == 0.5
    assert summary["tags"]["easy"]["pass_rate"] == 1
    assert [worst["case"] for worst in summary["worst"]] == ["c1"]
    assert summary["judge_calls"] == len(judge.requests)


def test_the_table_gives_the_worst_cases_with_reasons_and_the_cost(judge):
    output = cli("eval", dataset("d.jsonl", rows(["right", "WRONG"], reference="x"))).stdout

    for expected in ("It is wrong.", "1 of 2 cases passed", "Cost: $0.0040", "reads the column reference"):
        assert expected in output


def test_a_cached_rerun_makes_no_call_and_does_not_import_litellm(judge):
    cli("eval", dataset("d.jsonl", rows(["right", "WRONG"])))

    rerun = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "d.jsonl", "--json"],
        capture_output=True,
        text=True,
    )

    summary = json.loads(rerun.stdout)["summary"]
    assert (summary["cache_hits"], summary["judge_calls"], summary["cost_usd"]) == (2, 0, 0)
    assert len(judge.requests) == 2
    assert "litellm" not in [line.rpartition("|")[2].strip() for line in rerun.stderr.splitlines()]


def test_an_interrupted_run_resumes_from_the_cache(judge):
    reached, release = threading.Event(), threading.Event()

    def stall_on_the_third(prompt):
        if len(judge.requests) == 3:
            reached.set()
            release.wait(60)
        return by_the_answer(prompt)

    judge.script = stall_on_the_third
    arguments = [dataset("d.jsonl", rows(["right"] * 5)), "--concurrency", "1"]
    # A test run in the background ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        reached.wait(120)
        process.send_signal(signal.SIGINT)
        message = process.communicate()[1]
    release.set()

    assert (process.returncode, "Traceback" in message) == (130, False)
    summary = cli_json("eval", *arguments)["summary"]
    # The second verdict may still have been on its way to the cache.
    assert (summary["cache_hits"], summary["judge_calls"]) in [(2, 3), (1, 4)]


def test_a_dry_run_counts_only_the_calls_that_would_be_made(judge):
    cli("eval", dataset("d.jsonl", rows(["cached"])))
    records = rows(["cached", "new", None])

    estimate = cli_json("eval", dataset("d.jsonl", [*records, records[1] | {"id": "twin"}]), "--dry-run")

    assert (estimate["cases"], estimate["calls"], len(judge.requests)) == (4, 1, 1)
    assert estimate["cost_usd"] > 0


def test_trace_files_are_judged_run_by_run(judge):
    document = cli_json("eval", trace_file("t.jsonl", [("one", "right"), ("two", "WRONG")]))

    assert [(each["span_id"][-1], each["case_id"], each["passed"]) for each in document["results"]] == [
        ("1", None, True),
        ("2", None, False),
    ]
    assert list(document["summary"]["tags"]) == ["agent=agent", "service=shop"]


def test_a_judge_is_asked_only_where_it_applies(judge):
    when = {"name": "helpful", "criteria": "Helps", "when": {"check_failed": True}}
    configure({"llm_pass_fail": when}, {"contains": "right"}, judge=judge.settings)

    results = cli_json("eval", dataset("d.jsonl", rows(["right", "WRONG"])))["results"]

    assert [each["case_id"] for each in results if each["evaluator"] == "helpful"] == ["c1"]


def test_checks_see_the_run_as_it_is_but_the_judge_and_the_reasons_do_not(judge):
    configure(JUDGE, "exact_match", judge=judge.settings, redact={"presets": ["email"]})
    records = rows(["ann@example.com", "bob@example.com"], expected="ann@example.com")

    output = cli("eval", dataset("d.jsonl", records), "--json").stdout

    matches = [each["passed"] for each in json.loads(output)["results"] if each["evaluator"] == "exact_match"]
    assert matches == [True, False]
    assert "example.com" not in output + "".join(judge.prompts)
    assert sorted("[email 2]" in prompt for prompt in judge.prompts) == [False, True]


def test_a_spot_check_leaves_runs_to_label(judge):
    configure(JUDGE, judge=judge.settings, review={"spot_check": 1})

    cli("eval", dataset("d.jsonl", rows(["right", "WRONG"])), "--spot-check")

    assert sorted(each["outcome"] for each in cli_json("results")) == ["fail", "pass"]


def test_checks_alone_leave_no_store_behind():
    cli("eval", dataset("d.jsonl", rows(["right"])))

    assert not Path(".agentlens").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param(["broken.jsonl"], "broken.jsonl, line 1: not valid JSON", id="a broken second file"),
        pytest.param(["d.jsonl"], "the id 'c0' is already used at d.jsonl, line 1", id="an id in two files"),
        pytest.param(["gone.csv"], "no such file: gone.csv", id="no file"),
        pytest.param(["--agent", "nowhere:run"], "No module named 'nowhere'", id="no agent"),
        pytest.param(["--agent", "os.getcwd"], "expected module:function", id="no colon"),
        pytest.param(["--agent", "os:getcwd"], "a function of one argument", id="no argument"),
        pytest.param(["--model", "large"], "an agent's, and none is given", id="a model but no agent"),
        pytest.param(["--concurrency", "0"], "concurrency must be above 0", id="no concurrency"),
        pytest.param(["--save", "d.jsonl"], "it is also an input", id="saving over the cases"),
        pytest.param(["--config", "template.yaml"], "outptu", id="an unknown template variable"),
        pytest.param(["--config", "modelless.yaml"], "helpful: no judge model is set", id="no model"),
    ],
)
def test_bad_input_is_refused_before_any_call(judge, arguments, message):
    Path("broken.jsonl").write_text('{"id": "x", "input": \n')
    template = {"llm_rubric": {"criteria": "Helps", "template": "$criteria $output $outptu"}}
    Path("template.yaml").write_text(json.dumps({"judge": judge.settings, "evaluators": [template]}))
    Path("modelless.yaml").write_text(json.dumps({"evaluators": [JUDGE]}))

    result = cli("eval", dataset("d.jsonl", rows(["right"])), *arguments, exit_code=2)

    assert message in result.stderr
    assert judge.requests == []


def test_nothing_that_an_agent_prints_reaches_the_json_and_a_hung_one_does_not_hold_the_exit():
    Path("noisy.py").write_text(
        "import atexit, os, threading\n"
        "print('importing')\n"
        "atexit.register(print, 'leaving')\n"
        "def run(request):\n"
        "    os.write(1, b'from below Python')\n"
        "    return 'right' if request.endswith('0') else threading.Event().wait()\n"
    )
    arguments = [dataset("d.jsonl", rows([None, None])), "--agent", "noisy:run", "--timeout", "2", "--json"]

    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=True)

    cases = json.loads(done.stdout)["summary"]["by_case"]
    assert [(case["outcome"], case["error"]) for case in cases] == [
        ("pass", None),
        ("fail", "timed out after 2 s"),
    ]
    assert all(word in done.stderr for word in ("importing", "from below Python", "leaving"))


def test_the_example_suite_passes():
    done = subprocess.run([*COMMAND, PROJECT / "examples/offline/suite.yaml"], capture_output=True, text=True)

    assert "3 of 3 cases passed" in done.stdout, done.stderr


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_check_that_hangs_is_an_error(kind):
    released = threading.Event()

    async def waits(run, case):
        await asyncio.Event().wait()

    hangs = evaluator(waits if kind == "async" else lambda run, case: released.wait(), register=False)

    [result] = evaluate(rows(["Hi"]), hangs, config={"limits": {"check_timeout": 0.01}}).results
    released.set()

    assert (result.outcome, result.case_id, result.version) == ("error", "c0", hangs.version)
    assert "limits.check_timeout" in result.reason
