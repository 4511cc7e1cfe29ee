"""`agentlens-otel mcp`"""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import with_config
from agentlens_otel.errors import InputError

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("mcp")
@with_config
def command(config: Config) -> None:
    """Let a coding assistant read the store: an MCP server on standard input and output.

    It changes nothing and opens no port. The assistant starts it, so give --db as a full path.
    """
    if not (find_spec("mcp") and find_spec("mcp_types")):
        raise InputError("`mcp` needs the `mcp` extra; install agentlens-otel[mcp]")
    import asyncio

    from agentlens_otel.reading import open_reader
    from agentlens_otel.reading.answers import Answers
    from agentlens_otel.serving.mcp_server import serve_on_stdio

    with open_reader(config.store, read_only=True) as reader:
        asyncio.run(serve_on_stdio(Answers(reader, config.dimensions)))
