"""`agentlens-otel alarm`"""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config
from agentlens_otel.errors import InputError

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("alarm")
@click.argument("action", type=click.Choice(["status", "ack"]), default="status")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator's alarms.")
@click.option("--service", metavar="NAME", help="Only this service's alarms.")
@click.option("--relearn", is_flag=True, help="With ack: accept a new normal, and learn the floor afresh.")
@json_option
@with_config
def command(
    config: Config, action: str, evaluator: str | None, service: str | None, relearn: bool, as_json: bool
) -> None:
    """Show the regression alarms, or reset them with `alarm ack`."""
    from agentlens_otel.config.settings import unknown_name
    from agentlens_otel.reading import StoreReader
    from agentlens_otel.reporting.alarms import acknowledge
    from agentlens_otel.reporting.display import alarm_text
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import print_json, say

    if relearn and action != "ack":
        raise click.UsageError("--relearn goes with `alarm ack`")
    with closing(connect(config.store, create=False)) as db:
        reader = StoreReader(db)
        if evaluator and evaluator not in (names := reader.rates.evaluators()):
            raise InputError(unknown_name("evaluator", evaluator, names))
        if service and service not in (known := {alarm.service for alarm in reader.rates.alarms()}):
            raise InputError(unknown_name("service", service, filter(None, known)))
        if action == "ack":
            alarms = acknowledge(db, time.time(), evaluator=evaluator, service=service, relearn=relearn)
        else:
            alarms = reader.rates.alarms(evaluator=evaluator, service=service)
    if as_json:
        print_json([asdict(alarm) for alarm in alarms])
        return
    for alarm in alarms:
        reset = f"Reset the alarm{f' for {alarm.service}' if alarm.service else ''}."
        say(f"{alarm.evaluator}, version {alarm.version}. {reset if action == 'ack' else alarm_text(alarm)}")
    if not alarms:
        say("No alarm is raised." if action == "ack" else "No alarms: they start with the first verdict.")
