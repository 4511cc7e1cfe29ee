"""`agentlens-otel notify`"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config
from agentlens_otel.errors import InputError

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.emit.notifications import AppriseSender


@click.group("notify")
def command() -> None:
    """Try the destinations of notifications."""


@command.command("test")
@json_option
@with_config
def test(config: Config, as_json: bool) -> None:
    """Send a message to every destination under `notify`. Exits 1 if any did not take it."""
    from concurrent.futures import ThreadPoolExecutor

    from agentlens_otel.emit.notifications import Message, build_destinations
    from agentlens_otel.emit.senders import SendError
    from agentlens_otel.terminal import print_json, say

    if not config.notify:
        raise InputError("there is no destination: add `notify: [{url: ...}]` to the configuration")
    senders = build_destinations(config.notify)

    def failure(sender: AppriseSender) -> str | None:
        text = f"This is a test. Events that are sent here: {', '.join(sender.settings.events) or 'none'}."
        body = f"{text}\n{config.ui.public_url}/" if config.ui.public_url else text
        try:
            sender.send(Message("agentlens: Test message", body, "info", time.time()).to_bytes())
        except SendError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as pool:
        errors = dict(zip(senders, pool.map(failure, senders.values()), strict=True))
    if as_json:
        print_json(
            [{"destination": name, "sent": not error, "error": error} for name, error in errors.items()]
        )
    else:
        for place, (name, error) in enumerate(errors.items(), 1):
            say(f"{place}. {name}: {f'not sent, as {error}' if error else 'sent'}.")
        if not config.ui.public_url:
            say("Set ui.public_url to the address of the pages, so that messages can link to them.", "dim")
    if any(errors.values()):
        raise SystemExit(1)
