"""`agentlens-otel audit`"""

from __future__ import annotations

import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("audit")
@click.option("--evaluator", metavar="NAME", help="The judge, if the configuration has several.")
@click.option(
    "-n", "runs", type=click.IntRange(1, 1000), default=30, show_default=True, help="Runs to probe."
)
@click.option("--dry-run", is_flag=True, help="State the cost, and ask nothing of the judge.")
@click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask before spending.")
@json_option
@with_config
def command(
    config: Config, evaluator: str | None, runs: int, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Probe a judge for bias, on your own stored runs."""
    from agentlens_otel.calibration.audit import Auditor
    from agentlens_otel.calibration.display import agree_to_spend, show_audit
    from agentlens_otel.review.judges import configured_judge
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import CACHED, on_interrupt, print_json

    with closing(connect(config.store, create=False)) as db:
        judge = configured_judge(config, db, evaluator)
        auditor = Auditor(db, judge, config, runs)
        what = f"Auditing {judge.name} takes at most"
        if not agree_to_spend(what, auditor.most_cost(), dry_run=dry_run, ask=not yes, as_json=as_json):
            return
        with on_interrupt(CACHED):
            audit = auditor.run(time.time())
    if as_json:
        print_json(audit.to_json())
    else:
        show_audit(audit)
