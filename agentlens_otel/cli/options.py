"""The options that most commands share."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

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


class Moment(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An age such as `7d`, or an ISO date or time (UTC unless it says otherwise), as Unix seconds."""

    name = "age_or_date"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", value.strip().lower()):
            return time.time() - float(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}[age[2]]
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            self.fail(f"{value!r} is neither an age (90m, 24h, 7d) nor a date (2026-12-01)", param, ctx)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
