from __future__ import annotations

from contextlib import closing

import click

from agentlens_otel.cli.options import json_option


@click.command("copy")
@click.argument("source", metavar="SQLITE_FILE")
@click.argument("target", metavar="POSTGRESQL_URL", envvar="AGENTLENS_DB")
@json_option
def command(source: str, target: str, as_json: bool) -> None:
    """Copy a SQLite store into PostgreSQL, whole. It is safe to run again.

    Stop whatever writes to the file first. The URL may be given as $AGENTLENS_DB instead.
    """
    from agentlens_otel.store.connect import connect
    from agentlens_otel.store.copying import copy_store
    from agentlens_otel.terminal import print_json, print_table, say

    if "://" in source or "://" not in target:
        raise click.UsageError("give the SQLite file first, and then a postgresql:// URL")
    with closing(connect(source, create=False)) as old, closing(connect(target)) as new:
        tables = list(copy_store(old, new))
    if as_json:
        print_json([table._asdict() for table in tables])
    else:
        print_table(["Table", "Rows", "New", "Changed"], [table for table in tables if table.rows])
        say(f"Copied {old.location} into {new.location}. Set `store` to that URL.")
