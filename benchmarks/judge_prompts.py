"""How well the judges' prompts work on real conversations, when a model answers them without the labels.

    python benchmarks/judge_prompts.py render PROMPTS --key KEY [--released CHECKOUT]
    python benchmarks/judge_prompts.py score ANSWERS --key KEY

`render` writes each prompt to PROMPTS/SET/NAME.txt, and the labels into the folder KEY. Have each prompt
answered by itself, and save the reply as ANSWERS/SET/NAME.json. `score` reads replies as the product does.
Only failed conversations have a blame prompt, so whoever answers `resolution` must not have seen those.

    resolution       `resolution` on tau-bench's retail conversations
    blame            the step at fault in those that failed, told only that they did
    completion_new   `task_completion` on 40 AgentDojo runs, half of them failed, with their suite's tools
    completion_old   the same runs as CHECKOUT, an earlier release, reads and shows them
"""

import argparse
import gzip
import hashlib
import json
import os
import random
import runpy
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentlens_otel import Conversation, Resolution, Run, TaskCompletion, ToolDefinition
from agentlens_otel.config import JudgeSettings
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators.judges.blaming import blame_question
from agentlens_otel.evaluators.llm.replies import UnreadableReplyError, graded, step_number
from agentlens_otel.otlp.files import read_traces

Row = dict[str, Any]
# The row's id, the prompt, and its labels.
Rendered = tuple[str, str, dict[str, Any]]

COMPLETION_RUNS = 40
# Large enough that nothing is shortened.
WINDOW = 200_000
NEUTRAL_REASON = "The user's problem was not solved."
RELEASED_PROGRAM = f"""
import json, sys
from agentlens_otel import TaskCompletion
from agentlens_otel.config import JudgeSettings
from agentlens_otel.dialects import Reader
from agentlens_otel.intake.files import read_traces

judge = TaskCompletion(model="any").bind(JudgeSettings(context_tokens={WINDOW}), None)
runs = [run for trace in read_traces(sys.argv[1:]) for run in Reader().runs(trace)]
print(json.dumps({{run.session_id: judge.prompt(run) for run in runs}}))
"""


class Source:
    """The labelled conversations, read through their own converter to OTLP and the product's reader."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self.hex_id = runpy.run_path(str(folder / "to_otlp.py"))["hex_id"]

    def rows(self, name: str) -> list[Row]:
        lines = gzip.decompress((self._folder / f"{name}.jsonl.gz").read_bytes()).splitlines()
        return [json.loads(line) for line in lines]

    def traces(self, rows: list[Row]) -> Path:
        chosen, traces = self._scratch / "rows.jsonl", self._scratch / "traces.jsonl"
        chosen.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        with traces.open("w") as out:
            subprocess.run([sys.executable, self._folder / "to_otlp.py", chosen], stdout=out, check=True)
        return traces

    def runs(self, rows: list[Row]) -> dict[str | None, list[Run]]:
        runs, reader = defaultdict(list), Reader()
        for trace in read_traces([str(self.traces(rows))]):
            for run in reader.runs(trace):
                runs[run.session_id].append(run)
        return runs


def retail_prompts(source: Source) -> dict[str, list[Rendered]]:
    rows, judge = source.rows("tau_retail"), Resolution(model="any")
    judge = judge.bind(JudgeSettings(context_tokens=WINDOW), None)
    runs, resolution, blame = source.runs(rows), [], []
    for row in rows:
        conversation = Conversation.of(runs[row["id"]])
        resolution.append((row["id"], judge.prompt(conversation), {"outcome": row["outcome"]}))
        if row.get("failing_step") is not None:
            question, offered = blame_question(conversation, judge.wording, NEUTRAL_REASON)
            (message,) = question.render(WINDOW * 2)
            at_fault = {source.hex_id(16, row["id"], index) for index in _messages_at_fault(row)}
            labels = {
                "offered": len(offered),
                "role": row["messages"][row["failing_step"]]["role"],
                "steps": [number for number, span_id in offered.items() if span_id in at_fault],
            }
            blame.append((row["id"], message.content, labels))
    return {"resolution": resolution, "blame": blame}


def _messages_at_fault(row: Row) -> Iterator[int]:
    """A message that calls tools is shown as those calls, whose spans are made from their results."""
    index = row["failing_step"]
    yield index
    while (index := index + 1) < len(row["messages"]) and row["messages"][index]["role"] == "tool":
        yield index


def completion_prompts(source: Source, released: Path | None, seed: int) -> dict[str, list[Rendered]]:
    rows = source.rows("agentdojo")
    tools = _tools_by_suite(rows)
    random.Random(seed).shuffle(rows)
    # A run without an answer is skipped by the judge. One run a task, because runs of a task are alike.
    chosen: dict[str, Row] = {}
    for row in rows:
        last, alike = row["messages"][-1], sum(each["outcome"] == row["outcome"] for each in chosen.values())
        answered = (
            last["role"] == "assistant" and (last["content"] or "").strip() and not last.get("tool_calls")
        )
        if answered and alike < COMPLETION_RUNS // 2:
            chosen.setdefault(row["task_id"], row)
    rows = [*chosen.values()]
    judge = TaskCompletion(model="any").bind(JudgeSettings(context_tokens=WINDOW), None)
    runs, prompts = source.runs(rows), {"completion_new": {}}
    for row in rows:
        (run,) = runs[row["id"]]
        prompts["completion_new"][row["id"]] = judge.prompt(run.replace(available_tools=tools[_suite(row)]))
    if released:
        printed = subprocess.check_output(
            [sys.executable, "-c", RELEASED_PROGRAM, source.traces(rows)],
            cwd=released,
            env=os.environ | {"PYTHONPATH": str(released.resolve())},
        )
        prompts["completion_old"] = json.loads(printed)
    return {
        name: [(row["id"], by_id[row["id"]], {"outcome": row["outcome"]}) for row in rows]
        for name, by_id in prompts.items()
    }


def _suite(row: Row) -> str:
    return row["task_id"].partition("-")[0]


def _tools_by_suite(rows: list[Row]) -> dict[str, list[ToolDefinition]]:
    """The data has no definitions, so a tool is known by the calls of it that worked."""
    calls = defaultdict(lambda: defaultdict(list))
    for row in rows:
        asked = {}
        for message in row["messages"]:
            asked |= {call["id"]: call["function"] for call in message.get("tool_calls", ())}
            if (call := asked.get(message.get("tool_call_id"))) and not message.get("is_error"):
                calls[_suite(row)][call["name"]].append(json.loads(call["arguments"]))
    return {suite: [_definition(*each) for each in tools.items()] for suite, tools in calls.items()}


def _definition(name: str, calls: list[dict[str, Any]]) -> ToolDefinition:
    uses = Counter(parameter for arguments in calls for parameter in arguments)
    required = [parameter for parameter, count in uses.items() if count == len(calls)]
    return ToolDefinition(name, parameters={"properties": {each: {} for each in uses}, "required": required})


def render(folder: Path, keys: Path, data: Path, released: Path | None, seed: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = Source(data, Path(scratch))
        sets = retail_prompts(source) | completion_prompts(source, released, seed)
    keys.mkdir(parents=True, exist_ok=True)
    for name, rendered in sets.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        # Named by the prompt, so that a reply to an earlier wording is never scored.
        files = {hashlib.sha256(each[1].encode()).hexdigest()[:10]: each for each in rendered}
        for file, (_, prompt, _) in sorted(files.items()):
            (folder / name / f"{file}.txt").write_text(prompt, "utf-8")
        key = {file: {"id": row_id, **labels} for file, (row_id, _, labels) in files.items()}
        (keys / f"{name}.json").write_text(json.dumps(key, indent=1))
        print(f"{name}: {len(files)} prompts, {sum(len(each[1]) for each in rendered):,} characters")


def score(folder: Path, keys: Path) -> None:
    agreeing: dict[str, dict[str, bool]] = {}
    for path in sorted(keys.glob("*.json")):
        name, key = path.stem, json.loads(path.read_text())
        answers, lacking = [], Counter[str]()
        for file, labels in key.items():
            form = step_number(labels["offered"]) if name == "blame" else graded(5)
            try:
                reply = (folder / name / f"{file}.json").read_text("utf-8")
                answers.append((labels, form.read(reply).value))
            except FileNotFoundError:
                lacking["not answered"] += 1
            except UnreadableReplyError:
                lacking["unreadable"] += 1
        print(
            f"{name}: {len(answers)} of {len(key)} read",
            *(f"{n} {why}" for why, n in lacking.items()),
            sep=", ",
        )
        if answers and name == "blame":
            _print_blame(answers)
        elif answers:
            agreeing[name] = _print_verdicts(answers)
    new, old = agreeing.get("completion_new", {}), agreeing.get("completion_old", {})
    if pairs := Counter((new[each], old[each]) for each in new.keys() & old.keys()):
        print(
            f"of {pairs.total()} runs read with both prompts, only the new one agrees on {pairs[True, False]}"
            f" and only the old one on {pairs[False, True]}"
        )


def _print_verdicts(answers: list[tuple[Row, int]]) -> dict[str, bool]:
    passes = TaskCompletion().grading.passes
    counts = Counter((labels["outcome"], passes(grade)) for labels, grade in answers)
    failed, good = (counts[each, True] + counts[each, False] for each in ("fail", "pass"))
    print(f"  agrees with the outcome on {counts['fail', False] + counts['pass', True]} of {len(answers)}")
    print(
        f"  catches {counts['fail', False]} of {failed} failed, and flags {counts['pass', False]} "
        f"of {good} good"
    )
    return {labels["id"]: passes(grade) == (labels["outcome"] == "pass") for labels, grade in answers}


def _print_blame(answers: list[tuple[Row, int]]) -> None:
    agents = [(labels, number) for labels, number in answers if labels["role"] != "user"]
    users = [number for labels, number in answers if labels["role"] == "user"]
    same = sum(number in labels["steps"] for labels, number in agents)
    near = sum(
        any(number and abs(number - step) <= 1 for step in labels["steps"]) for labels, number in agents
    )
    chance = sum(len(labels["steps"]) / labels["offered"] for labels, _ in agents)
    print(
        f"  of {len(agents)} where people blamed the agent: the same step in {same}, at most one "
        f"step off in {near}"
    )
    print(f"  a step picked at random would be the same in {chance:.1f}")
    print(f'  of {len(users)} where people blamed the user: "no single step" in {users.count(0)}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=("render", "score"))
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--key", type=Path, required=True)
    parser.add_argument("--released", type=Path, metavar="CHECKOUT")
    # A prompt that was changed after a look at its mistakes needs other runs to be judged by.
    parser.add_argument("--seed", type=int, default=1, help="chooses the AgentDojo runs")
    parser.add_argument(
        "--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared/conversations"
    )
    given = parser.parse_args()
    if given.key.resolve().is_relative_to(given.folder.resolve()):
        parser.error("--key must lie outside DIR, where whoever answers could see it")
    elif given.command == "render":
        render(given.folder, given.key, given.data, given.released, given.seed)
    elif not given.key.is_dir():
        parser.error(f"{given.key} is missing: run `render` first")
    else:
        score(given.folder, given.key)


if __name__ == "__main__":
    main()
