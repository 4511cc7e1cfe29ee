from __future__ import annotations

import os
import re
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
    "--cache", "caches", multiple=True, metavar="PATH", help="A judge's own cache file, if it has one."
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
    """Erase a user, conversation or trace from the store, spool and cache."""
    from agentlens_otel.receiver.forgetting import forget
    from agentlens_otel.terminal import print_json, say

    options: dict[Subject, str | None] = {"user_id": user, "session_id": conversation, "trace_id": trace}
    given = [(subject, value) for subject, value in options.items() if value]
    if len(given) != 1:
        raise click.UsageError("give exactly one of --user, --conversation and --trace")
    [(subject, value)] = given
    if subject == "trace_id":
        value = value.strip().lower().removeprefix("0x")
        if not re.fullmatch("[0-9a-f]{32}", value):
            raise click.UsageError("a trace id is 32 hex digits")
    named_cache = os.getenv("AGENTLENS_JUDGE_CACHE", "")
    other_caches = [*caches, *([named_cache] if Path(named_cache).is_file() else [])]
    erased = forget(config, subject, value, other_caches=other_caches, compact=compact)
    if as_json:
        print_json(erased)
    elif any(erased.values()):
        say("Erased " + ", ".join(f"{what.replace('_', ' ')}: {count}" for what, count in erased.items()))
    else:
        say("Nothing is stored under that id.")
