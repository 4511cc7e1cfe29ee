from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.store.erasure import Subject


@click.command("forget")
@click.option("--user", metavar="ID", help="Every run of this user.")
@click.option("--conversation", "--session", metavar="ID", help="Every run of this conversation.")
@click.option("--trace", metavar="ID", help="Every run of this trace.")
@click.option(
    "--cache", "caches", multiple=True, metavar="PATH", help="Another cache file, such as an export."
)
@click.option(
    "--compact/--no-compact",
    default=True,
    help="Rewrite the file, so that nothing is left in free pages. Writers wait meanwhile.",
)
@json_option
@with_config
def command(
    config: Config,
    user: str | None,
    conversation: str | None,
    trace: str | None,
    caches: tuple[str, ...],
    compact: bool,
    as_json: bool,
) -> None:
    """Erase a user, conversation or trace from the store, spool, outbox and cache.

    Exits 1 if anything is left, and says what.
    """
    from agentlens_otel.receiver.forgetting import forget
    from agentlens_otel.terminal import print_json, say
    from agentlens_otel.text import printable

    options: dict[Subject, str | None] = {"user_id": user, "session_id": conversation, "trace_id": trace}
    given = [(subject, value) for subject, value in options.items() if value]
    if len(given) != 1:
        raise click.UsageError("give exactly one of --user, --conversation and --trace")
    [(subject, value)] = given
    if subject == "trace_id":
        value = value.strip().lower().removeprefix("0x")
        if not re.fullmatch("[0-9a-f]{32}", value):
            raise click.UsageError("a trace id is 32 hex digits")
    named = [os.getenv("AGENTLENS_JUDGE_CACHE", ""), *_caches_in(config.evaluators)]
    # The others are words such as `off`, or files that no judge has made yet.
    kept = [each for each in map(str.strip, named) if "://" in each or Path(each).expanduser().is_file()]
    other_caches = [*caches, *kept]
    erased = forget(config, subject, value, other_caches=other_caches, compact=compact)
    counts = ", ".join(f"{what.replace('_', ' ')}: {count}" for what, count in erased.counts.items())
    found = any(erased.counts.values())
    if as_json:
        print_json(erased.counts | ({"left": erased.left} if erased.left else {}))
    elif erased.left:
        say(f"Not finished. Removed so far: {counts}" if found else "Not finished.")
    else:
        say(f"Erased {counts}" if found else "Nothing is stored under that id.")
    for sentence in erased.left or (erased.notes if found else ()):
        click.echo(printable(sentence), err=True)
    if erased.left:
        raise SystemExit(1)


def _caches_in(specs: object) -> Iterator[str]:
    """What judges, and the judges inside panels, give as their own `cache`."""
    if isinstance(specs, dict):
        if isinstance(specs.get("cache"), str):
            yield specs["cache"]
        specs = list(specs.values())
    for each in specs if isinstance(specs, list) else ():
        yield from _caches_in(each)
