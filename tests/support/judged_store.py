"""A store filled with judged runs, and the commands that read it."""

import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentlens_otel.cli import main
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Kept, Results, StoredRun
from agentlens_otel.store.slices import Slice
from tests.support.postgres import default_store

MIDNIGHT = 1_767_225_600.0


class JudgedStore:
    def __init__(self, location=None):
        self.db = connect(location or default_store())
        self.results = Results(self.db)
        self.runs = 0

    def run(self, *, at=MIDNIGHT, service="shop", release="", p=1.0, **fields):
        self.runs += 1
        ids = {"trace_id": f"{self.runs:032x}", "span_id": f"{self.runs:016x}"}
        run = Run(
            **{"input": f"Question {self.runs}", "output": "An answer", "service": service} | ids | fields
        )
        stored = StoredRun(run, at, Slice(service, "", (("release", release),)), kept=Kept("sampled", p, p))
        self.results.add_run(stored)
        return stored

    def keep(self, stored, result):
        self.results.add_version(result.evaluator, result.version, is_judge=True, model=None, now=stored.at)
        self.results.add_verdict(stored, result, stored.at)
        return stored, result

    def judge(self, passed, *, p=1.0, evaluator="polite", version="v1", details=None, **run):
        """`passed` is None for a judge's error."""
        details = details or ({"error": {}} if passed is None else {})
        score = None if passed is None else float(passed)
        result = EvalResult(
            evaluator, score, passed, "The judge's own words", details, version, None, p, 0.001
        )
        return self.keep(self.run(p=p, **run), result)

    def fill(self, passes, fails, **options):
        """Each answer says what the judge made of it, so that a test can label it."""
        with self.db.transaction():
            return [
                self.judge(passed, **{"output": "good" if passed else "bad"} | options)
                for passed in [True] * passes + [False] * fails
            ]


def cli(*arguments, exit_code=0):
    result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def cli_json(*arguments, exit_code=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(cli(*arguments, "--json", exit_code=exit_code).stdout, parse_constant=refuse)


def read_rows(path="labels.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(rows, path="labels.csv", **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def label_some(count, human=lambda row: "pass" if "good" in row["output"] else "fail", *options, labeller=""):
    """Export, fill in and import a sheet."""
    cli("review", "export", "-n", count, *options)
    rows = [row | {"human": human(row)} for row in read_rows()]
    return cli_json("review", "import", write_rows(rows), "--labeller", labeller)


@pytest.fixture
def store():
    judged = JudgedStore()
    yield judged
    judged.db.close()


def configure(judge_server, evaluator, **settings):
    judge = judge_server.settings | {"price": {"input": 1, "output": 2}} | settings
    Path("agentlens.yaml").write_text(json.dumps({"judge": judge, "evaluators": [evaluator]}))


def verdict(passed):
    return json.dumps({"reasoning": "Scripted.", "verdict": "pass" if passed else "fail"})
