"""`agentlens-otel results`"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import AgeOrDate, json_option, no_results, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.datasets import Example
    from agentlens_otel.reading import ResultFilter, StoreReader
    from agentlens_otel.reading.results import StoredResult

_TABLE_ROWS = 20
_PRINTED_AT_A_TIME = 200
_SUPERSEDED = "No longer counts, as the conversation went on: "


@click.command("results")
@click.option("--failed", is_flag=True, help="Only failed verdicts.")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator's.")
@click.option(
    "--version",
    metavar="VERSION",
    help="Only this version's. With --failed --dataset, `all` adds the versions that are no longer in use.",
)
@click.option("--service", metavar="NAME", help="Only this service's runs.")
@click.option("--since", type=AgeOrDate(), help="Only runs since then: 24h, 7d, 2026-12-01.")
@click.option("--until", type=AgeOrDate(), help="Only runs before then.")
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
    version: str | None,
    service: str | None,
    since: float | None,
    until: float | None,
    limit: int | None,
    dataset: Path | None,
    as_json: bool,
) -> None:
    """Show stored results, newest first."""
    from agentlens_otel.config import DEFAULT_STORE
    from agentlens_otel.model import OUTCOMES
    from agentlens_otel.reading import ResultFilter, open_reader, window_between
    from agentlens_otel.terminal import print_json

    if config.store == DEFAULT_STORE and not Path(DEFAULT_STORE).exists() and not dataset:
        click.echo(
            f"There is no store at {DEFAULT_STORE} yet. Run this in the folder where `serve` or your agent "
            "runs, or name the store with --db or --config.",
            err=as_json,
        )
        if as_json:
            print_json([])
        return
    wanted = ResultFilter(
        window_between(since, until),
        ["fail"] if failed else OUTCOMES,
        evaluator or "",
        "" if version == "all" else version or "",
        service or "",
    )
    with open_reader(config.store) as reader:
        if dataset:
            # The list is kept, so that --json prints the very results whose runs were added.
            results, retired = _for_dataset(reader, wanted, limit, only_current=failed and not version)
            added = _add_to_dataset(dataset, reader.dataset.of_results(results))
            click.echo(f"Runs added to {dataset}: {added}", err=as_json)
            if retired:
                note = f"Left out {retired:,} that failed only a version that is no longer in use"
                click.echo(f"{note}; --version all adds them.", err=True)
            if as_json:
                _print_json_list(results)
        elif as_json:
            _print_json_list(reader.results.each(wanted, limit=limit))
        elif newest := list(reader.results.each(wanted, limit=limit or _TABLE_ROWS + 1)):
            _show(reader, newest, limit or _TABLE_ROWS)
        else:
            click.echo(no_results(config, filtered=any([failed, evaluator, version, service, since, until])))


def _for_dataset(
    reader: StoreReader, wanted: ResultFilter, limit: int | None, *, only_current: bool
) -> tuple[list[StoredResult], int]:
    """The results, and how many runs were left out because all of theirs are of retired versions."""
    is_retired, results, left_out = reader.results.of_retired_versions(), [], set()
    for each in reader.results.each(wanted):
        if only_current and is_retired(each):
            left_out.add(each.key)
            continue
        results.append(each)
        if len(results) == limit:
            break
    return results, len(left_out - {each.key for each in results})


def _add_to_dataset(path: Path, examples: Sequence[Example]) -> int:
    """Add the examples that the file lacks, and count them. Rows that are there keep their edits."""
    from agentlens_otel.datasets import read_dataset, write_dataset

    existing = read_dataset(path, required=()) if path.exists() and path.stat().st_size else []
    known = {example.case.id for example in existing}
    added = [example for example in examples if example.case.id not in known]
    if added:
        write_dataset(path, [*existing, *added])
    return len(added)


def _print_json_list(results: Iterable[StoredResult]) -> None:
    """Print the results as they are read, so that a million of them need no more memory than a page."""
    documents, separator = (result.to_json() for result in results), "["
    # Encoding them one at a time would be slower.
    while some := list(islice(documents, _PRINTED_AT_A_TIME)):
        items = json.dumps(some, indent=2, default=str).removeprefix("[").removesuffix("\n]")
        print(separator + items, end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def _score_or_category(stored: StoredResult) -> str:
    """A score of 0 or 1 says no more than the outcome."""
    from agentlens_otel.text import one_line, printable

    score, category = stored.result.score, stored.result.category
    if category:
        return f" {printable(one_line(category, 30))}"
    return "" if score is None or score in (0, 1) else f" {score:.2f}"


def _show(reader: StoreReader, results: Sequence[StoredResult], rows: int) -> None:
    from agentlens_otel.reading.runs import SHORT_ID_DIGITS
    from agentlens_otel.terminal import outcome_text, print_table, say
    from agentlens_otel.text import one_line

    print_table(
        ["time (UTC)", "trace", "request", "evaluator", "outcome", "reason"],
        [
            [
                f"{datetime.fromtimestamp(each.at, UTC):%m-%d %H:%M}",
                each.key[0][:SHORT_ID_DIGITS],
                one_line(reader.runs.request(each.key) or "", 60),
                each.result.evaluator,
                outcome_text(each.result.outcome) + _score_or_category(each),
                _SUPERSEDED * each.is_superseded + one_line(each.result.reason or "", 240),
            ]
            for each in results[:rows]
        ],
    )
    if len(results) > rows:
        say(f"These are the newest {rows}; --limit shows more.", "dim")
