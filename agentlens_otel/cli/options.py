"""The options that most commands share."""

from __future__ import annotations

import functools
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from agentlens_otel.errors import InputError
from agentlens_otel.moments import read_moment

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.live.pipeline import Pipeline

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def with_config(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --config and --db, and hand the command the resulting `config`."""

    @click.option("--config", "config_path", metavar="FILE", help="Default: ./agentlens.yaml, if present.")
    @click.option(
        "--db", metavar="PATH_OR_URL", envvar="AGENTLENS_DB", help="The store, if not the config's."
    )
    @functools.wraps(command)
    def configured(*args: Any, config_path: str | None, db: str | None, **kwargs: Any) -> Any:
        from agentlens_otel.config import load_config

        config = load_config(config_path)
        return command(*args, config=config.model_copy(update={"store": db}) if db else config, **kwargs)

    return configured


class AgeOrDate(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An age or a date, as Unix seconds."""

    name = "age_or_date"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return read_moment(value, time.time())
        except InputError as error:
            self.fail(str(error), param, ctx)


def no_results(config: Config, *, filtered: bool) -> str:
    """A newcomer asks straight after sending a run, which is still waiting for the rest of its spans."""
    return (
        f"{'No results match' if filtered else 'No results yet'}. `serve` checks a run about "
        f"{config.assembly.settle:g} seconds after its last span arrives. "
        "If one that you sent does not show, the page /status says why."
    )


def follow_config(pipeline: Pipeline) -> None:
    """Have a running service take up changes in the file that `with_config` read, at once on SIGHUP."""
    from agentlens_otel.config import config_path

    given = click.get_current_context().params
    read_now = pipeline.follow(config_path(given["config_path"]), given["db"])
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: read_now())
