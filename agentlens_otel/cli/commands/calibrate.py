"""`agentlens-otel calibrate`"""

from __future__ import annotations

import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.calibration.calibration import Calibrated
    from agentlens_otel.config import Config
    from agentlens_otel.store.database import Database


@click.command("calibrate")
@click.argument("sheet", metavar="[FILE.csv]", required=False)
@click.option(
    "--scale", type=click.Choice([5, 10]), help="The top of FILE's scale, if its scores do not show it."
)
@click.option("--evaluator", metavar="NAME", help="Use this judge's stored labels instead of a file.")
@click.option("--version", metavar="HASH", help="Default: the configuration's, else the latest in the store.")
@click.option("--rescore", is_flag=True, help="Score the labelled runs with the configuration's version.")
@click.option("--dataset", metavar="FILE", help="Score this dataset, which has a human column, instead.")
@click.option("--save", metavar="FILE", help="Write the labelled runs as a dataset (.jsonl or .csv).")
@click.option("--gate", is_flag=True, help="Exit 1 unless the judge is ready to gate on.")
@json_option
@with_config
def command(
    config: Config,
    sheet: str | None,
    scale: int | None,
    evaluator: str | None,
    version: str | None,
    rescore: bool,
    dataset: str | None,
    save: str | None,
    gate: bool,
    as_json: bool,
) -> None:
    """Measure how well a judge agrees with people.

    FILE.csv has the columns human and judge, or human, judge_ab and judge_ba.
    """
    from agentlens_otel.calibration.calibration import Calibrated
    from agentlens_otel.calibration.calibration_sheet import calibrate_sheet
    from agentlens_otel.calibration.display import DISAGREEMENTS_SHOWN, show_calibration
    from agentlens_otel.calibration.tuning_display import CHANGES_SHOWN
    from agentlens_otel.reading import StoreReader
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import print_json

    if sheet and (evaluator or version or rescore or dataset or save):
        raise click.UsageError("FILE.csv holds its own verdicts; to have a judge score a file, use --dataset")
    if scale and not sheet:
        raise click.UsageError("--scale goes with FILE.csv")
    if dataset and save:
        raise click.UsageError("--save writes the store's labelled runs, so it does not go with --dataset")
    if sheet:
        calibrated, runs = Calibrated(calibrate_sheet(sheet, scale)), {}
    else:
        with closing(connect(config.store, create=bool(dataset))) as db:
            calibrated = _from_store(db, config, evaluator, version, rescore, dataset)
            worst = calibrated.calibration.disagreements[:DISAGREEMENTS_SHOWN]
            changes = calibrated.adoption.changes[:CHANGES_SHOWN] if calibrated.adoption else []
            runs = StoreReader(db).judges.runs_of([*worst, *changes], "run")
            if save:
                _save(db, calibrated, save)
    if as_json:
        print_json(calibrated.to_json())
    else:
        show_calibration(sheet or f"{calibrated.evaluator}, version {calibrated.version}", calibrated, runs)
    if gate and not calibrated.calibration.ready:
        raise SystemExit(1)


def _from_store(
    db: Database, config: Config, name: str | None, version: str | None, rescore: bool, dataset: str | None
) -> Calibrated:
    from agentlens_otel.calibration import calibration_set as sets
    from agentlens_otel.calibration import rescoring
    from agentlens_otel.calibration.asking import estimate
    from agentlens_otel.reading import StoreReader
    from agentlens_otel.review.judges import configured_judge, recorded_judges
    from agentlens_otel.terminal import CACHED, on_interrupt

    if not (rescore or dataset):
        if config.evaluators:
            recorded_judges(config, db)
        return StoreReader(db).judges.calibration(config, name, version)
    judge, now = configured_judge(config, db, name), time.time()
    members = (
        sets.load_set(db, config, dataset, judge, now)
        if dataset
        else rescoring.set_to_rescore(db, judge, version)
    )
    cost = estimate(judge, [member.subject for member in members])
    click.echo(f"Scoring {len(members):,} labelled {judge.scope}s takes {cost}.", err=True)
    with on_interrupt(CACHED):
        return rescoring.rescore(db, judge, members, config, now)


def _save(db: Database, calibrated: Calibrated, path: str) -> None:
    from agentlens_otel.calibration.calibration_set import labels_to_test_on, save_set, stored_set

    judge = calibrated.evaluator or "", calibrated.version or ""
    members = stored_set(db, *judge, labels_to_test_on(db, *judge))
    save_set(path, members)
    click.echo(f"Saved {len(members):,} labelled runs to {path}.", err=True)
