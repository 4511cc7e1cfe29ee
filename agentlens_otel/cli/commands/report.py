"""`agentlens-otel report`"""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import Moment, json_option, with_config
from agentlens_otel.errors import InputError

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("report")
@click.option("--since", type=Moment(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option("--until", type=Moment(), help="Only runs before then.")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator.")
@click.option("--service", metavar="NAME", help="Only this service's runs.")
@click.option("--by", metavar="DIMENSION", help="Compare the values of release, agent or another dimension.")
@json_option
@with_config
def command(
    config: Config,
    since: float | None,
    until: float | None,
    evaluator: str | None,
    service: str | None,
    by: str | None,
    as_json: bool,
) -> None:
    """Show pass rates, corrected for sampling and for judge error."""
    from agentlens_otel.config.settings import unknown_name
    from agentlens_otel.reporting.display import show_report
    from agentlens_otel.reporting.report import build_report
    from agentlens_otel.store.connect import connect
    from agentlens_otel.store.rates import dimension_names, versions
    from agentlens_otel.store.windows import window_between
    from agentlens_otel.terminal import print_json, say

    with closing(connect(config.store, create=False)) as db:
        if by and by not in (known := {"service", "agent", *config.dimensions, *dimension_names(db)}):
            raise InputError(unknown_name("dimension", by, known))
        if evaluator and evaluator not in (known := {each.evaluator for each in versions(db)}):
            raise InputError(unknown_name("evaluator", evaluator, known))
        reports = build_report(db, window_between(since, until), by=by, service=service)
    reports = [report for report in reports if evaluator in (None, report.version.evaluator)]
    if as_json:
        print_json([report.to_json() for report in reports])
    elif reports:
        show_report(reports)
    else:
        say("No results match." if since or until or service or evaluator else "No results yet.")
