import json
from pathlib import Path

import pytest

from agentlens_otel import compare, evaluate, evaluator
from tests.support.offline import JUDGE, by_the_answer, cli, cli_json, configure, dataset

WHOLE = {"llm_pass_fail": {"name": "solved", "criteria": "Solves it", "scope": "conversation"}}


@pytest.fixture
def judge(judge_server):
    judge_server.script = by_the_answer
    configure(WHOLE, judge=judge_server.settings)
    return judge_server


@evaluator(scope="conversation")
def never_wrong(conversation):
    return all("WRONG" not in run.output for run in conversation.runs)


def turns(session, *answers, **columns):
    return [
        {
            "id": f"{session}-{n}",
            "input": f"ask {session} {n}",
            "output": answer,
            "session_id": session,
            **columns,
        }
        for n, answer in enumerate(answers)
    ]


def traces(name, *exchanges):
    """One run for each session, request and answer, a second apart. The file has the latest first."""

    def request(number, session, asked, answer):
        values = {
            "openinference.span.kind": "AGENT",
            "session.id": session,
            "input.value": asked,
            "output.value": answer,
        }
        span = {
            "traceId": f"{number:032x}",
            "spanId": f"{number:016x}",
            "startTimeUnixNano": number * 10**9,
            "endTimeUnixNano": number * 10**9,
            "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in values.items()],
        }
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}

    return dataset(name, [request(number, *each) for number, each in enumerate(exchanges, 1)][::-1])


def test_a_conversation_is_judged_once_in_order_of_time_with_the_ids_of_its_last_run(judge):
    file = traces("t.jsonl", ("a", "first", "WRONG"), ("b", "ferry", "right"), ("a", "second", "right"))

    assert cli_json("eval", file, "--dry-run")["calls"] == 2
    document = cli_json("eval", file)

    found = [
        (r["session_id"], r["scope"], r["outcome"], int(r["trace_id"], 16), r["at"])
        for r in document["results"]
    ]
    assert found == [
        ("b", "conversation", "pass", 2, "1970-01-01T00:00:02.000+00:00"),
        ("a", "conversation", "fail", 3, "1970-01-01T00:00:03.000+00:00"),
    ]
    (prompt,) = (text for text in map(json.dumps, judge.prompts) if "second" in text)
    assert prompt.index("WRONG") < prompt.rindex("second")
    assert "ferry" not in prompt
    assert len(judge.requests) == 2
    assert "(of conversations)" in " ".join(cli("eval", file).stdout.split())


def test_services_repetitions_and_rows_without_an_id_are_kept_apart():
    rows = [
        *turns("a", "WRONG", "right"),
        *turns("a", "right", "right", repetition=2),
        {**turns("a", "right")[0], "id": "elsewhere", "service": "bank"},
        *({"id": name, "input": "hi", "output": name} for name in ("WRONG", "right")),
    ]

    evaluation = evaluate(rows, [never_wrong])

    assert [(result.case_id, result.passed) for result in evaluation.results] == [
        ("a-1", False), ("a-1", True), ("elsewhere", True), ("WRONG", False), ("right", True)
    ]  # fmt: skip
    assert evaluation.summary["conversations"] == 5


def test_past_the_limit_the_latest_turns_are_judged_as_partial():
    @evaluator(scope="conversation")
    def latest_two(conversation):
        return conversation.partial and [run.output for run in conversation.runs] == ["2", "3"]

    evaluation = evaluate(
        turns("a", "1", "2", "3"), [latest_two], config={"limits": {"conversation_turns": 2}}
    )

    assert [result.passed for result in evaluation.results] == [True]


@pytest.mark.parametrize("entry", [JUDGE, WHOLE])
def test_judges_see_earlier_turns_masked_and_a_dry_run_knows_their_prompts(judge, entry):
    configure(entry, judge=judge.settings, redact={"presets": ["email"]})
    file = dataset("d.jsonl", turns("a", "Write to ann@example.com, shed 7", "right"))

    last = evaluate(file).results[-1]

    assert "shed 7" in last.prompt
    assert "ann@example.com" not in last.prompt
    assert cli_json("eval", file, "--dry-run")["calls"] == 0


def test_an_agent_replays_a_conversation_on_its_own_answers(own_tracer_provider):
    def agent(request, history):
        return "|".join(turn["content"] for turn in history) or "hello"

    recorded = [{"role": "user", "content": "ask a 0"}, {"role": "assistant", "content": "old"}]
    rows = turns("a", None, None, None, None)
    rows[1]["history"] = recorded
    # Turns are missing before this one, so only its own history makes sense of it.
    rows[3]["history"] = recorded * 5

    evaluation = evaluate(rows, [never_wrong], agent=agent, repetitions=2)

    answers = ["hello", "ask a 0|hello", "ask a 0|hello|ask a 1|ask a 0|hello", "|".join(["ask a 0|old"] * 5)]
    assert [[case.example.run.output for case in each] for each in evaluation.conversations] == [answers] * 2
    assert len(evaluation.results) == 2


def test_compare_pairs_conversations_also_of_other_lengths_and_from_saved_results(judge):
    before = [row for name in "abcdefghijkl" for row in turns(name, "right", "right")]
    after = [row for name in "abcdefghijkl" for row in turns(name, "WRONG", "right", "right")]
    Path("before.json").write_text(cli("eval", dataset("before.jsonl", before), "--json").stdout)

    for baseline in ("before.jsonl", "before.json"):
        change = cli_json("compare", baseline, dataset("after.jsonl", after), exit_code=1)["evaluators"][
            "solved"
        ]

        assert (change["scope"], change["cases"], change["delta"], change["unscored"]) == (
            "conversation",
            12,
            -1,
            0,
        )
        assert change["worse"][0]["case"] == "a"


def test_a_conversation_that_the_candidate_lacks_is_lost():
    comparison = compare([*turns("a", "x", "y"), *turns("b", "x", "y")], turns("a", "x", "y"), [never_wrong])

    assert comparison.decisions[0][1] == "fail"
    assert comparison.decisions[0][2].startswith("1 of 2 conversations are missing")


def test_saved_conversations_read_back_whole_though_requests_recur(own_tracer_provider):
    configure("no_error")
    asked = [("a", "hi"), ("b", "hi"), ("a", "yes"), ("b", "yes"), ("a", "yes"), ("b", "bye")]
    cli("eval", traces("t.jsonl", *((*each, "right") for each in asked)), "--save", "d.jsonl")

    for agent in (None, str.upper):
        evaluation = evaluate("d.jsonl", [never_wrong], agent=agent)

        requests = [[case.example.run.input for case in each] for each in evaluation.conversations]
        assert requests == [["hi", "yes", "yes"], ["hi", "yes", "bye"]]


def test_a_spot_check_keeps_the_whole_conversation(judge):
    configure(WHOLE, judge=judge.settings, review={"spot_check": 1})
    cli("eval", dataset("d.jsonl", turns("a", "shed 7", "right")), "--spot-check")

    cli("review", "export", "--out", "sheet.csv")

    assert "shed 7" in Path("sheet.csv").read_text()
