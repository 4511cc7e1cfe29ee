from __future__ import annotations

from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("ui")
@click.option("--http", default="127.0.0.1:4319", metavar="HOST:PORT", show_default=True)
@click.option("--no-auth", is_flag=True, help="Listen beyond loopback although $AGENTLENS_TOKEN is unset.")
@with_config
def command(config: Config, http: str, no_auth: bool) -> None:
    """Serve the triage and review pages over a store, without receiving or judging."""
    from agentlens_otel.config import DEFAULT_STORE
    from agentlens_otel.serving.access import Address
    from agentlens_otel.serving.http import stop_signal
    from agentlens_otel.serving.pages import serving_pages

    stop = stop_signal()
    # The default store may simply have no runs yet; a missing one that was named is more likely a typo.
    create = config.store == DEFAULT_STORE
    with serving_pages(config, Address.parse(http), allow_open=no_auth, create=create) as url:
        click.echo(f"Pages  {url}/", err=True)
        stop.wait()
