"""Labels through a second person, a correction, a new model, a new rubric and a change in traffic."""

import re
from datetime import datetime

import pytest

from agentlens_otel.config import load_config
from agentlens_otel.review.judges import configured_judge
from agentlens_otel.store.ledger import Ledger
from agentlens_otel.store.running_judges import RunningJudges
from tests.support.judged_store import MIDNIGHT, cli, cli_json, configure, label_some, read_rows, write_rows
from tests.support.live import BAD, GOOD, fair, judge, turn, write_config
from tests.support.pages import ServeWithPages, Ui, words

JUDGE = {"evaluator": "polite", "version": "v1"}
DAY = 86400


def truth(row):
    return "pass" if GOOD in row["output"] else "fail"


def use(store, judge_server, criteria="Is polite", **settings):
    """Configure a judge, and give its version."""
    configure(judge_server, judge(criteria, "polite"), **settings)
    return configured_judge(load_config(), store.db, None).version


def entry(version):
    return next(each for each in cli_json("report") if each["version"] == version)


def grade(store, count, judged, human):
    """Runs whose answer is the grade that a person will give."""
    details = {"scale": [1, 5], "raw_score": judged, "min_score": 4}
    for _ in range(count):
        store.judge(judged >= 4, details=details, output=str(human))


def shown_run(page):
    return re.search(r'name="run" value="([^"]*)"', page.partition('id="to-label"')[2])[1]


@pytest.fixture
def ui():
    with Ui() as pages:
        yield pages


@pytest.fixture
def labelled(store, judge_server):
    """A version that passed 4 of 24 bad answers, with a label on 30 of its 60 runs."""
    version = use(store, judge_server)
    store.fill(36, 0, output=GOOD, version=version)
    store.fill(4, 20, output=BAD, version=version)
    label_some(30, truth)
    return version


@pytest.mark.parametrize("name", ["Al", ""], ids=["named", "unnamed"])
def test_a_label_corrected_from_a_disagreement_changes_in_place_and_stays_in_the_rate(ui, name):
    grade(ui.store, 2, 5, 5)
    grade(ui.store, 1, 5, 1)
    grade(ui.store, 2, 2, 2)
    label_some(5, lambda row: row["output"], labeller=name)
    page = ui.get("/judge").partition('id="disagreements"')[2]
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.partition("</form>")[0]))
    assert "Question 3 1" in words(page)

    ui.post("/review/label", {"author": ""} | form | {"label": "5", "note": "Misread it", "labeller": "Bo"})

    figures = cli_json("calibrate")
    assert (figures["exact"], figures["n"], figures["between_people"]) == (1, 5, None)
    assert (entry("v1")["labelled"], entry("v1")["corrected_rate"]["estimate"]) == (5, pytest.approx(0.6))


def test_labels_under_a_tighter_rubric_leave_the_old_versions_figures(labelled, store, judge_server):
    before = cli_json("calibrate", "--version", labelled), entry(labelled)
    judge_server.script = fair
    strict = use(store, judge_server, "Is polite, and apologises")
    cli("rejudge")
    rows = [row | {"version": strict, "item": "", "human": "fail"} for row in read_rows()[:10]]

    assert cli_json("review", "import", write_rows(rows))["new"] == 10

    assert (cli_json("calibrate", "--version", labelled), entry(labelled)) == before
    assert cli_json("calibrate")["n"] == 10


def test_labels_outlast_a_change_of_model_and_correct_their_own_period(labelled, store, judge_server):
    judge_server.script = fair
    new = use(store, judge_server, model="openai/cheaper")
    store.fill(5, 5, at=MIDNIGHT + DAY, version=new)
    assert entry(new)["corrected_rate"] is None

    cli("rejudge")

    figures, rates = cli_json("calibrate", "--gate"), entry(new)
    assert (figures["version"], figures["n"], figures["kappa"]) == (new, 30, 1)
    assert (rates["labelled"], rates["corrected_runs"], rates["judged"]) == (30, 60, 70)
    assert rates["corrected_rate"]["estimate"] == pytest.approx(36 / 60)


def test_after_a_change_of_rubric_an_export_has_fresh_runs_and_offers_the_old_labels(
    labelled, store, judge_server
):
    seen, judge_server.script = {row["trace_id"] for row in read_rows()}, fair
    new = use(store, judge_server, "Is kind")
    cli("rejudge")

    said = cli("review", "export", "-n", 20, "--version", new, "--out", "new.csv").stdout

    fresh = {row["trace_id"] for row in read_rows("new.csv")}
    assert (len(fresh), fresh & seen, entry(new)["labelled"]) == (20, set(), 0)
    assert "review carry-over" in " ".join(said.split())
    assert "other criteria" in cli_json("calibrate", "--gate", exit_code=1)["verdict"]

    assert cli_json("review", "carry-over")["carried_over"] == 30
    assert (cli_json("calibrate", "--gate")["n"], entry(new)["labelled"]) == (30, 30)


def test_one_pass_fail_label_on_a_graded_judge_leaves_the_grades_counted(store):
    for judged, human in [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (5, 2), (5, "pass")]:
        grade(store, 1, judged, human)
    label_some(7, lambda row: row["output"])

    figures = cli_json("calibrate")

    assert (figures["n"], figures["graded"], figures["exact"]) == (7, 6, pytest.approx(5 / 6))
    assert figures["spearman"] > 0.5
    assert [(each["human"], each["judge"]) for each in figures["disagreements"]] == [(2, 5)]


def test_three_labels_that_agree_are_too_few_to_tell(ui):
    ui.store.fill(2, 1)
    label_some(3)

    first, second, *_ = cli("calibrate", "--gate", exit_code=1).stdout.split("Next: ")

    assert " ".join(first.split()).startswith("The judge agreed with people on 3 of 3 runs")
    assert second.startswith("Label at least 17 more.")
    assert ("too few to tell" in ui.read("/judge"), "Ready to gate" in ui.read("/judge")) == (True, False)


def test_a_graded_judge_that_is_one_point_too_kind_is_not_ready(store):
    for human, count in {1: 5, 2: 7, 3: 11, 4: 9, 5: 8}.items():
        grade(store, count, min(5, human + 1), human)
    label_some(40, lambda row: row["output"])

    figures = cli_json("calibrate", "--gate", exit_code=1)

    assert (figures["spearman"] > 0.9, figures["within_one"]) == (True, 1)
    assert "let 11 of 23 bad ones through. Its grades are 0.8 points too kind" in figures["verdict"]


def test_the_corrected_rate_says_where_its_labels_end(store):
    store.fill(70, 0, output=GOOD)
    store.fill(20, 10, output=BAD)
    label_some(100, truth)
    assert entry("v1")["corrected_until"] is None
    store.fill(7, 0, output=GOOD, at=MIDNIGHT + 600)
    store.fill(62, 31, output=BAD, at=MIDNIGHT + 600)

    rates = entry("v1")

    assert datetime.fromisoformat(rates["corrected_until"]).timestamp() == pytest.approx(MIDNIGHT, abs=1)
    assert rates["corrected_rate"]["estimate"] == pytest.approx(0.7)
    assert "up to 2026-01-01 00:00 UTC. It leaves out 100 of the 200" in " ".join(
        cli("report").stdout.split()
    )

    label_some(30, truth)

    rates = entry("v1")
    assert rates["corrected_until"] is None
    assert rates["corrected_rate"]["low"] < 77 / 200 < rates["corrected_rate"]["high"] < 0.55


def test_a_sheets_notes_are_kept_and_shown_and_not_overwritten(ui):
    ui.store.fill(2, 0)
    cli("review", "export")
    first, second = read_rows()
    write_rows([first | {"human": "fail", "note": "<b>Wrong</b> amount"}, second | {"note": "Unsure"}])

    counts = cli_json("review", "import", "labels.csv")

    assert (counts["new"], counts["notes_without_label"]) == (1, 1)
    assert 'value="&lt;b&gt;Wrong&lt;/b&gt; amount"' in ui.get("/judge")
    assert "not imported" in cli("review", "export", exit_code=2).stderr


def test_notes_are_redacted_however_they_come_in(judge_server):
    redact, note = {"redact": {"presets": ["email"]}}, "Wrong, says bo@example.com"
    write_config(redact | {"judge": judge_server.settings, "evaluators": [judge(name="polite")]})
    with Ui(redact) as ui:
        ui.store.fill(2, 0)
        cli("review", "export")
        first, _ = read_rows()
        cli("review", "import", write_rows([first | {"human": "fail", "note": note}]))
        # The sheet's note is stored, though not word for word.
        cli("review", "export")
        run = shown_run(ui.get("/review?labeller=Al"))
        ui.post("/review/label", JUDGE | {"run": run, "label": "pass", "labeller": "Al", "note": note})
        write_rows([{"id": "a", "input": "Hi", "output": "Hello", "human": "pass", "note": note}], "set.csv")
        cli("calibrate", "--dataset", "set.csv")

        notes = [text for (text,) in ui.store.db.query("SELECT note FROM labels")]

    assert [(text.startswith("Wrong, says"), "bo@" in text) for text in notes] == [(True, False)] * 3


def test_undo_goes_back_many_steps_and_the_time_filter_narrows_the_queue(ui):
    ui.store.fill(3, 0)
    ui.store.fill(0, 2, at=MIDNIGHT - 3 * DAY)
    ui.post("/review/draw", JUDGE)
    assert "3 runs waiting Calibration 2 more outside this period" in ui.read("/review?since=24h&labeller=Al")
    given, page = [], ui.get("/review?labeller=Al")
    for _ in range(4):
        given.append(shown_run(page))
        page = ui.get(ui.post("/review/label", JUDGE | {"run": given[-1], "label": "pass", "labeller": "Al"}))

    for run in reversed(given):
        assert re.search(r'action="/review/undo">.*?name="run" value="([^"]*)"', page, re.S)[1] == run
        page = ui.get(ui.post("/review/undo", JUDGE | {"run": run, "labeller": "Al"}))
        assert shown_run(page) == run

    assert "5 runs waiting" in words(page)


def test_every_disagreement_can_be_opened(ui):
    ui.store.fill(30, 0)
    label_some(30, lambda row: "fail")

    pages = ui.read("/judge") + ui.read("/judge?page=2")

    assert len(set(re.findall(r"Judge pass (?:held out )?Question (\d+) good", pages))) == 30


def test_versions_show_their_date_what_changed_and_which_is_live(ui, judge_server):
    changes = [{}, {"model": "openai/other"}, {"model": "openai/other", "criteria": "Is kind"}]
    for day, change in enumerate(changes, -2):
        version = use(ui.store, judge_server, **change)
        model = change.get("model", "openai/scripted")
        ui.store.results.add_version("polite", version, is_judge=True, model=model, now=MIDNIGHT + day * DAY)
    RunningJudges(ui.store.db).announce([("polite", version)], ui.clock())

    page = ui.read("/judge")

    assert re.search(f"{version} live since 2026-01-01 .* Changed: the criteria\\. \\w+ not running", page)
    assert "Changed: the model, from openai/scripted to openai/other." in page


def test_the_spend_card_says_when_judging_has_stopped():
    with Ui({"sampling": {"budget_usd_per_day": 1}}) as ui:
        ui.add("a")
        assert "Judging has stopped" not in ui.read("/judge")
        Ledger(ui.store.db).book(MIDNIGHT, spent=1)

        assert "Judging has stopped" in ui.read("/judge")


def test_the_reviewer_of_a_conversation_sees_all_of_it(judge_server):
    settings = {"judge": judge_server.settings, "evaluators": [judge(scope="conversation")]}
    judge_server.script = fair
    write_config(settings)
    with ServeWithPages(settings) as serve:
        for session, answer in (("s1", GOOD), ("s2", BAD)):
            serve.send([span for number in (1, 2, 3) for span in turn(session, number, answer)])
        serve.settle()
        serve.advance(1000)
        serve.finish()
        page = serve.read(serve.post("/review/draw", {})).partition("The rule to apply")[0]

    assert "Does this conversation meet" in page
    assert re.findall(r"ask(\d) of", page) == ["1", "2", "3"]
    label_some(2, lambda row: "pass" if row["conversation"].count(GOOD) == 3 else "fail")
    assert "2 of 2 conversations" in cli_json("calibrate")["verdict"]
    assert cli_json("report")[0]["corrected_rate"]["estimate"] == 0.5
