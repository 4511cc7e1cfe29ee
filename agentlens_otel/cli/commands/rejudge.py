"""`agentlens-otel rejudge`"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import AgeOrDate, json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.live.rejudge import Rejudged

_STAYS_QUEUED = (
    "The verdicts so far are stored, and the other runs stay queued. The same command goes on from here. "
    "A `serve` or `worker` on this store will also judge them, outside the daily budget."
)


@click.command("rejudge")
@click.option("--evaluator", metavar="NAME", help="Default: every judge in the configuration.")
@click.option("--since", type=AgeOrDate(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option("--until", type=AgeOrDate(), help="Only runs before then.")
@click.option("--dry-run", is_flag=True, help="State the cost, and ask nothing of the judge.")
@click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask before spending.")
@json_option
@with_config
def command(
    config: Config,
    evaluator: str | None,
    since: float | None,
    until: float | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Score stored runs with the configuration's judge versions, to give them a baseline."""
    from agentlens_otel.calibration.asking import total
    from agentlens_otel.calibration.display import agree_to_spend
    from agentlens_otel.config import SamplingSettings
    from agentlens_otel.emit.destinations import build_senders
    from agentlens_otel.live.pipeline import Pipeline
    from agentlens_otel.live.rejudge import Rejudging, see_through
    from agentlens_otel.review.judges import configured_judges
    from agentlens_otel.store.connect import connect
    from agentlens_otel.store.store import Store
    from agentlens_otel.store.windows import window_between
    from agentlens_otel.terminal import console, on_interrupt, print_json

    with closing(connect(config.store, create=False)) as db:
        store, judges = Store(db), configured_judges(config, db, evaluator)
        work = [Rejudging(store, judge, window_between(since, until)) for judge in judges]
        for warning in (warning for each in work for warning in each.warnings):
            click.echo(warning, err=True)
        cost = total(each.cost() for each in work)
        if not agree_to_spend("Rejudging takes", cost, dry_run=dry_run, ask=not yes, as_json=as_json):
            return
        senders = build_senders(config.export, signals=["traces", "logs"])
        outside_budget = config.model_copy(update={"sampling": SamplingSettings()})
        pipeline = Pipeline(outside_budget, store, senders, evaluators=judges, kinds=["rejudge"])
        with (
            on_interrupt(_STAYS_QUEUED),
            console(stderr=True).status("Judging") as status,
            closing(see_through(work, pipeline, time.time())) as progress,
        ):
            for left in progress:
                status.update(f"Judging: {left:,} verdicts to go. If you stop now, they stay queued.")
        done = [each.outcome() for each in work]
    if as_json:
        print_json([each.to_json() for each in done])
    else:
        _show(done)


def _show(done: Sequence[Rejudged]) -> None:
    from agentlens_otel.model import OUTCOMES, USUAL_OUTCOMES
    from agentlens_otel.terminal import print_table, say

    outcomes = OUTCOMES if any(each.outcomes["classified"] for each in done) else USUAL_OUTCOMES
    print_table(
        ["evaluator", "version", *outcomes],
        [[each.evaluator, each.version, *(each.outcomes[outcome] for outcome in outcomes)] for each in done],
    )
    for each in done:
        if each.last_error:
            say(f"{each.evaluator}: run again to retry the errors. The last was: {each.last_error}", "yellow")
        if not each.outcomes and not each.passed_over:
            say(f"{each.evaluator}: the window has no sampled run that this version has not judged.")
    say("`agentlens-otel report` shows each version's rate.", "dim")
