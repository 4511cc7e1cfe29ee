"""`agentlens-otel rejudge`"""

from __future__ import annotations

import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import Moment, json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("rejudge")
@click.option("--evaluator", metavar="NAME", help="Default: every judge in the configuration.")
@click.option("--since", type=Moment(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option("--until", type=Moment(), help="Only runs before then.")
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
    from agentlens_otel.calibration.display import agree_to_spend, show_rejudged
    from agentlens_otel.calibration.rejudge import Rejudging
    from agentlens_otel.review.judges import configured_judges
    from agentlens_otel.store.connect import connect
    from agentlens_otel.store.windows import window_between
    from agentlens_otel.terminal import print_json

    with closing(connect(config.store, create=False)) as db:
        work = [
            Rejudging(db, judge, window_between(since, until))
            for judge in configured_judges(config, db, evaluator)
        ]
        for warning in filter(None, (each.warning for each in work)):
            click.echo(warning, err=True)
        cost = total(each.cost() for each in work)
        if not agree_to_spend("Rejudging takes", cost, dry_run=dry_run, ask=not yes, as_json=as_json):
            return
        done = [each.run(config.judge.concurrency, time.time) for each in work]
    if as_json:
        print_json([each.to_json() for each in done])
    else:
        show_rejudged(done)
