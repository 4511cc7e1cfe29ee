"""How many failed conversations each check catches, and how many good ones it flags.

    python benchmarks/checks.py [../shared/conversations] [--part tuning|held-out|all]

The conversations go through the folder's converter to OTLP and then through the product's reader. A
conversation is flagged when a check fails any of its runs. Runs of one task resemble each other, so the parts
are split by task: look only at `tuning` when you change a check, and report `held-out`.
"""

import argparse
import gzip
import hashlib
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from agentlens_otel import Run
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators import Evaluator, NoGivingUp, NoPii, default_checks
from agentlens_otel.otlp.files import read_traces

DEFAULTS = "any default check"
PARTS = ("tuning", "held-out")


@dataclass(frozen=True)
class Conversation:
    """The runs of one conversation, with the outcome that its benchmark gave it."""

    source: str
    part: str
    failed: bool
    runs: list[Run]


def read_conversations(folder: Path) -> list[Conversation]:
    files = sorted(folder.glob("*.jsonl.gz"))
    runs, reader = defaultdict(list), Reader()
    with tempfile.TemporaryDirectory() as scratch:
        traces = Path(scratch, "traces.jsonl")
        with traces.open("w") as out:
            subprocess.run([sys.executable, folder / "to_otlp.py", *files], stdout=out, check=True)
        for trace in read_traces([str(traces)]):
            for run in reader.runs(trace):
                runs[run.session_id].append(run)
    rows = [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
    return [Conversation(row["set"], _part(row), row["outcome"] == "fail", runs[row["id"]]) for row in rows]


def _part(row: dict[str, str]) -> str:
    return PARTS[hashlib.sha256(f"{row['set']}/{row['task_id']}".encode()).digest()[0] % 2]


def count_flagged(conversations: list[Conversation], others: list[Evaluator]) -> dict[str, Counter[bool]]:
    """For each check, and for the defaults together, the flagged conversations by whether they had failed."""
    defaults = default_checks()
    default_names = [check.name for check in defaults]
    counts = {name: Counter[bool]() for name in (*default_names, DEFAULTS, *(check.name for check in others))}
    for conversation in conversations:
        results = [check.evaluate(run) for run in conversation.runs for check in (*defaults, *others)]
        if errors := [result.reason for result in results if result.outcome == "error"]:
            raise RuntimeError(f"a check crashed: {errors[0]}")
        failing = {result.evaluator for result in results if result.outcome == "fail"}
        for name in failing | ({DEFAULTS} if failing.intersection(default_names) else set()):
            counts[name][conversation.failed] += 1
    return counts


def _print_table(title: str, conversations: list[Conversation]) -> None:
    totals = Counter(each.failed for each in conversations)
    print(f"\n{title}: {totals[True]} failed and {totals[False]} good conversations")
    print(f"{'':22}{'failures caught':>16}{'good flagged':>16}")
    for name, flagged in count_flagged(conversations, [NoGivingUp(), NoPii()]).items():
        shares = (f"{flagged[key]} ({flagged[key] / max(totals[key], 1):.1%})" for key in (True, False))
        print(f"{name:22}", *(f"{share:>16}" for share in shares), sep="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    shared = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("folder", nargs="?", type=Path, default=shared / "conversations")
    parser.add_argument("--part", choices=(*PARTS, "all"), default="all")
    options = parser.parse_args()
    chosen = [each for each in read_conversations(options.folder) if options.part in ("all", each.part)]
    _print_table(options.part, chosen)
    if options.part == "all":
        for part in PARTS:
            _print_table(part, [each for each in chosen if each.part == part])
    for source in sorted({each.source for each in chosen}):
        _print_table(source, [each for each in chosen if each.source == source])


if __name__ == "__main__":
    main()
