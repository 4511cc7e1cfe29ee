from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from agentlens_otel import EvalResult, Message, Run, ToolCall, open_store
from agentlens_otel.datasets import read_dataset, write_dataset
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Results, StoredRun
from tests.support.judged_store import JudgedStore
from tests.support.offline import cli, cli_json

YEAR_2020 = 1_580_000_000


def run(number):
    tools, history = [ToolCall("find", {"id": number}, "none")], [Message("user", "Hello")]
    return Run(
        f"question {number}", "answer", tools, history=history, trace_id=f"{number:032x}", span_id="ab" * 8
    )


def store(number, evaluator, passed, at=YEAR_2020):
    db = connect(".agentlens/agentlens.db")
    stored = StoredRun(run(number), at)
    Results(db).add_run(stored)
    Results(db).add_result(
        stored, EvalResult(evaluator, float(passed), passed, f"reason {number}\x1b[2J"), at
    )
    db.close()


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        pytest.param([], [3, 2, 1], id="newest first"),
        pytest.param(["--failed"], [3, 1], id="failed"),
        pytest.param(["--limit", "1"], [3], id="limit"),
        pytest.param(["--evaluator", "tone"], [2, 1], id="evaluator"),
        pytest.param(["--since", "2020-01-01"], [3, 2], id="since"),
    ],
)
def test_filters(options, numbers):
    store(1, "tone", False, at=0)
    store(2, "tone", True)
    store(3, "safety", False)

    assert [int(result["trace_id"], 16) for result in cli_json("results", *options)] == numbers


def test_only_the_table_is_cut_short():
    for number in range(21):
        store(number, "tone", True)

    table = cli("results").stdout

    assert (table.count("tone"), "--limit shows more" in table, "\x1b" in table) == (20, True, False)
    assert len(cli_json("results")) == 21


@pytest.mark.parametrize("command", ["results", "report"])
def test_with_nothing_to_show_it_says_when_a_run_is_due_and_where_to_look(command):
    store(1, "tone", False)
    Path("agentlens.yaml").write_text("assembly: {settle: 7}")

    said = " ".join(cli(command, "--service", "another").stdout.split())

    assert said.startswith("No results match. `serve` checks a run about 7 seconds after")
    assert "/status" in said


def test_the_default_store_may_be_yet_to_come_but_a_named_one_must_exist():
    assert cli_json("results") == []
    assert "no store at .agentlens/agentlens.db yet" in cli("results").stdout
    assert "no store at typo.db" in cli("results", "--db", "typo.db", exit_code=2).stderr


@pytest.mark.parametrize("name", ["failures.jsonl", "failures.csv"])
def test_failures_become_a_dataset_that_keeps_its_edits(name):
    store(1, "tone", False)
    store(1, "safety", False)
    store(2, "tone", True)
    cli("results", "--failed", "--dataset", name)
    (first,) = read_dataset(name)
    assert (first.run, first.case.tags) == (run(1), ("safety", "tone"))

    write_dataset(name, [replace(first, case=replace(first.case, expected="typed in"))])
    store(3, "tone", False)
    cli("results", "--failed", "--dataset", name)

    assert [(each.run, each.case.expected) for each in read_dataset(name)] == [
        (run(1), "typed in"),
        (run(3), None),
    ]
    assert cli_json("eval", name)["summary"]["cases"] == 2


def test_the_table_has_the_request_and_enough_of_the_id_to_open_it():
    store(0xABCDEF123456 << 80, "tone", False)

    row = cli("results").stdout.splitlines()[2].split()

    assert row[:4] == ["01-26", "00:53", "abcdef123456", "question"]
    assert len(open_store(".agentlens/agentlens.db").runs(row[2])) == 1


def test_a_dataset_of_failures_leaves_out_versions_that_are_no_longer_in_use():
    with closing((judged := JudgedStore(".agentlens/agentlens.db")).db):
        judged.fill(0, 3, version="old", at=YEAR_2020)
        judged.fill(1, 2, version="new", at=YEAR_2020 + 60)
        judged.fill(0, 1, version="old", at=YEAR_2020, service="desk")

    said = cli("results", "--failed", "--dataset", "now.jsonl")
    cli("results", "--failed", "--dataset", "old.jsonl", "--version", "old")
    cli("results", "--failed", "--dataset", "all.jsonl", "--version", "all")

    assert "Left out 3 that failed only a version that is no longer in use" in said.stderr
    assert [len(read_dataset(f"{name}.jsonl")) for name in ("now", "old", "all")] == [3, 4, 6]
    assert len(cli_json("results", "--failed")) == 6
