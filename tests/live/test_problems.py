"""Failures are grouped into problems that keep their id, with shares that allow for sampling."""

import html
import json
import re
from pathlib import Path

import pytest
import yaml

from agentlens_otel.evaluators import build_evaluator
from tests.support.judged_store import cli, cli_json
from tests.support.live import GOOD, holds, judge, runs, write_config
from tests.support.pages import ServeWithPages as Serve
from tests.support.scripted_judge import USAGE, Reply
from tests.support.traces import otlp_request
from tests.support.waiting import eventually

KINDS = {
    "zgerman": "Answers in German",
    "zrude": "Is rude to <b>ann@example.com</b>",
    "zmadeup": "Invents actions",
}


def listed(prompt, tag):
    return re.findall(r"^\d+\. (.*)", prompt.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0], re.MULTILINE)


def model(prompt):
    """Judges by a word in the answer, and names and sorts by that word in the reasons."""
    known, reasons = listed(prompt, "known_problems"), listed(prompt, "reasons")
    if not reasons:
        fault = next((word for word in KINDS if word in prompt), None)
        order = re.search(r"Refund order (\w*)", prompt)[1]
        return json.dumps({"reasoning": f"{fault} in {order}", "verdict": "fail" if fault else "pass"})
    words = [reason.split()[0] for reason in reasons]
    if '"sorted"' in prompt:
        places = [next((n for n, each in enumerate(known, 1) if word in each), 0) for word in words]
        return json.dumps({"sorted": [{"reason": n, "problem": place} for n, place in enumerate(places, 1)]})
    return json.dumps(
        {"problems": [{"name": KINDS[word], "description": word} for word in sorted(set(words))]}
    )


@pytest.fixture
def settings(settings, judge_server, monkeypatch):
    def script(prompt):
        # Judges' prompts are long, which is what leaves room for sorting.
        monkeypatch.setitem(USAGE, "prompt_tokens", 3000)
        return model(prompt)

    judge_server.script = script
    return settings | {"evaluators": [judge()], "blame": False, "review": {"spot_check": 0}}


def problems(*options):
    return {each["name"]: each for each in cli_json("problems", *options)}


def sort_out(serve, spans):
    serve.send(spans)
    serve.settle()
    serve.upkeep()
    serve.upkeep()
    serve.finish()


def timeouts(count, seed=0):
    return [
        span
        for number in range(count)
        for span in runs(1, GOOD, error=f"order A{seed}{number}7 timed out after {number}s")
    ]


def test_one_timeout_is_one_problem_with_no_model():
    with Serve({"evaluators": ["no_error"], "sampling": {"rate": 0.01}}) as serve:
        serve.send(
            timeouts(8) + runs(2, GOOD, error="KeyError") + runs(90, GOOD),
            resource={"service.version": "1.4"},
        )
        serve.settle()

        assert "timed out after" in serve.read("/problems")
    first, second = cli_json("problems")
    assert (first["name"], first["count"], second["count"]) == (
        "the run failed: order <id> timed out after <n>",
        8,
        2,
    )
    assert (first["rate"]["estimate"], first["first_release"], len(first["examples"])) == (0.08, "1.4", 5)
    assert {each["problem"] for each in cli_json("results", "--failed")} == {first["id"], second["id"]}
    assert "8.0%" in cli("problems").stdout


def test_a_model_names_sorts_and_later_adds_to_the_problems(settings):
    sampling = {"rate": 0.5, "rules": [{"when": {"attributes": {"gold": True}}, "rate": 1}]}
    with Serve(settings | {"sampling": sampling, "redact": {"presets": ["email"]}}) as serve:
        gold = {"attributes": {"gold": True}, "distinct": True}
        sort_out(
            serve,
            runs(20, "zgerman", **gold)
            + runs(20, "zrude", 1, distinct=True)
            + runs(160, GOOD, 2, distinct=True),
        )
        before = problems()
        serve.clock.advance(3600)
        sort_out(serve, runs(12, "zmadeup", **gold) + runs(60, GOOD, 3, distinct=True))

        assert "&lt;b&gt;[email 1]" in serve.get("/problems")
        spent = serve.metric("agentlens_judge_cost_usd_total", evaluator="problems")
        assert 0 < spent <= 0.2 * serve.metric("agentlens_judge_cost_usd_total", evaluator="helpful")
        assert "German" not in serve.request("GET", "/metrics").body.decode()
    german, rude = before.pop("Answers in German"), before.pop("Is rude to <b>[email 1]</b>")
    assert (before, german["count"]) == ({}, 20)
    assert rude["count"] < 20
    assert holds(german["rate"], 0.1)
    assert holds(rude["rate"], 0.1)
    after = problems()
    assert (after["Invents actions"]["count"], after["Answers in German"]["id"]) == (12, german["id"])
    assert "Other" not in after


@pytest.mark.parametrize("why", ["off", "too few", "too dear", "nonsense", "no budget"])
def test_failures_that_are_not_sorted_say_so_and_have_no_name(settings, judge_server, why):
    script = judge_server.script
    if why == "nonsense":
        judge_server.script = lambda prompt: Reply("no idea") if "<reasons>" in prompt else script(prompt)
    failures = 4 if why == "too few" else 6
    with Serve(settings | {"problems": why not in ("off", "no budget")}) as serve:
        if why == "too dear":
            judge_server.script = model
        sort_out(
            serve,
            runs(failures, "zgerman", distinct=True)
            + runs(0 if why == "too dear" else 10, GOOD, distinct=True),
        )
    if why == "no budget":
        with Serve(settings | {"sampling": {"budget_usd_per_day": 0.01}}) as serve:
            sort_out(serve, [])

    assert [(each["name"], each["count"]) for each in cli_json("problems")] == [("Not yet sorted", failures)]
    assert sum("<reasons>" in prompt for prompt in judge_server.prompts) == (2 if why == "nonsense" else 0)


def test_a_person_renames_merges_mutes_and_resolves_and_a_problem_comes_back():
    with Serve({"evaluators": ["no_error"]}) as serve:

        def change(problem, action, **more):
            return serve.post("/problems", {"id": problem["id"], "action": action, **more})

        sort_out(
            serve, timeouts(3) + runs(2, GOOD, error="deadline exceeded") + runs(1, GOOD, error="KeyError")
        )
        timeout, deadline, key = cli_json("problems")
        change(timeout, "rename", name="Slow orders")
        change(deadline, "merge", into=timeout["id"])
        change(key, "muted")
        change(timeout, "dataset")
        assert (len(serve.listed("state=dataset")), [each["count"] for each in problems().values()]) == (
            5,
            [5],
        )
        entry = re.search(r'<pre class="code boxed">(.*?)</pre>', serve.get("/problems"), re.DOTALL)[1]
        assert "Slow orders" in build_evaluator(*yaml.safe_load(html.unescape(entry))).criteria

        change(timeout, "resolved")
        assert problems() == {}
        sort_out(serve, runs(1, GOOD, error="deadline exceeded") + runs(1, GOOD, error="KeyError"))

        assert [(name, each["id"], each["count"]) for name, each in problems().items()] == [
            ("Slow orders", timeout["id"], 6)
        ]
        assert "came back" in serve.read("/problems")
        assert "merged only" in serve.post(
            "/problems", {"id": key["id"], "action": "merge", "into": key["id"]}, 400
        )


def test_a_problems_gauges_have_its_id_and_never_its_name():
    with Serve({"evaluators": ["no_error"]}) as serve:
        sort_out(serve, timeouts(2) + runs(6, GOOD))
        [problem] = cli_json("problems")

        assert serve.metric("agentlens_problem_share", problem=problem["id"], bound="estimate") == 0.25
        assert serve.metric("agentlens_problem_failures", problem=problem["id"]) == 2
        assert "timed out" not in serve.get("/metrics")


def test_a_rising_problem_says_so_and_one_whose_examples_are_forgotten_goes():
    with Serve({"evaluators": ["no_error"]}) as serve:
        for failing in (1, 30):
            sort_out(serve, timeouts(failing) + runs(60, GOOD))
            serve.clock.advance(3600)
        sort_out(serve, runs(1, GOOD, error="Ann Smith is blocked", attributes={"user.id": "ann"}))
        cli("forget", "--user", "ann", "--no-compact")

        assert "Smith" not in str(serve.receiver.store.db.query("SELECT * FROM problems"))
    assert [each["trend"] for each in cli_json("problems")] == ["rising"]


def test_failures_stored_before_an_upgrade_are_grouped_at_the_start():
    with Serve({"evaluators": ["no_error"]}) as serve:
        sort_out(serve, timeouts(3))
        serve.receiver.store.db.execute("UPDATE results SET problem = NULL")
        serve.receiver.store.db.execute("DELETE FROM problems")

        assert eventually(problems).popitem()[1]["count"] == 3


def test_an_import_names_the_problems_of_history_by_itself(settings):
    write_config(settings)
    spans = [span for word in KINDS for span in runs(6, word, distinct=True, at=-3 * 86400)]
    Path("traces.pb").write_bytes(otlp_request(spans).SerializeToString())

    cli_json("import", "traces.pb")

    assert {name: each["count"] for name, each in problems("--until", "2d").items()} == dict.fromkeys(
        KINDS.values(), 6
    )


def test_forgotten_failures_leave_a_range_that_holds_the_share_and_no_merged_name():
    with Serve({"evaluators": ["no_error"]}) as serve:
        ann = {"attributes": {"user.id": "ann"}}
        sort_out(serve, timeouts(5) + runs(45, GOOD, error="Ann Smith timed out", **ann) + runs(50, GOOD))
        hers, theirs = cli_json("problems")
        serve.post("/problems", {"id": hers["id"], "action": "merge", "into": theirs["id"]})
        cli("forget", "--user", "ann", "--no-compact")

        assert "Smith" not in str(serve.receiver.store.db.query("SELECT * FROM problems"))
    [left] = cli_json("problems")
    assert left["count"] == 5
    assert holds(left["rate"], 0.5)
