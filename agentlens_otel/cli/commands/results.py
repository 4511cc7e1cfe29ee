"""`agentlens-otel results`"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import Moment, json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.model import EvalResult

_TABLE_ROWS = 20


@click.command("results")
@click.option("--failed", is_flag=True, help="Only failed verdicts.")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator's.")
@click.option("--since", type=Moment(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option(
    "--limit", type=click.IntRange(min=1), help=f"At most this many. The table shows {_TABLE_ROWS}."
)
@click.option(
    "--dataset",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Add the runs to this dataset (.jsonl or .csv) instead.",
)
@json_option
@with_config
def command(
    config: Config,
    failed: bool,
    evaluator: str | None,
    since: float | None,
    limit: int | None,
    dataset: Path | None,
    as_json: bool,
) -> None:
    """Show stored results, newest first."""
    from agentlens_otel.config import DEFAULT_STORE
    from agentlens_otel.store.connect import connect
    from agentlens_otel.store.results import Results
    from agentlens_otel.terminal import print_json

    if config.store == DEFAULT_STORE and not Path(DEFAULT_STORE).exists() and not dataset:
        click.echo(
            f"There is no store at {DEFAULT_STORE} yet. Name another with --db or --config.", err=as_json
        )
        if as_json:
            print_json([])
        return
    with closing(connect(config.store, create=False)) as db:
        store, whole = Results(db), as_json or dataset or limit
        results = store.newest(
            failed=failed, evaluator=evaluator, since=since, limit=limit if whole else _TABLE_ROWS + 1
        )
        if dataset:
            from agentlens_otel.offline.keeping import add_to_dataset

            by_run: dict[tuple[str, str], list[EvalResult]] = {}
            for result in results:
                by_run.setdefault((result.trace_id or "", result.span_id or ""), []).append(result)
            click.echo(f"Runs added to {dataset}: {add_to_dataset(dataset, store, by_run)}", err=as_json)
    if as_json:
        print_json([result.to_json() for result in results])
    elif not dataset:
        _show(results, limit or _TABLE_ROWS)


def _show(results: Sequence[EvalResult], rows: int) -> None:
    from agentlens_otel.terminal import outcome_text, print_table, say
    from agentlens_otel.text import one_line

    if not results:
        say("No results.")
        return
    print_table(
        ["trace", "evaluator", "outcome", "score", "reason"],
        [
            [
                result.trace_id,
                result.evaluator,
                outcome_text(result.outcome),
                None if result.score is None else f"{result.score:.2f}",
                one_line(result.reason or "", 240),
            ]
            for result in results[:rows]
        ],
    )
    if len(results) > rows:
        say(f"These are the newest {rows}; --limit shows more.", "dim")
