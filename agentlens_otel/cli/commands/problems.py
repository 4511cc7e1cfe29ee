"""`agentlens-otel problems`"""

from __future__ import annotations

import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import AgeOrDate, json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("problems")
@click.option("--since", type=AgeOrDate(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option("--until", type=AgeOrDate(), help="Only runs before then.")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator's.")
@click.option("--service", metavar="NAME", help="Only this service's runs.")
@click.option("--all", "every_state", is_flag=True, help="Also those that are muted or resolved.")
@json_option
@with_config
def command(
    config: Config,
    since: float | None,
    until: float | None,
    evaluator: str | None,
    service: str | None,
    every_state: bool,
    as_json: bool,
) -> None:
    """Show the kinds of failure, the commonest first."""
    from agentlens_otel.live.grouping import group_every_failure
    from agentlens_otel.reading import StoreReader, window_between
    from agentlens_otel.reporting.display import rate_text
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import print_json, print_table, say

    with closing(connect(config.store, create=False)) as db:
        group_every_failure(db, time.time())
        found = StoreReader(db).problems.list(
            window_between(since, until),
            where={"service": service} if service else {},
            evaluator=evaluator,
            states=("open", "muted", "resolved") if every_state else ("open",),
        )
    if as_json:
        print_json([each.to_json() for each in found])
    elif not found:
        say("No failures in this period." if every_state else "No open problems in this period.")
    else:
        print_table(
            ["problem", "evaluator", "count", "share (95% interval)", "trend", "since release", "usual step"],
            [
                [
                    each.problem.name + ("" if each.problem.state == "open" else f" ({each.problem.state})"),
                    each.problem.evaluator + (" (earlier version)" if each.is_of_earlier_version else ""),
                    f"{each.count:,}",
                    f"{rate_text(each.rate)} of {each.version.scope}s" if each.rate else "not known",
                    each.trend,
                    each.problem.first_release,
                    each.tool,
                ]
                for each in found
            ],
        )
        say("The page /problems has examples, and lets you rename, merge, mute or resolve them.", "dim")
