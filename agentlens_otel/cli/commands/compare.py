"""`agentlens-otel compare`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agentlens_otel.cli.options import json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config

_REPORT = click.Path(dir_okay=False, path_type=Path)


@click.command("compare")
@click.argument("baseline")
@click.argument("candidate")
@click.option(
    "--pairwise", metavar="CRITERIA", help="Also ask a judge which answer is better, in both orders."
)
@click.option("--max-regression", default=0.02, show_default=True, help="The drop in mean score to tolerate.")
@click.option(
    "--max-missing", default=0.05, show_default=True, help="The share of cases that may lack a verdict."
)
@click.option("--strict", is_flag=True, help="Fail on any larger drop, even one that may be chance.")
@click.option("--markdown", type=_REPORT, help="Also write a report for a pull request.")
@click.option("--junit", type=_REPORT, help="Also write JUnit XML.")
@json_option
@with_config
def command(
    config: Config,
    baseline: str,
    candidate: str,
    pairwise: str | None,
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    **gate_options: Any,
) -> None:
    """Gate a change: exit 1 if CANDIDATE scores worse than BASELINE.

    Each is a dataset, a trace file, a suite, or the saved output of `eval --json`.
    """
    from agentlens_otel.datasets import write_text
    from agentlens_otel.offline.batch import Batch
    from agentlens_otel.offline.comparing import compare_sources
    from agentlens_otel.offline.console import reserved_stdout, run_with_progress, show
    from agentlens_otel.offline.display import as_junit, as_markdown, comparison_blocks
    from agentlens_otel.offline.gate import GateRules
    from agentlens_otel.offline.keeping import refuse_bad_target

    rules = GateRules(**gate_options)
    reports = {path: render for path, render in ((markdown, as_markdown), (junit, as_junit)) if path}
    for path in reports:
        refuse_bad_target(path, [baseline, candidate])
    with reserved_stdout() as stdout, Batch(config, keep_prompts=False) as batch:
        comparison = run_with_progress(batch, compare_sources(batch, baseline, candidate, rules, pairwise))
        show(stdout, comparison.to_json(), comparison_blocks(comparison), as_json=as_json)
    for path, render in reports.items():
        write_text(path, render(comparison))
    if comparison.gate == "fail":
        raise SystemExit(1)
