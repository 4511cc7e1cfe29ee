"""`agentlens-otel review`"""

from __future__ import annotations

import textwrap
import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import AgeOrDate, json_option, with_config
from agentlens_otel.errors import InputError

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.evaluators.base import Judge
    from agentlens_otel.store.database import Database


@click.group("review")
def command() -> None:
    """Label a fair sample of judged runs in a spreadsheet."""


@command.command("export")
@click.option("--evaluator", metavar="NAME", help="The judge, if the store has several.")
@click.option("--version", metavar="HASH", help="Default: the one that judged the latest run.")
@click.option(
    "-n", "count", type=click.IntRange(1, 10**6), default=100, show_default=True, help="Runs to label."
)
@click.option("--since", type=AgeOrDate(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option("--until", type=AgeOrDate(), help="Only runs before then.")
@click.option("--out", metavar="FILE.csv", default="labels.csv", show_default=True)
@json_option
@with_config
def export(
    config: Config,
    evaluator: str | None,
    version: str | None,
    count: int,
    since: float | None,
    until: float | None,
    out: str,
    as_json: bool,
) -> None:
    """Draw runs, and write them to a sheet without the judge's verdicts."""
    from agentlens_otel.reading import StoreReader
    from agentlens_otel.redaction import Redactor
    from agentlens_otel.review.queue import ReviewQueue
    from agentlens_otel.review.rubrics import carry_over_offer, stored_rubric
    from agentlens_otel.review.sheet import export_sheet, refuse_to_lose_labels
    from agentlens_otel.store.connect import connect
    from agentlens_otel.store.labels import Labels
    from agentlens_otel.store.windows import window_between
    from agentlens_otel.terminal import print_json, say

    with closing(connect(config.store, create=False)) as db:
        judge, window = StoreReader(db).judges.named(evaluator, version), window_between(since, until)
        refuse_to_lose_labels(db, out, Redactor(config.redact))
        _record_rubrics(config, db)
        queue = ReviewQueue(db, judge.evaluator, judge.version)
        queue.draw(count, window)
        items = queue.waiting(count, window)
        if not items:
            raise InputError(f"{judge.evaluator} version {judge.version} has no judged run left to label")
        export_sheet(out, queue, items)
        scale, rubric = queue.scale(items[0].key), stored_rubric(db, *judge[:2])
        earlier = len(Labels(db).under_other_rubrics(*judge[:2]))
    if as_json:
        print_json(
            {
                "evaluator": judge.evaluator,
                "version": judge.version,
                "runs": len(items),
                "out": out,
                "to_carry_over": earlier,
            }
        )
        return
    choices = f"pass or fail, or a score from 1 to {scale.top}" if scale else "pass or fail"
    say(f"Wrote {len(items):,} {judge.scope}s judged by {judge.evaluator} version {judge.version} to {out}.")
    if rubric:
        for line in filter(None, (*rubric.criteria, rubric.threshold, *rubric.grades)):
            say(textwrap.indent(line, "  "), "dim")
    say(f"Fill in the human column with {choices}. You may stop early, but do not skip rows.")
    say("Use the note column to say why, above all for a fail.")
    say(f"Then: agentlens-otel review import {out}")
    if earlier:
        say(carry_over_offer(judge.evaluator, judge.version, earlier), "yellow")


def _record_rubrics(config: Config, db: Database) -> dict[str, Judge]:
    from agentlens_otel.review.judges import recorded_judges

    return recorded_judges(config, db) if config.evaluators else {}


@command.command("carry-over")
@click.option("--evaluator", metavar="NAME", help="The judge, if the store has several.")
@click.option("--version", metavar="HASH", help="Default: the configuration's, else the latest in the store.")
@json_option
@with_config
def carry_over_(config: Config, evaluator: str | None, version: str | None, as_json: bool) -> None:
    """Say that labels given under earlier criteria still hold under the present ones."""
    from agentlens_otel.review.judges import stored_judge
    from agentlens_otel.review.rubrics import carry_over
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import print_json, say

    with closing(connect(config.store, create=False)) as db:
        name = stored_judge(db, evaluator).evaluator
        configured = _record_rubrics(config, db).get(name)
        if configured and configured.model_name and version in (None, configured.version):
            version = configured.version
        else:
            version = stored_judge(db, name, version).version
        runs = carry_over(db, name, version)
    if as_json:
        print_json({"evaluator": name, "version": version, "carried_over": runs})
    elif runs:
        say(
            f"Carried {runs:,} labels over to {name} version {version}. They count once it has "
            f"judged their runs."
        )
        say(f"Then: agentlens-otel rejudge --evaluator {name}")
    else:
        say(f"{name} has no labels from other criteria to carry over to version {version}.")


@command.command("import")
@click.argument("sheet", metavar="FILE.csv")
@click.option("--evaluator", metavar="NAME", help="For a sheet without an evaluator column.")
@click.option("--labeller", metavar="NAME", default="", help="Who labelled it, to compare several people.")
@json_option
@with_config
def import_(config: Config, sheet: str, evaluator: str | None, labeller: str, as_json: bool) -> None:
    """Store the labels in a sheet's human column: all of them, or none."""
    from agentlens_otel.redaction import Redactor
    from agentlens_otel.review.sheet import import_sheet
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import print_json, say

    with closing(connect(config.store, create=False)) as db:
        counts = import_sheet(
            db, sheet, time.time(), Redactor(config.redact), evaluator=evaluator, labeller=labeller
        )
    if as_json:
        print_json(counts)
        return
    say(
        "Labels: {new:,} new, {changed:,} changed, {unchanged:,} unchanged. Blank rows: {blank:,}.".format(
            **counts
        )
    )
    if counts["hand_picked"]:
        say(f"{counts['hand_picked']:,} are on runs that were not drawn, and count for calibration only.")
    if notes := counts.get("notes_without_label"):
        say(f"{notes:,} notes were not stored, as their rows have no label.", "yellow")
