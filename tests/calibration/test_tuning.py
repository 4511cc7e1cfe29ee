"""Tuning a judge to labels, and the test that a changed judge must pass."""

import json
import re
from pathlib import Path

import pytest
import yaml

from agentlens_otel.config import load_config
from agentlens_otel.datasets.halves import is_held_out
from agentlens_otel.evaluators import build_evaluators
from agentlens_otel.model import Run
from agentlens_otel.review.judges import configured_judge
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.labels import Labels
from agentlens_otel.store.tuning import mark_tuned_on
from agentlens_otel.trust.tuning import Compared, gain
from tests.support.judged_store import (
    MIDNIGHT,
    cli,
    cli_json,
    configure,
    label_some,
    read_rows,
    verdict,
    write_rows,
)
from tests.support.live import BAD, GOOD, judge, runs, write_config
from tests.support.needs import shared
from tests.support.pages import FORM, ServeWithPages, Ui
from tests.support.scripted_decider import ScriptedDecider, needs_decisions
from tests.support.scripted_judge import Reply
from tests.support.waiting import eventually

RULE, IDLE, HARM = "Check the amount against the order.", "Prefer short answers.", "Distrust every answer."
SLIP = "zslip"


def model(*guidelines):
    """A judge that misses slips until it has the rule, and a writer that offers these guidelines."""

    def script(prompt):
        if '"guidelines"' in prompt:
            return json.dumps({"guidelines": guidelines})
        return verdict(HARM not in prompt and (GOOD in prompt or (SLIP in prompt and RULE not in prompt)))

    return script


def truth(row):
    return "pass" if GOOD in row["output"] else "fail"


def tune(*options, **expected):
    return cli_json("tune", "--out", "tuned.yaml", *options, **expected)


def put_in_use(**settings):
    config = json.loads(Path("agentlens.yaml").read_text())
    evaluators = yaml.safe_load(Path("tuned.yaml").read_text())
    write_config(config | {"evaluators": evaluators, "judge": config["judge"] | settings})


def fill(store, judge_server, good=10, slips=16, bad=4):
    """Each label is drawn. Returns the requests of the held-out runs, and of the others."""
    configure(judge_server, judge("Is correct", "correct"))
    own = {"evaluator": "correct", "version": configured_judge(load_config(), store.db, None).version}
    judged = [*store.fill(good, 0, output=GOOD, **own), *store.fill(slips, 0, output=SLIP, **own)]
    judged += store.fill(0, bad, output=BAD, **own)
    label_some(len(judged), truth)
    judge_server.script = model(RULE)
    return [{s.run.input for s, _ in judged if is_held_out(s.run) == side} for side in (True, False)]


@pytest.fixture
def halves(store, judge_server):
    return fill(store, judge_server)


def test_the_worked_cases_are_reproduced():
    cases = json.loads(shared("calibration/tuning_vectors.json").read_text())["adoption"]
    assert cases
    kinds = {"better": (False, True), "worse": (True, False), "same": (True, True)}
    for case in cases:
        found = gain(
            [
                Compared(part["weight"], *right)
                for part in case["held_out"]
                for kind, right in kinds.items()
                for _ in range(part[kind])
            ]
        )

        assert (found.low, found.adopt) == (pytest.approx(case["low"], abs=1e-6), case["adopt"])


def test_turns_of_one_conversation_share_a_half_and_count_as_one():
    turns = [Run("Hi", "Hello", trace_id=f"{n:032x}", session_id="s") for n in range(20)]
    same = [Compared(1, True, True)] * 20

    assert len(set(map(is_held_out, turns))) == 1
    assert gain([*same, *[Compared(1, False, True)] * 8]).adopt
    assert not gain([*same, *[Compared(1, False, True, "s")] * 8]).adopt


def test_a_gain_that_may_be_luck_says_how_many_labels_would_tell():
    compared = (
        [Compared(1, False, True)] * 8 + [Compared(1, True, False)] * 3 + [Compared(1, True, True)] * 39
    )

    assert (gain(compared).adopt, gain(compared).more_labels) == (False, 80)
    assert gain(compared * 2, tries=2).adopt
    assert gain(compared[8:]).more_labels is None


def test_from_a_lenient_judge_through_notes_and_a_reload_to_a_corrected_rate(judge_server):
    judge_server.script = model(IDLE, HARM, RULE)
    settings = {"judge": judge_server.settings, "evaluators": [judge()], "sampling": {"rate": 1}}
    settings |= {"problems": False, "blame": False}
    write_config(settings | {"redact": {"presets": ["email"]}})
    with ServeWithPages(settings) as serve:
        for seed, (count, answer) in enumerate([(12, GOOD), (20, SLIP), (4, BAD)]):
            serve.send(runs(count, answer, seed))
        serve.settle()
        cli("review", "export", "-n", 36)
        note = {SLIP: "The amount is wrong, says bo@example.com"}
        rows = [row | {"human": truth(row), "note": note.get(row["output"], "")} for row in read_rows()]
        cli("review", "import", write_rows(rows))
        config = Path("agentlens.yaml").read_text()

        tuned = tune()

        assert (tuned["adopt"], tuned["after"], tuned["tuned_on"] + tuned["held_out"]) == (True, 1, 36)
        assert (tuned["guidelines"], tuned["dropped"]) == ([RULE], [IDLE, HARM])
        assert Path("agentlens.yaml").read_text() == config
        [asked] = [prompt for prompt in judge_server.prompts if '"guidelines"' in prompt]
        assert ("The amount is wrong" in asked, "bo@example.com" in asked) == (True, False)

        put_in_use()
        serve.receiver.pipeline.follow(Path("agentlens.yaml"), None)()
        eventually(lambda: f"{tuned['version']} live" in serve.read("/judge") or serve.upkeep())
        serve.send(runs(1, SLIP, 9))
        serve.settle()
        assert (serve.results()[-1].version, serve.results()[-1].passed) == (tuned["version"], False)
    cli("rejudge")

    new = next(each for each in cli_json("report") if each["version"] == tuned["version"])
    assert (new["judged"], new["labelled"]) == (37, tuned["held_out"])
    assert new["corrected_rate"]["estimate"] == pytest.approx(12 / 36)
    assert cli_json("calibrate")["n"] == tuned["held_out"]
    assert cli_json("calibrate", "--version", tuned["old_version"])["n"] == 36


def test_no_held_out_run_is_shown_to_the_writer_and_a_second_time_costs_nothing(halves, judge_server):
    held_out, training = halves
    most = tune("--dry-run")
    assert (most["cost_usd"] > 0, judge_server.requests) == (True, [])

    first = tune()
    calls = len(judge_server.requests)

    shown = set(re.findall(r"Question \d+", judge_server.prompts[0]))
    assert ('"guidelines"' in judge_server.prompts[0], bool(shown), shown <= training) == (True, True, True)
    assert (first["held_out"], first["tuned_on"], calls) == (len(held_out), len(training), 31)
    assert (tune(), len(judge_server.requests), calls <= most["calls"]) == (first, calls, True)
    said = " ".join(cli("tune").stdout.split())
    assert re.search(f"takes at most .* Adopt the new version.* - {RULE} .* 0 for the worse", said)


def test_an_outage_stops_it_and_it_resumes_from_the_cache(halves, judge_server):
    def failing(prompt):
        return Reply("bad request", status=400) if len(judge_server.requests) > 8 else model(RULE)(prompt)

    judge_server.script = failing
    assert "Tune again to go on" in cli("tune", exit_code=2).stderr
    judge_server.script, judge_server.requests[:] = model(RULE), []

    tuned = tune()

    assert (tuned["adopt"], tuned["tries"]) == (True, 1)
    assert len(judge_server.requests) < 31 - 1


def test_an_interrupt_says_how_to_go_on(halves, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("agentlens_otel.calibration.tuning.Tuner.run", interrupt)

    assert "cached; the same command carries on" in cli("tune", exit_code=130).stderr


def test_where_nothing_helps_the_judge_and_its_labels_stay_as_they_are(halves, judge_server):
    judge_server.script = model(IDLE)

    tuned = tune()

    assert (tuned["adopt"], tuned["version"], tuned["after"]) == (
        False,
        tuned["old_version"],
        tuned["before"],
    )
    assert tuned["verdict"].startswith("No gain: no guideline helped")
    assert cli_json("calibrate")["n"] == 30


def test_a_tuned_entry_with_another_model_has_still_seen_its_labels(halves):
    tune()
    put_in_use(model="openai/cheaper")

    figures = cli_json("calibrate", "--rescore")

    assert (figures["n"], figures["left_out"]) == (
        len(halves[0]),
        {"that this version was tuned on": len(halves[1])},
    )


def test_a_rubric_edited_by_a_person_gets_the_same_test_and_each_try_raises_the_bar(halves, judge_server):
    tries = []
    for words in ("", "", " Always.", " Without fail."):
        configure(judge_server, judge(f"Is correct. {RULE}{words}", "correct"))
        tries.append(cli_json("calibrate", "--rescore"))

    assert [(each["tries"], each["held_out"], each["after"]) for each in tries] == [
        (number, len(halves[0]), 1) for number in (1, 1, 2, 3)
    ]
    assert tries[0]["low"] == tries[1]["low"] > tries[2]["low"] > tries[3]["low"]
    # The scripted model takes 100 tokens at $1 a million, and gives 20 at $2.
    assert tries[1]["cost_per_1000"] == {"old": pytest.approx(1), "new": pytest.approx(0.14)}
    said = " ".join(cli("calibrate", "--rescore").stdout.split())
    assert re.search(r"held-out runs.*1,000 runs cost \$0.14 .* against \$1.00 ", said)


def test_a_rewording_with_few_held_out_labels_is_not_measured_on_the_rest(halves, judge_server):
    configure(judge_server, judge(f"Is correct. {RULE}", "correct"))

    figures = cli_json("calibrate", "--rescore", "--gate", exit_code=1)

    assert figures["n"] == len(halves[0]) < 20
    for options in (["--rescore"], []):
        [row] = [line for line in cli("calibrate", *options).stdout.splitlines() if "0.600" in line]
        assert ("too few" in row, "1.000" in row) == (True, False)


def test_guidelines_edited_after_a_tuning_are_not_measured_on_later_labels_that_were_in_view(halves, store):
    old = tune()["old_version"]
    later = store.fill(10, 0, output=GOOD, evaluator="correct", version=old)
    label_some(10, truth, "--version", old)
    Path("tuned.yaml").write_text(json.dumps([judge("Is correct", "correct", guidelines=[RULE, IDLE])]))
    put_in_use()

    held_out = len(halves[0]) + sum(is_held_out(stored.run) for stored, _ in later)
    assert cli_json("calibrate", "--rescore")["n"] == held_out < len(halves[0]) + 10


def test_guidelines_written_by_hand_are_measured_on_the_held_out_labels_alone(halves, judge_server):
    configure(judge_server, judge("Is correct", "correct", guidelines=[RULE]))

    cli("rejudge", "--yes")

    assert cli_json("calibrate", "--gate", exit_code=1)["n"] == len(halves[0])


def test_a_rubric_that_was_fitted_to_the_labels_is_measured_on_those_held_out(store, judge_server):
    held_out, training = fill(store, judge_server, 20, 20, 4)
    configure(judge_server, judge("Is correct, and none of these", "correct"))
    judge_server.script = lambda prompt: verdict(
        GOOD in prompt or (SLIP in prompt and re.search(r"Question \d+", prompt)[0] not in training)
    )

    figures = cli_json("calibrate", "--rescore", "--gate", exit_code=1)

    assert (figures["n"], figures["adopt"]) == (len(held_out), False)
    assert figures["kappa"] == figures["earlier"][0]["kappa"]
    cli("review", "carry-over")
    assert cli_json("calibrate")["n"] == len(held_out)


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param({"llm_rubric": {"criteria": "Polite", "cache": "off"}}, id="rubric, cache off"),
        pytest.param({"llm_panel": {"criteria": "Polite", "models": ["openai/a", "openai/b"]}}, id="panel"),
    ],
)
def test_a_graded_judge_that_is_too_kind_gets_a_higher_mark_and_people_keep_theirs(
    store, judge_server, entry
):
    def kind(prompt):
        if '"guidelines"' in prompt:
            return '{"guidelines": []}'
        return json.dumps({"reasoning": "r", "score": int(prompt.split("zgrade")[1][0]) + 1})

    judge_server.script = kind
    configure(judge_server, entry)
    old = configured_judge(load_config(), store.db, None)
    verdicts = {grade: old.evaluate(Run("Hi", f"zgrade{grade}")) for grade in (2, 3, 4)}
    for grade in [2, 3, 3, 3, 4, 4] * 5:
        stored = store.run(input="Hi", output=f"zgrade{grade}")
        store.keep(stored, old.stamped(verdicts[grade], stored.run, None))
    label_some(30, lambda row: row["output"][-1])
    asked = len(judge_server.requests)

    tuned = tune()

    assert (tuned["adopt"], tuned["pass_mark"], tuned["after"]) == (True, 5, 1)
    assert len(judge_server.requests) - asked <= 4
    put_in_use()
    figures = cli_json("calibrate")
    assert (figures["version"], figures["accuracy"], figures["to_carry_over"]) == (tuned["version"], 1, 0)
    assert "bias" not in figures["limits"]
    rows = [row | {"human": "4", "version": tuned["version"], "item": ""} for row in read_rows()]
    known = {each["trace_id"] for each in tuned["changes"]}
    cli("review", "import", write_rows([row for row in rows if row["trace_id"] in known]))
    assert cli_json("calibrate")["confusion"]["fn"] == len(known)


@needs_decisions
@pytest.mark.parametrize("can_write", [False, True], ids=["alone", "with a chat model"])
def test_a_decision_model_gets_the_middle_of_the_best_pass_marks(store, can_write):
    def decide(text, question):
        return (
            0.92 if GOOD in text else 0.72 if SLIP in text and RULE not in question["instructions"] else 0.12
        )

    with ScriptedDecider() as server:
        server.decide, server.script = decide, model(RULE)
        configure(server, judge("Is correct", "correct"), **server.settings_for("openai/gpt-6-luna"))
        own = {"evaluator": "correct", "version": configured_judge(load_config(), store.db, None).version}
        store.fill(10, 0, input="Hi", output=GOOD, **own)
        store.fill(16, 0, input="Hi", output=SLIP, **own)
        label_some(26, truth)

        tuned = tune(*["--model", "openai/writer"] * can_write)

    # Alone, the marks from 0.75 to 0.9 do best. With the rule, those from 0.15 to 0.9 do.
    expected = {"guidelines": [RULE], "min_probability": 0.55} if can_write else {"min_probability": 0.85}
    assert yaml.safe_load(Path("tuned.yaml").read_text()) == [judge("Is correct", "correct", **expected)]
    assert (tuned["adopt"], tuned["after"], len(server.calls)) == (True, 1, 2)


def test_labels_given_after_a_tuning_weigh_half_as_much_as_those_held_out(store):
    store.fill(40, 0, output=GOOD)
    label_some(40, truth)
    keys = sorted(Labels(store.db).by_run("polite", "v1"))
    for key in keys[20:]:
        ReviewQueue(store.db, "polite", "v1").label(key, "fail", MIDNIGHT)

    mark_tuned_on(store.db, "polite", "v1", keys[:10], keys[10:20])

    [rates] = cli_json("report")
    assert (rates["labelled"], rates["corrected_rate"]["estimate"]) == (30, pytest.approx(0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param(["--out", "agentlens.yaml"], "will not overwrite", id="the configuration"),
        pytest.param(["--out", "nowhere/tuned.yaml"], "a folder that exists", id="no folder"),
        pytest.param(["--evaluator", "corect"], "did you mean 'correct'", id="unknown judge"),
        pytest.param([], "too few labels to tune", id="few labels"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(store, judge_server, options, message):
    fill(store, judge_server, 2, 2, 2)

    assert message in cli("tune", *options, exit_code=2).stderr
    assert judge_server.requests == []


def test_the_button_states_the_cost_then_tunes_and_gives_the_entry(judge_server):
    with Ui({"judge": judge_server.settings, "evaluators": [judge("Is correct", "correct")]}) as ui:
        fill(ui.store, judge_server)
        assert 'action="/judge/tune"' in ui.get("/judge")
        assert re.search(r"It takes at most \d+ judge calls", ui.read("/judge/tune?evaluator=correct"))
        from_elsewhere = FORM | {"Origin": "https://other.example"}
        assert ui.request("POST", "/judge/tune", "evaluator=correct", from_elsewhere).status == 403
        assert judge_server.requests == []

        ui.post("/judge/tune", {"evaluator": "correct"})
        page = ui.post("/judge/tune", {"evaluator": "correct"})
        eventually(lambda: "under way" not in ui.read(page))

        assert re.search(f"Adopt the new version.*{RULE}.*Before pass After fail better", ui.read(page))
        [entry] = yaml.safe_load(ui.get("/judge/tuned.yaml?evaluator=correct"))
    assert len(judge_server.requests) == 31
    assert entry == judge("Is correct", "correct", guidelines=[RULE])


@pytest.mark.parametrize(
    "entry",
    [
        judge(template="$output"),
        {"tone": {}},
        {"llm_checklist": {"criteria": ["Polite", "Brief"]}},
        {"llm_panel": {"criteria": "Polite", "models": ["openai/a", "openai/b"]}},
    ],
    ids=lambda entry: next(iter(entry)),
)
def test_guidelines_reach_the_prompt_and_the_version(entry):
    ((kind, params),) = entry.items()
    built = []
    for more in ({}, {"guidelines": []}, {"guidelines": "Mind the $output"}):
        write_config({"judge": {"model": "openai/a"}, "evaluators": [{kind: params | more}]})
        built += build_evaluators(load_config(), None)

    assert built[0].version == built[1].version != built[2].version
    assert "- Mind the $output" in built[2].prompt(Run("Hi", "Hello"))
