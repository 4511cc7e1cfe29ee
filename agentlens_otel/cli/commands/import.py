"""`agentlens-otel import`"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config
from agentlens_otel.errors import InputError

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.live.importing.importer import Import
    from agentlens_otel.live.rejudge import Rejudged

_LEFT_OUT = {
    "too_old": "too old for retention.days ({days:g}); raise it to import them",
    "counted": "counted already, by `serve` or an earlier import",
    "unknown": "from hours in which this store counted runs without noting which, so they might count twice",
    "forgotten": "of a user, conversation or trace that `forget` has erased",
}


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--rate",
    type=float,
    metavar="P",
    help="The share of runs that judges get, from 0 to 1. Default: sampling.rate, or else about 1,000 runs.",
)
@click.option(
    "--service", metavar="NAME", help="The service of runs that name none, as in Phoenix's exports."
)
@click.option("--dry-run", is_flag=True, help="State the cost, and import nothing.")
@click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask before spending.")
@json_option
@with_config
def command(
    config: Config,
    files: tuple[str, ...],
    rate: float | None,
    service: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Check, sample and judge past traces, and store them under their own time.

    FILE is what `inspect` reads. No run is counted twice, so run it again to go on after an interruption.
    """
    from agentlens_otel.calibration.display import agree_to_spend
    from agentlens_otel.emit.destinations import build_senders
    from agentlens_otel.live.importing.importer import Import
    from agentlens_otel.offline.console import progress_bar
    from agentlens_otel.otlp.files import TraceFiles
    from agentlens_otel.store.connect import connect
    from agentlens_otel.store.retention import Retention
    from agentlens_otel.store.store import Store
    from agentlens_otel.terminal import on_interrupt, print_json

    if rate is not None and not 0 <= rate <= 1:
        raise InputError(f"--rate is a share from 0 to 1, such as 0.1 for one run in ten, not {rate:g}")
    with progress_bar() as progress:
        traces = TraceFiles(files, progress)
    with closing(connect(config.store)) as db:
        with progress_bar() as progress:
            work = Import(traces, config, Store(db), time.time, progress, rate=rate, service=service)
        if not work.found.statuses:
            raise InputError("these files hold no agent runs; `agentlens-otel inspect` says why")
        for line in _findings(work, config):
            click.echo(line, err=as_json)
        if not agree_to_spend("Importing takes", work.cost(), dry_run=dry_run, ask=not yes, as_json=as_json):
            return
        with on_interrupt("The same command goes on from here."), progress_bar("Importing") as progress:
            judged = work.run(build_senders(config.export, signals=["traces", "logs"]), progress)
        if Retention(db).content_bytes() > config.retention.max_mb * 2**20:
            click.echo(
                f"The store is now over retention.max_mb ({config.retention.max_mb:g}). Unless you raise it, "
                "`serve` removes the oldest runs; their rates stay.",
                err=True,
            )
    if as_json:
        left_out = {name: count for name, count in work.found.statuses.items() if name != "new"}
        print_json(
            {
                "imported": work.counts["runs"],
                "failed_a_check": work.counts["failed_a_check"],
                "rate": work.rate,
                "left_out": dict.fromkeys(_LEFT_OUT, 0) | left_out,
                "judges": [each.to_json() for each in judged],
            }
        )
    else:
        _show(work, judged)


def _runs(count: int) -> str:
    return f"{count:,} run{'' if count == 1 else 's'}"


def _findings(work: Import, config: Config) -> Iterator[str]:
    found = work.found
    yield f"The files hold {_runs(found.statuses.total())}, {found.statuses['new']:,} to import."
    for status, count in found.statuses.items():
        if status != "new":
            yield f"Left out: {_runs(count)} {_LEFT_OUT[status].format(days=config.retention.days)}."
    if not found.statuses["new"]:
        return
    if found.without_service:
        yield f"No service is named by {_runs(found.without_service)}; --service gives them one."
    if found.from_the_future:
        yield f"Dated in the future, and stored under the present time: {_runs(found.from_the_future)}."
    if not work.has_judges:
        yield "They get checks only, as no judge is set up. `rejudge` can judge the stored sample later."
        return
    yield f"Checks see them all, and judges a sample of {work.rate * 100:g}% (--rate changes that)."
    if config.problems and work.rate:
        yield "Sorting failures into problems may add up to a fifth to this week's judge costs."


def _show(work: Import, judged: Sequence[Rejudged]) -> None:
    from agentlens_otel.model import USUAL_OUTCOMES
    from agentlens_otel.terminal import print_table, say

    found, counts = work.found, work.counts
    if counts["runs"]:
        first, last = (
            f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}" for at in (found.first, found.last)
        )
        say(f"Imported {_runs(counts['runs'])}, of which {counts['failed_a_check']:,} failed a check.")
        say(f"The files cover {first} to {last} UTC.")
    else:
        say("Nothing new was imported.")
    if judged := [each for each in judged if each.outcomes]:
        outcomes = list(
            dict.fromkeys([*USUAL_OUTCOMES, *(name for each in judged for name in each.outcomes)])
        )
        print_table(
            ["judge", *outcomes], [[each.evaluator, *(each.outcomes[n] for n in outcomes)] for each in judged]
        )
    for each in judged:
        if each.last_error:
            say(f"{each.evaluator}: run again to retry the errors. The last was: {each.last_error}", "yellow")
    if counts["runs"] or judged:
        say(
            "Next: `agentlens-otel report` for the rates, `problems` for what fails, and `ui` for the pages.",
            "dim",
        )
