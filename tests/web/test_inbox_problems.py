"""Problems in the inbox."""

import json
import re

import pytest

from agentlens_otel import open_store
from agentlens_otel.live.grouping import group_failures
from agentlens_otel.model import EvalResult
from agentlens_otel.store.store import Store
from agentlens_otel.web.pages import inbox
from tests.support.judged_store import MIDNIGHT, cli_json
from tests.support.pages import Ui, link, words
from tests.support.postgres import default_store


def group(ui):
    group_failures(Store(ui.store.db), ui.clock.now)


def fail(ui, request, reason, evaluator="works", prompt=None, **run):
    result = EvalResult(evaluator, 0, False, reason, version="v1", probability=1, prompt=prompt)
    ui.store.keep(ui.store.run(input=request, **run), result)


def card(ui, query=""):
    return re.search(r'id="problems">.*?</section>', ui.get(f"/?{query}"), re.S)[0]


def runs_of(ui, name, query=""):
    return sorted(ui.listed(link(card(ui, query), name).removeprefix("/?")))


def test_a_problem_covers_the_whole_period_and_leads_to_its_runs(ui, monkeypatch):
    monkeypatch.setattr(inbox, "RESULTS_AT_A_TIME", 4)
    fail(ui, "slow shop", "timed out after 30 s", at=MIDNIGHT - 86400)
    fail(ui, "slow search", "timed out after 45 s", at=MIDNIGHT - 86400, service="search")
    for number in range(6):
        fail(ui, "empty", "no answer", at=MIDNIGHT + number)
    group(ui)

    assert "slow shop" not in ui.listed()
    assert re.search(r"timed out after <n> s 25.0% of runs \S+ works · 2 runs", words(card(ui)))
    assert runs_of(ui, "timed out") == runs_of(ui, "timed out", "outcome=pass&tool=x")
    assert runs_of(ui, "timed out") == ["slow search", "slow shop"]
    view = link(card(ui), "timed out")
    assert ui.listed(f"{view[2:]}&service=search") == ["slow search"]
    assert link(ui.get(view), "problem: timed out") == "/"


def test_what_is_not_yet_sorted_is_listed_for_each_judge_with_no_example(ui):
    fail(ui, "curt", "It was curt.", "polite", prompt="Judge it")
    fail(ui, "wrong", "It was wrong.", "correct", prompt="Judge it")
    fail(ui, "empty", "no answer")
    group(ui)

    assert "It was" not in card(ui)
    assert sorted(ui.listed("problem=unsorted")) == ["curt", "wrong"]
    assert runs_of(ui, "polite") == ["curt"]


def test_a_link_outlasts_a_merge_and_the_download_follows_it(ui):
    for request, reason in (("a", "timed out"), ("b", "took too long"), ("c", "no answer")):
        fail(ui, request, reason)
    group(ui)
    old, kept = (link(card(ui), name).partition("=")[2] for name in ("timed out", "took too long"))
    ui.post("/problems", {"id": old, "action": "merge", "into": kept})
    ui.post("/marks", {"action": "add", "run": [f"{n:032x}:{n:016x}" for n in (1, 3)]})

    assert sorted(ui.listed(f"problem={old}")) == ["a", "b"]
    assert json.loads(ui.get(f"/dataset.jsonl?problem={old}"))["input"] == "a"


def test_an_evaluators_errors_are_a_problem_with_runs_too(ui):
    ui.store.judge(None, input="unjudged")
    group(ui)

    assert runs_of(ui, "polite") == ["unjudged"]


def test_the_card_shows_examples_that_lead_to_their_runs_and_back(ui):
    for number in (30, 45, 60):
        fail(ui, f"waited {number}", f"timed out after {number} s", at=MIDNIGHT + number)
    fail(ui, "empty", "no answer")
    group(ui)

    shown = card(ui, "service=shop")
    assert re.search(
        "3 runs timed out after 60 s timed out after 45 s no answer.*See an example", words(shown)
    )
    run = ui.get(link(shown, "after 45 s"))
    assert "waited 45" in run
    assert 'href="/?service=shop"' in run


@pytest.mark.parametrize("way", ["problems", "ui", "read only"])
def test_a_store_that_no_pipeline_has_run_on_has_its_problems(store, way):
    for number in (30, 45):
        result = EvalResult("works", 0, False, f"timed out after {number} s", version="v1", probability=1)
        store.keep(store.run(), result)

    if way == "ui":
        with Ui() as pages:
            assert re.search("timed out after <n> s.*works · 2 runs", words(card(pages)))
    elif way == "problems":
        assert [(each["name"], each["count"]) for each in cli_json("problems")] == [
            ("timed out after <n> s", 2)
        ]
    else:
        with open_store(default_store()) as opened:
            assert [(each["name"], each["count"]) for each in opened.problems()] == [("Not yet sorted", 2)]


@pytest.mark.parametrize(("blamed", "usual"), [(1, None), (2, None), (3, "search")])
def test_a_tool_is_the_usual_one_only_for_most_of_the_failures(ui, blamed, usual):
    for _ in range(4):
        fail(ui, "slow", "timed out")
    group(ui)
    ui.store.db.execute("UPDATE results SET step = 'search' WHERE id <= ?", [blamed])

    assert [each["tool"] for each in cli_json("problems")] == [usual]


def test_after_rejudging_figures_are_the_new_versions_and_the_rest_say_that_they_are_not(ui):
    runs = [ui.store.run(at=MIDNIGHT + number) for number in range(10)]
    verdicts = {"v1": ["too slow"] * 4 + ["too long"] * 6, "v2": ["too slow"] + [None] * 9}
    for later, (version, reasons) in enumerate(verdicts.items()):
        ui.store.results.add_version("works", version, is_judge=True, model=None, now=MIDNIGHT + later)
        for run, reason in zip(runs, reasons, strict=True):
            ui.store.keep(run, EvalResult("works", 0, not reason, reason, version=version, probability=1))

    slow, long = cli_json("problems")
    assert (slow["name"], slow["version"], slow["rate"]["estimate"]) == ("too slow", "v2", 0.1)
    assert len(slow["examples"]) == len(set(slow["examples"])) == 4
    assert (slow["earlier_version"], long["earlier_version"]) == (False, True)
    assert re.search("too long.*under an earlier version", words(card(ui)))
