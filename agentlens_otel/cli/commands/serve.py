from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import follow_config, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("serve")
@click.option("--grpc", default="127.0.0.1:4317", metavar="HOST:PORT", show_default=True)
@click.option("--http", default="127.0.0.1:4318", metavar="HOST:PORT", show_default=True)
@click.option("--no-auth", is_flag=True, help="Listen beyond loopback although $AGENTLENS_TOKEN is unset.")
@with_config
def command(config: Config, grpc: str, http: str, no_auth: bool) -> None:
    """Receive OTLP traces and logs, and judge the runs in them."""
    from agentlens_otel.serving.access import Address
    from agentlens_otel.serving.http import stop_signal
    from agentlens_otel.serving.server import serving
    from agentlens_otel.store.connect import await_first_contact

    # Every SQLite call gives up the GIL, and under load would wait 5 ms to get it back.
    sys.setswitchinterval(0.001)
    stop = stop_signal()
    with serving(config, Address.parse(grpc), Address.parse(http), allow_open=no_auth) as server:
        follow_config(server.receiver.pipeline)
        names = ", ".join(evaluator.name for evaluator in server.receiver.pipeline.evaluators)
        click.echo(
            f"OTLP/gRPC   {server.grpc}\n"
            f"OTLP/HTTP   {server.url}  (metrics at /metrics)\n"
            f"Pages       {server.url}/\n"
            f"Evaluators  {names or 'none'}\n"
            f"Store       {server.receiver.store.db.location}",
            err=True,
        )
        await_first_contact(server.receiver.store.db, stop)
        stop.wait()
