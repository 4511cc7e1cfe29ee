"""The `agentlens-otel` command. Each subcommand is a module of `commands`, imported when it is used."""

import gc
import importlib
import logging
import pkgutil
from typing import Any

import click

from agentlens_otel.cli import commands
from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.text import printable


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # The process is ours here. At the default, the collector keeps walking the modules being imported,
        # spans in hand and litellm's heap.
        gc.set_threshold(20_000)
        try:
            return super().invoke(ctx)
        except (InputError, StoreError) as error:
            raise _Refusal(printable(str(error))) from None
        except MemoryError:
            # The frames that hold the memory are let go only once this block is left.
            pass
        raise _Refusal(
            "out of memory. Give the command more, or less input at a time. "
            "A large trace file needs least with one request on each line."
        )


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(self.format(record)), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentlens-otel")
def main() -> None:
    """Judge AI agent runs from their OpenTelemetry traces."""
    log = logging.getLogger("agentlens_otel")
    if not log.handlers:
        log.addHandler(_ToStderr())
        log.setLevel(logging.INFO)
