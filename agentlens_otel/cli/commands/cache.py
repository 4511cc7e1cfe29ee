"""`agentlens-otel cache`"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agentlens_otel.cli.options import AgeOrDate, json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("cache")
@click.argument("action", type=click.Choice(["stats", "clear", "export", "import"]), default="stats")
@click.argument("file", required=False)
@click.option("--evaluator", metavar="NAME", help="Clear only this evaluator's verdicts.")
@click.option("--model", metavar="NAME", help="Clear only this judge model's.")
@click.option("--older-than", type=AgeOrDate(), help="Clear only those from before: 30d, 2026-12-01.")
@click.option("--all", "everything", is_flag=True, help="Clear every verdict.")
@json_option
@with_config
def command(
    config: Config,
    action: str,
    file: str | None,
    evaluator: str | None,
    model: str | None,
    older_than: float | None,
    everything: bool,
    as_json: bool,
) -> None:
    """Show the verdict cache's size and hit rate, clear it, or move its verdicts to or from FILE."""
    from agentlens_otel.config import DEFAULT_STORE
    from agentlens_otel.evaluators.llm.caching import CacheAccess
    from agentlens_otel.store.cache import JudgeCache
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import print_json, say

    narrowed = any(option is not None for option in (evaluator, model, older_than))
    if action != "clear" and (narrowed or everything):
        raise click.UsageError("these options go with `cache clear`")
    if action == "clear" and narrowed == everything:
        raise click.UsageError("say what to clear: --all, or any of --evaluator, --model and --older-than")
    if (action in ("export", "import")) != bool(file) or "://" in (file or ""):
        raise click.UsageError(
            "`cache export` and `cache import` take the path of a file; the others take none"
        )
    # $AGENTLENS_JUDGE_CACHE may keep the verdicts in a file other than the store.
    elsewhere = CacheAccess(None, "off").identity
    location = elsewhere if isinstance(elsewhere, str) else config.store
    if file and action == "import":
        _import(location, Path(file).expanduser(), as_json)
        return
    yet_to_come = location == DEFAULT_STORE and not Path(location).exists()
    with closing(connect(":memory:" if yet_to_come else location, create=yet_to_come)) as db:
        if file:
            from agentlens_otel.store.cache_files import export_cache

            count = export_cache(db, Path(file).expanduser())
            print_json({"exported": count}) if as_json else say(f"Verdicts written to {file}: {count}")
            return
        cache = JudgeCache(db)
        if action == "clear":
            cleared = cache.clear(evaluator=evaluator, model=model, before=older_than)
            print_json({"cleared": cleared}) if as_json else say(f"Verdicts cleared: {cleared}")
            return
        parts = [_with_hit_rate(part) for part in cache.stats()]
    total = _with_hit_rate({key: sum(part[key] for part in parts) for key in ("entries", "bytes", "hits")})
    print_json({**total, "parts": parts}) if as_json else _show(parts, total)


def _import(location: str, path: Path, as_json: bool) -> None:
    from agentlens_otel.store.cache_files import import_cache
    from agentlens_otel.terminal import print_json, say

    new, known = import_cache(path, location)
    if as_json:
        print_json({"imported": new, "already_there": known})
    else:
        say(f"Verdicts imported: {new}. Already there: {known}")


def _with_hit_rate(counts: Mapping[str, Any]) -> dict[str, Any]:
    lookups = counts["hits"] + counts["entries"]
    return {**counts, "hit_rate": counts["hits"] / lookups if lookups else None}


def _show(parts: Sequence[Mapping[str, Any]], total: Mapping[str, Any]) -> None:
    from rich.filesize import decimal

    from agentlens_otel.terminal import print_table, say

    if not parts:
        say("The cache is empty.")
        return
    print_table(
        ["evaluator", "model", "verdicts", "size", "hits", "hit rate"],
        [
            [
                *(row[key] for key in ("evaluator", "model", "entries")),
                decimal(row["bytes"]),
                row["hits"],
                f"{row['hit_rate']:.0%}",
            ]
            for row in [*parts, {"evaluator": "all", "model": "", **total}]
        ],
    )
