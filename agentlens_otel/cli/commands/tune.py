"""`agentlens-otel tune`"""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentlens_otel.cli.options import json_option, with_config
from agentlens_otel.errors import InputError

if TYPE_CHECKING:
    from agentlens_otel.config import Config


@click.command("tune")
@click.option("--evaluator", metavar="NAME", help="The judge, if the configuration has several.")
@click.option(
    "--out", metavar="FILE", default="tuned.yaml", show_default=True, help="Where to write the judge's entry."
)
@click.option("--model", metavar="NAME", help="The chat model that writes guidelines. Default: the judge's.")
@click.option("--dry-run", is_flag=True, help="State the cost, and ask nothing of any model.")
@click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask before spending.")
@json_option
@with_config
def command(
    config: Config,
    evaluator: str | None,
    out: str,
    model: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Improve a judge from half of its labels, and test the result on the other half."""
    from agentlens_otel.calibration.display import agree_to_spend
    from agentlens_otel.calibration.tuning import Tuner
    from agentlens_otel.calibration.tuning_display import CHANGES_SHOWN, show_tuning
    from agentlens_otel.datasets import write_text
    from agentlens_otel.reading import StoreReader
    from agentlens_otel.store.connect import connect
    from agentlens_otel.terminal import CACHED, on_interrupt, print_json

    path = Path(out).expanduser()
    _refuse_other_files(path)
    with closing(connect(config.store, create=False)) as db:
        tuner = Tuner(db, config, evaluator, model)
        labels = len(tuner.training) + len(tuner.held_out)
        what = f"Tuning {tuner.judge.name} on {labels:,} labels takes at most"
        if not agree_to_spend(what, tuner.most_cost(), dry_run=dry_run, ask=not yes, as_json=as_json):
            return
        with on_interrupt(CACHED):
            tuning = tuner.run(time.time())
        runs = StoreReader(db).judges.runs_of(tuning.adoption.changes[:CHANGES_SHOWN], "run")
    write_text(path, tuning.entry_text)
    if as_json:
        print_json(tuning.to_json() | {"out": out})
    else:
        show_tuning(tuning, runs, out)


def _refuse_other_files(path: Path) -> None:
    """Only an earlier entry is overwritten, so a slip can never cost the configuration or the store."""
    from agentlens_otel.calibration.tuning_result import FILE_HEADING

    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: --out must name a file in a folder that exists")
    if path.is_file() and path.stat().st_size:
        try:
            with path.open("rb") as file:
                start = file.read(100_000)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if not start.startswith(FILE_HEADING.encode()) or b"\nevaluators:" in start:
            raise InputError(f"will not overwrite {path}, which `tune` did not write; name another --out")
