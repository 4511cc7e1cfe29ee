"""Problems in the inbox."""

import json
import re

from agentlens_otel.live.grouping import group_failures
from agentlens_otel.model import EvalResult
from agentlens_otel.store.store import Store
from agentlens_otel.web.pages import inbox
from tests.support.judged_store import MIDNIGHT
from tests.support.pages import link, words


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
