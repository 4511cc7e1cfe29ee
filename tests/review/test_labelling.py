from dataclasses import replace
from pathlib import Path

import pytest

from agentlens_otel.calibration.status import is_calibrated
from agentlens_otel.config import parse_config
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.review.batch import spot_check_batch
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.review.spot_check import SpotCheck
from agentlens_otel.store.erasure import erase_runs
from tests.support.judged_store import MIDNIGHT, cli, cli_json, label_some, read_rows, write_rows


def labelled_runs(db):
    return set(db.query("SELECT trace_id, span_id FROM labels"))


def queued_runs(db):
    answered = db.query("SELECT trace_id, span_id FROM labels WHERE picked_by = 'queue'")
    return set(db.query("SELECT trace_id, span_id FROM draws")) - set(answered)


def test_the_sheet_is_blind_shuffled_and_safe_to_open(store):
    store.fill(90, 10, input="=HYPERLINK(1)", context=["x" * 40_000])

    cli("review", "export", "--evaluator", "polite", "-n", 30, "--out", "labels.csv")

    rows = read_rows()
    assert list(rows[0])[1:] == "trace_id span_id evaluator version input context output human note".split()  # noqa: SIM905
    assert (len(rows), {(row["input"], row["human"]) for row in rows}) == (30, {("'=HYPERLINK(1)", "")})
    assert len(rows[0]["context"]) < 32_767
    assert [row["output"] for row in rows] not in (
        sorted(row["output"] for row in rows)[::n] for n in (1, -1)
    )
    assert "own words" not in Path("labels.csv").read_text()


def test_labels_give_a_corrected_rate_and_a_calibration(store):
    store.fill(160, 40)
    assert not is_calibrated(store.db, "polite", "v1")

    assert label_some(60)["new"] == 60

    [report] = cli_json("report")
    assert (report["labelled"], report["corrected_rate"]["estimate"]) == (60, pytest.approx(0.8))
    assert cli_json("calibrate", "--evaluator", "polite", "--gate")["kappa"] == 1
    assert is_calibrated(store.db, "polite", "v1")
    assert not is_calibrated(store.db, "polite", "v2")


def test_importing_twice_changes_nothing_and_the_next_sheet_has_new_runs(store):
    store.fill(80, 20)
    label_some(20)
    report, first = cli_json("report"), {row["trace_id"] for row in read_rows()}

    assert cli_json("review", "import", "labels.csv")["unchanged"] == 20
    assert cli_json("report") == report
    assert label_some(30)["new"] == 30
    assert not first & {row["trace_id"] for row in read_rows()}
    assert cli_json("report")[0]["labelled"] == 50


def test_an_export_does_not_overwrite_work(store):
    store.fill(5, 5)
    cli("review", "export")
    write_rows([row | {"human": "pass"} for row in read_rows()])

    assert "not imported" in cli("review", "export", exit_code=2).stderr
    assert read_rows()[0]["human"] == "pass"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        pytest.param({"human": "maybe"}, "unknown label 'maybe'", id="label"),
        pytest.param({"human": "4"}, "write pass or fail", id="a score for a pass/fail judge"),
        pytest.param({"trace_id": "0" * 32}, "unknown trace id", id="trace"),
        pytest.param({"span_id": "abc"}, "no judged run with the span id", id="span"),
        pytest.param({"evaluator": "polit"}, "did you mean 'polite'", id="evaluator"),
        pytest.param({"version": "v9"}, "no version 'v9'", id="version"),
        pytest.param({"item": "", "trace_id": "1.2E+31"}, "took it for a number", id="rounded id"),
    ],
)
def test_a_failed_import_names_the_line_and_stores_nothing(store, change, message):
    store.fill(2, 1)
    cli("review", "export")
    rows = [row | {"human": "pass"} for row in read_rows()]

    error = cli("review", "import", write_rows([*rows[:2], rows[2] | change]), exit_code=2).stderr

    assert "line 4: " in error
    assert message in error
    assert labelled_runs(store.db) == set()


def test_one_run_with_two_labels_is_refused(store):
    stored, _ = store.judge(True)
    rows = [{"trace_id": stored.key[0], "human": label} for label in ("pass", "fail")]

    assert (
        "line 2 gives this run another label" in cli("review", "import", write_rows(rows), exit_code=2).stderr
    )


def test_ids_that_a_spreadsheet_turned_into_numbers_are_recovered(store):
    stored, _ = store.judge(
        True, trace_id="1234567890" * 3 + "12", span_id="0000000000000042", version="12e3"
    )
    cli("review", "export")
    saved = read_rows()[0] | {
        "trace_id": "1,23457E+31",
        "span_id": "42",
        "version": "12000",
        "human": " PASS",
    }

    cli("review", "import", write_rows([saved], delimiter=";"))

    assert labelled_runs(store.db) == {stored.key}


def test_labels_picked_by_hand_count_for_calibration_only(store):
    rows = [{"trace_id": stored.key[0], "human": result.outcome} for stored, result in store.fill(3, 3)]

    assert cli_json("review", "import", write_rows(rows))["hand_picked"] == 6

    [report] = cli_json("report")
    assert (report["labelled"], report["hand_picked"], report["corrected_rate"]) == (0, 6, None)
    assert cli_json("calibrate", "--evaluator", "polite")["n"] == 6


def test_a_second_person_is_compared_and_does_not_double_the_labels(store):
    store.fill(5, 5)
    label_some(10)

    cli("review", "import", write_rows([row | {"human": "pass"} for row in read_rows()]), "--labeller", "bo")

    figures = cli_json("calibrate", "--evaluator", "polite")
    assert (figures["n"], figures["accuracy"], figures["between_people"]["accuracy"]) == (10, 1, 0.5)
    assert cli_json("report")[0]["labelled"] == 10


def test_the_queue_serves_labels_and_undoes(store):
    store.fill(8, 2)
    queue = ReviewQueue(store.db, "polite", "v1")
    queue.draw(3)
    [first] = queue.waiting(1)

    assert queue.label(first.key, "fail", MIDNIGHT, labeller="al") == "new"
    assert (queue.count_waiting(), first.key in queued_runs(store.db)) == (2, False)
    assert not queue.undo(first.key, labeller="bo")
    assert queue.undo(first.key, labeller="al")
    assert queue.waiting(1) == [first]

    queue.label(first.key, "fail", MIDNIGHT, by_hand=True)
    assert queue.waiting(1) == [first]

    erase_runs(store.db, [first.key])
    assert first.key not in labelled_runs(store.db) | queued_runs(store.db)


def spot_checked(store, runs, seconds, **review):
    """The hour in which each queued run arrived."""
    check = SpotCheck(store.db, parse_config({"review": review}))
    with store.db.transaction():
        for n in range(runs):
            at = MIDNIGHT + n * seconds / runs
            check.consider(*store.judge(n % 5 > 0, at=at), at)
    return [(store.results.run(key).at - MIDNIGHT) // 3600 for key in queued_runs(store.db)]


def test_the_standing_spot_check_draws_its_share(store):
    assert len(spot_checked(store, 3000, 86400, per_day=1000)) == pytest.approx(150, rel=0.2)


@pytest.mark.sqlite_only
def test_the_daily_cap_holds_and_lasts_until_evening(store):
    hours = spot_checked(store, 6000, 2 * 86400, per_day=30)

    for day in ([hour for hour in hours if hour < 24], [hour - 24 for hour in hours if hour >= 24]):
        assert 25 <= len(day) <= 30
        assert max(day) >= 20


def test_the_spot_check_can_be_turned_off(store):
    assert spot_checked(store, 100, 60, spot_check=0) == []


def test_a_batch_is_queued_redacted_and_kept_out_of_the_rates(store):
    results = [EvalResult("polite", 1, True, version="v1", model="m"), EvalResult("max_steps", 1, True)]
    judged = [
        (Run("Hi", "good al@example.com"), Case(f"c{n}", expected="bo@example.com"), results)
        for n in range(60)
    ]

    assert spot_check_batch(store.db, parse_config({"redact": {"presets": ["email"]}}), judged, MIDNIGHT) == 3

    assert label_some(10)["new"] == 3
    assert {(row["output"], row["expected"]) for row in read_rows()} == {("good [email 1]", "[email 2]")}
    assert (cli_json("report"), cli_json("calibrate")["n"]) == ([], 3)


@pytest.mark.parametrize(
    ("options", "human", "encoding"),
    [
        pytest.param(["--evaluator", "honest"], "pass", "utf-8", id="the same runs for another judge"),
        pytest.param([], "fail", "utf-8", id="corrected since the import"),
        pytest.param([], "fail", "utf-16", id="saved so that it cannot be read"),
    ],
)
def test_labels_on_runs_that_have_other_labels_are_not_overwritten(store, options, human, encoding):
    for stored, result in store.fill(3, 0):
        store.keep(stored, replace(result, evaluator="honest"))
    label_some(3, lambda row: "pass", "--evaluator", "polite")
    if options:
        cli("review", "export", *options)
    sheet = Path(write_rows([row | {"human": human} for row in read_rows()]))
    sheet.write_text(sheet.read_text(), encoding)
    filled = sheet.read_bytes()

    assert "--out" in cli("review", "export", "--evaluator", "honest", exit_code=2).stderr
    assert sheet.read_bytes() == filled
