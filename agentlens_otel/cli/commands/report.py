"""`agentlens-otel report`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import AgeOrDate, json_option, no_results, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("report")
@click.option("--since", type=AgeOrDate(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option("--until", type=AgeOrDate(), help="Only runs before then.")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator.")
@click.option("--service", metavar="NAME", help="Only this service's runs.")
@click.option(
    "--by", metavar="NAME", help="Split by release or another dimension, agent, tool, model or a classifier."
)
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
    from agentlens_otel.reading import open_reader, window_between
    from agentlens_otel.reporting.display import show_report
    from agentlens_otel.terminal import print_json, say

    with open_reader(config.store) as reader:
        reports = reader.rates.report(
            window_between(since, until),
            evaluator=evaluator,
            service=service,
            by=by,
            dimensions=config.dimensions,
        )
    if as_json:
        print_json([report.to_json() for report in reports])
    elif reports:
        show_report(reports)
    else:
        say(no_results(config, filtered=bool(since or until or service or evaluator)))
