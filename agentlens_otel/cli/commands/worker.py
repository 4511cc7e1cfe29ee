from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import follow_config, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config

_STOP_SECONDS = 3


@click.command("worker")
@with_config
def command(config: Config) -> None:
    """Judge the runs that others queue in the store, without listening.

    Give it the receivers' configuration: it takes the jobs of the evaluator versions that it has.
    """
    from agentlens_otel.emit.destinations import build_senders
    from agentlens_otel.errors import InputError
    from agentlens_otel.evaluators.base import Judge
    from agentlens_otel.live.pipeline import Pipeline
    from agentlens_otel.serving.http import stop_signal
    from agentlens_otel.store.connect import await_first_contact, connect_despite_outage
    from agentlens_otel.store.store import Store

    senders = build_senders(config.export)
    store = Store(connect_despite_outage(config.store))
    pipeline = Pipeline(config, store, senders)
    if not (
        judges := [each.name for each in pipeline.evaluators if isinstance(each, Judge) and each.model_name]
    ):
        raise InputError("a worker needs a judge with a model: set `evaluators` and `judge.model`")
    stop = stop_signal()
    pipeline.start()
    try:
        follow_config(pipeline)
        click.echo(f"Judges      {', '.join(judges)}\nStore       {store.db.location}", err=True)
        await_first_contact(store.db, stop)
        stop.wait()
    finally:
        pipeline.stop(time.monotonic() + _STOP_SECONDS)
