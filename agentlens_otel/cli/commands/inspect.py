"""`agentlens-otel inspect`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config

if TYPE_CHECKING:
    from agentlens_otel.config import Config
    from agentlens_otel.dialects import Reader
    from agentlens_otel.model import Run, Trace


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--prompt", "show_prompts", is_flag=True, help="Print each judge's exact prompt. Calls no model."
)
@json_option
@with_config
def command(files: tuple[str, ...], show_prompts: bool, as_json: bool, config: Config) -> None:
    """Show the runs in trace and log files as a judge would see them.

    FILE is OTLP (JSON or protobuf), a Jaeger or Tempo download or console exporter output, gzipped or
    not; or a folder of these; or - for standard input.
    """
    from agentlens_otel.dialects import Reader
    from agentlens_otel.otlp.files import read_traces
    from agentlens_otel.redaction import Redactor
    from agentlens_otel.terminal import print_json

    reader, redactor = Reader(config.fields), Redactor(config.redact)
    read = [(trace, reader.runs(trace)) for trace in read_traces(files)]
    runs = [(run, redactor.run(run)) for _, found in read for run in found]
    prompts = _prompts([redacted for _, redacted in runs], config) if show_prompts else None
    if as_json:
        documents = [redacted.to_json() for _, redacted in runs]
        if prompts is not None:
            documents = [each | {"prompts": own} for each, own in zip(documents, prompts, strict=True)]
        print_json(documents)
    else:
        _show(runs, prompts, [trace for trace, found in read if not found], reader)


def _prompts(runs: list[Run], config: Config) -> list[dict[str, str]]:
    """For each run, the prompt of each judge that would be asked about it."""
    from agentlens_otel.evaluators import Judge, build_evaluators, default_judges

    judges = [each for each in build_evaluators(config, None) if isinstance(each, Judge)]
    judges = judges or [judge.bind(config.judge, None) for judge in default_judges()]
    return [{} if run.unjudgeable else {judge.name: judge.prompt(run) for judge in judges} for run in runs]


def _show(
    runs: list[tuple[Run, Run]], prompts: list[dict[str, str]] | None, runless: list[Trace], reader: Reader
) -> None:
    from agentlens_otel.cli.rendering import prompts_text, run_lines, runless_lines
    from agentlens_otel.terminal import console, say

    out = console()
    for index, (run, redacted) in enumerate(runs):
        if prompts is None:
            out.print(*run_lines(run, redacted, reader), "", sep="\n", soft_wrap=True)
        else:
            click.echo(prompts_text(run, prompts[index], reader))
    for line in runless_lines(runless, reader):
        say(line)
    if not runs:
        say(
            "No agent runs. Instrument the agent or its model client, or name the attributes of your own "
            "spans under `fields:` in the configuration."
        )
