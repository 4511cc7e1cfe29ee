"""`agentlens-otel inspect`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from agentlens_otel.cli.options import json_option, with_config

if TYPE_CHECKING:
    from collections.abc import Iterable

    from agentlens_otel.config import Config
    from agentlens_otel.dialects import Reader
    from agentlens_otel.evaluators import Judge
    from agentlens_otel.model import Run, Trace
    from agentlens_otel.redaction import Redactor

_MAX_TRACES_NAMED = 10


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--prompt", "show_prompts", is_flag=True, help="Print each judge's exact prompt. Calls no model."
)
@json_option
@with_config
def command(files: tuple[str, ...], show_prompts: bool, as_json: bool, config: Config) -> None:
    """Show the runs in trace and log files as a judge would see them.

    FILE is OTLP (JSON or protobuf), a download from Jaeger, Tempo, Phoenix or Langfuse, or console exporter
    output, compressed or not; or a folder of these; or - for standard input.
    """
    from agentlens_otel.dialects import Reader
    from agentlens_otel.offline.console import progress_bar
    from agentlens_otel.otlp.files import TraceFiles
    from agentlens_otel.redaction import Redactor
    from agentlens_otel.terminal import print_json

    reader, redactor = Reader(config.fields), Redactor(config.redact)
    judges = _judges(config) if show_prompts else None
    with progress_bar() as progress:
        traces = TraceFiles(files, progress)
    if as_json:
        print_json(_document(redactor.run(run), judges) for trace in traces for run in reader.runs(trace))
    else:
        _show(traces, judges, reader, redactor)


def _judges(config: Config) -> list[Judge]:
    """Those of runs. One of conversations is not asked about a single run."""
    from agentlens_otel.evaluators import Judge, build_evaluators, default_judges

    judges = [each for each in build_evaluators(config, None) if isinstance(each, Judge)]
    judges = judges or [judge.bind(config.judge, None) for judge in default_judges()]
    return [judge for judge in judges if judge.scope == "run"]


def _prompts(run: Run, judges: list[Judge]) -> dict[str, str]:
    return {} if run.unjudgeable else {judge.name: judge.prompt(run) for judge in judges}


def _document(run: Run, judges: list[Judge] | None) -> dict[str, Any]:
    return run.to_json() | ({} if judges is None else {"prompts": _prompts(run, judges)})


def _show(traces: Iterable[Trace], judges: list[Judge] | None, reader: Reader, redactor: Redactor) -> None:
    from agentlens_otel.cli.rendering import prompts_text, run_lines, runless_line
    from agentlens_otel.terminal import console, plain, say

    out, shown, runless, named = console(), 0, 0, []
    for trace in traces:
        if not (runs := reader.runs(trace)):
            runless += 1
            if runless <= _MAX_TRACES_NAMED:
                named.append(runless_line(trace, reader))
        for run in runs:
            shown += 1
            if judges is None:
                out.print(*run_lines(run, redactor.run(run), reader), "", sep="\n", soft_wrap=True)
            else:
                click.echo(prompts_text(run, _prompts(redactor.run(run), judges), reader))
    for line in named:
        say(line)
    if runless > len(named):
        say(plain(f"… nor are {runless - len(named)} more traces", "dim"))
    if not shown:
        say(
            "No agent runs. Instrument the agent or its model client, or name the attributes of your own "
            "spans under `fields:` in the configuration."
        )
