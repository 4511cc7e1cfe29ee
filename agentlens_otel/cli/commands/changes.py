"""`agentlens-otel changes`"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import AgeOrDate, json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.reporting.findings import Changes


@click.command("changes")
@click.option("--from", "before", metavar="A", help="The earlier release.")
@click.option("--to", "after", metavar="B", help="The later release.")
@click.option("--by", metavar="DIMENSION", help="What A and B are values of, if not release.")
@click.option(
    "--since",
    type=AgeOrDate(),
    help="Compare the runs since then with as long a time before. With --from and --to, use only those runs.",
)
@click.option("--evaluator", metavar="NAME", help="Only this evaluator.")
@click.option("--service", metavar="NAME", help="Only this service's runs.")
@json_option
@with_config
def command(
    config: Config,
    before: str | None,
    after: str | None,
    by: str | None,
    since: float | None,
    evaluator: str | None,
    service: str | None,
    as_json: bool,
) -> None:
    """Show what got worse or better, and where.

    With no options, it compares the latest release with the one before it.
    """
    from agentlens_otel.reading import open_reader
    from agentlens_otel.terminal import print_json

    with open_reader(config.store) as reader:
        changes = reader.changes.find(
            time.time(),
            before=before,
            after=after,
            by=by,
            since=since,
            where={"service": service} if service else {},
            evaluator=evaluator,
        )
    if as_json:
        print_json(changes.to_json())
    else:
        _show(changes)


def _show(changes: Changes) -> None:
    from agentlens_otel.reporting.display import change_text
    from agentlens_otel.terminal import print_table, say

    say(changes.title, "bold")
    say(changes.summary)
    for number, finding in enumerate(changes.findings, 1):
        say()
        say(f"{number}. {finding.headline}", "red" if finding.is_worse else "green")
        say(f"   That is {change_text(finding.difference)}. {finding.explanation}".rstrip())
    if rows := [
        [
            each.evaluator,
            *(f"{1 - side.failed:.1%} of {side.seen:,}" for side in each.shift),
            change_text(each.difference),
        ]
        for each in changes.evaluators
        if each.shift
    ]:
        say()
        print_table(["pass rate of", "before", "after", "change (95% interval)"], rows)
    if changes.notes:
        say()
    for note in changes.notes:
        say(note, "dim")
