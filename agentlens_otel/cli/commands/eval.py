"""`agentlens-otel eval`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agentlens_otel.cli.options import json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("eval")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--agent", metavar="MODULE:FUNCTION", help="Run this on each case first. Its tools really run.")
@click.option("--model", metavar="NAME", help="For an agent that has a `model` parameter.")
@click.option("--repetitions", type=int, help="Runs of the agent on each case.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each run of the agent.")
@click.option("--concurrency", type=int, help="Agent runs, and judge calls, at a time.")
@click.option("--dry-run", is_flag=True, help="Only estimate calls, cost and time.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Write the runs as a dataset.")
@click.option("--spot-check", is_flag=True, help="Store the judged runs and draw some for people to label.")
@click.option("--fail-under", type=float, metavar="RATE", help="Exit 1 if a pass rate is lower, as in 0.9.")
@json_option
@with_config
def command(
    config: Config,
    files: tuple[str, ...],
    dry_run: bool,
    save: Path | None,
    spot_check: bool,
    fail_under: float | None,
    as_json: bool,
    **agent_options: Any,
) -> None:
    """Evaluate every run of trace files, datasets or suites.

    Exits 1 if the agent crashed on every case, or if a pass rate is below --fail-under.
    """
    import asyncio

    from agentlens_otel.offline.batch import Batch
    from agentlens_otel.offline.console import progress_bar, reserved_stdout, run_with_progress, show
    from agentlens_otel.offline.display import estimate_blocks, evaluation_blocks
    from agentlens_otel.offline.keeping import draw_spot_check, refuse_bad_target, save_runs
    from agentlens_otel.offline.plan import AgentOptions
    from agentlens_otel.offline.thresholds import shortfalls
    from agentlens_otel.text import printable

    if fail_under is not None and not 0 <= fail_under <= 1:
        raise click.BadParameter("expected a share from 0 to 1, such as 0.9", param_hint="--fail-under")
    options = AgentOptions(**agent_options)
    refuse_bad_target(save, files)
    with (
        reserved_stdout() as stdout,
        Batch(config, concurrency=options.concurrency, keep_prompts=spot_check) as batch,
    ):
        with progress_bar() as batch.progress:
            trials = batch.planner.plan(files, options)
        if dry_run:
            estimate = asyncio.run(batch.estimate(trials))
            show(stdout, estimate, estimate_blocks(estimate), as_json=as_json)
            return
        evaluation = run_with_progress(batch, batch.run(trials))
        if spot_check:
            evaluation = draw_spot_check(batch.db, config, evaluation)
        show(
            stdout,
            evaluation.json_with(iter) if as_json else None,
            evaluation_blocks(evaluation),
            as_json=as_json,
        )
        if save:
            save_runs(save, evaluation)
    if reasons := shortfalls(evaluation, fail_under):
        click.echo(printable("\n".join(f"Failed: {reason}" for reason in reasons)), err=True)
        raise SystemExit(1)
