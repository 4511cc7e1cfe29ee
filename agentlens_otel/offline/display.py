"""Evaluations and comparisons as blocks of text and tables, for the terminal, Markdown and JUnit XML."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from agentlens_otel.offline.evaluation import Evaluation
from agentlens_otel.offline.gate import UNITS, Change, ChangedCase, Comparison, Preference
from agentlens_otel.terminal import outcome_text, plain, print_table, say
from agentlens_otel.text import one_line, printable

# GitHub refuses a comment of more than 65,536 characters.
_FLIPS_SHOWN = 15
_SLICES_SHOWN = 40
_REASON_WIDTH = 240


@dataclass(frozen=True, slots=True)
class Table:
    """A table that can be written to a terminal or as Markdown."""

    title: str | None
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Alert(str):
    """A sentence that must not be overlooked."""

    __slots__ = ()


Block = Table | str


def evaluation_blocks(evaluation: Evaluation) -> Iterator[Block]:
    summary = evaluation.summary
    yield Table(
        None,
        ["evaluator", "mean score", "pass rate", "pass", "fail", "error", "skipped"],
        [[_named(name, each["scope"]), *_totals(each)] for name, each in summary["evaluators"].items()],
    )
    yield Table(
        "By tag",
        ["tag", "evaluator", "mean score", "pass rate", "pass", "fail", "error", "skipped"],
        [
            [tag, _named(name, each["scope"]), *_totals(each)]
            for tag, totals in summary["tags"].items()
            for name, each in totals["evaluators"].items()
        ],
    )
    yield Table(
        "Categories",
        ["evaluator", "category", "count", "share"],
        [
            [_named(name, each["scope"]), category, count, f"{count / sum(each['categories'].values()):.1%}"]
            for name, each in summary["evaluators"].items()
            for category, count in each["categories"].items()
        ],
    )
    yield Table(
        "Worst cases",
        ["case", "score", "failed", "reason"],
        [
            [worst["case"], _number(worst["score"]), name, one_line(reason or "", _REASON_WIDTH)]
            for worst in summary["worst"]
            for name, reason in worst["reasons"].items()
        ],
    )
    others = {"with an evaluator's error": summary["error"], "without a verdict": summary["skipped"]}
    crashes = f" ({count} where the agent crashed or timed out)" if (count := summary["agent_errors"]) else ""
    counts = [f"{summary['pass']} of {summary['cases']} cases passed", f"{summary['fail']} failed{crashes}"]
    if summary["evaluators"] and summary["evaluators"].keys() <= evaluation.unrated:
        yield f"{summary['cases']} cases{crashes}. Categories neither pass nor fail."
    else:
        yield ", ".join([*counts, *(f"{count} {what}" for what, count in others.items() if count)]) + "."
    if any(each["scope"] == "conversation" for each in summary["evaluators"].values()):
        yield f"Conversations: {summary['conversations']}. The verdict on each counts towards its last case."
    yield from _spending(summary)
    yield from (f"Note: {note}" for note in evaluation.notes)


def estimate_blocks(estimate: Mapping[str, Any]) -> Iterator[Block]:
    yield f"Cases: {estimate['cases']}. Judge calls not in the cache: {estimate['calls']}."
    yield f"Estimated cost: {_dollars(estimate['cost_usd'])}."
    yield f"Estimated time: {estimate['seconds']:.0f} s, if a call takes {estimate['seconds_a_call']:.0f} s."
    if estimate["agent_runs"]:
        yield "The agent was not run: its own time and cost come on top, and long runs cost more to judge."


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    changes, figures = comparison.evaluators, ["cases", "baseline", "candidate", "change", "95% interval"]
    yield Table(
        None,
        ["evaluator", *figures, "gate"],
        [[_named(name, change.scope), *_figures(change), change.gate] for name, change in changes.items()],
    )
    slices = [
        (tag, _named(name, change.scope), each)
        for name, change in changes.items()
        for tag, each in change.slices.items()
    ]
    moved = sorted((row for row in slices if row[2].delta), key=lambda row: row[2].delta or 0)
    yield Table(
        _title("Slices that changed", len(moved), _SLICES_SHOWN),
        ["tag", "evaluator", *figures],
        [[tag, name, *_figures(each)] for tag, name, each in moved[:_SLICES_SHOWN]],
    )
    yield _changed_cases("Now failing", {name: change.worse for name, change in changes.items()})
    yield _changed_cases("Now passing", {name: change.better for name, change in changes.items()})
    if comparison.pairwise:
        yield _preference(comparison.pairwise)
    yield from _spending(comparison.spending)
    yield from (f"Warning: {note}" for note in comparison.notes)
    yield from (
        f"{name}: {why}." for name, gate, why in comparison.decisions if gate == comparison.gate != "pass"
    )
    if comparison.gate == "inconclusive":
        yield _too_small(comparison)
    yield f"Gate: {comparison.gate}"


def _too_small(comparison: Comparison) -> Alert:
    undecided = [change for change in comparison.evaluators.values() if change.gate == "inconclusive"]
    hardest = max(undecided, key=lambda change: change.cases_needed or 0, default=None)
    needed = (
        f" (about {hardest.cases_needed} {UNITS[hardest.scope]} like these would decide)"
        if hardest and hardest.cases_needed
        else ""
    )
    return Alert(
        f"NOT DECIDED: the set is too small to show whether the candidate is worse, so the gate "
        f"lets it through. "
        f"Add cases{needed}, or use --strict, which fails on any drop over --max-regression even if "
        f"it may be chance."
    )


def _named(evaluator: str, scope: str) -> str:
    return f"{evaluator} (of conversations)" if scope == "conversation" else evaluator


def print_blocks(blocks: Iterator[Block]) -> None:
    for block in blocks:
        if isinstance(block, str):
            say(plain(block, "bold yellow") if isinstance(block, Alert) else block)
        elif block.rows:
            rows = (
                [[*row[:-1], outcome_text(row[-1])] for row in block.rows]
                if "gate" in block.columns
                else None
            )
            print_table(block.columns, rows or block.rows, block.title)
            say()


def as_markdown(comparison: Comparison) -> str:
    parts = [f"## Evaluation gate: {comparison.gate}"]
    *blocks, _verdict = comparison_blocks(comparison)
    for block in blocks:
        if isinstance(block, str):
            text = _markdown_text(block)
            parts.append(f"> **{text}**" if isinstance(block, Alert) else text)
        elif block.rows:
            rows = [[_markdown_text(cell) for cell in row] for row in block.rows]
            lines = [block.columns, ["---"] * len(block.columns), *rows]
            parts += [f"### {block.title}"] if block.title else []
            parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(parts) + "\n"


def _markdown_text(value: Any) -> str:
    """Judges quote agents, so nothing may become markup, a link or a mention of someone."""
    text = re.sub(r"[\\`*_\[\]<>|&~#$!]", r"\\\g<0>", one_line(printable(str(value)), 500))
    return re.sub(r"(?<=@)|(?<=\\#)|(?<=:)(?=//)|(?<=www)(?=\.)", "&#8203;", text)


def as_junit(comparison: Comparison) -> str:
    """A test for each gate. An inconclusive one is skipped, so that it shows but does not block."""
    gates = [gate for _, gate, _ in comparison.decisions]
    counts = {"tests": len(gates), "failures": gates.count("fail"), "skipped": gates.count("inconclusive")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        {key: str(count) for key, count in counts.items()},
        errors="0",
        name="agentlens-otel",
    )
    for name, gate, why in comparison.decisions:
        test = ElementTree.SubElement(suite, "testcase", classname="agentlens-otel.compare", name=name)
        if gate != "pass":
            outcome = ElementTree.SubElement(test, "failure" if gate == "fail" else "skipped", message=why)
            worse = comparison.evaluators[name].worse if name in comparison.evaluators else []
            outcome.text = "\n".join(f"{flip.case}: {flip.reason or 'failed'}" for flip in worse)
    ElementTree.indent(root)
    document = ElementTree.tostring(root, "unicode")
    # ElementTree writes the characters that XML forbids as they are.
    legal = re.sub("[\ufffe\uffff]", "\ufffd", printable(document))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{legal}\n'


def _dollars(cost_usd: float | None) -> str:
    return "unknown (set judge.price)" if cost_usd is None else f"${cost_usd:.4f}"


def _spending(spent: Mapping[str, Any]) -> Iterator[str]:
    if spent.get("judge_calls") or spent.get("cache_hits"):
        calls, hits = spent["judge_calls"], spent["cache_hits"]
        yield f"Judge calls: {calls}. Cache hits: {hits}. Cost: {_dollars(spent['cost_usd'])}."


def _number(value: float | None, style: str = ".2f") -> str:
    return "-" if value is None else format(value, style)


def _totals(totals: Mapping[str, Any]) -> list[Any]:
    counts = [totals[outcome] for outcome in ("pass", "fail", "error", "skipped")]
    return [_number(totals["mean_score"]), _number(totals["pass_rate"], ".1%"), *counts]


def _figures(change: Change) -> list[Any]:
    interval = "-" if change.low is None else f"{change.low:+z.3f} to {change.high:+z.3f}"
    means = [_number(mean, ".3f") for mean in (change.baseline, change.candidate)]
    return [change.cases, *means, _number(change.delta, "+z.3f"), interval]


def _title(title: str, rows: int, shown: int) -> str:
    return title if rows <= shown else f"{title} ({shown} of {rows}; --json has all)"


def _changed_cases(title: str, changed: Mapping[str, Sequence[ChangedCase]]) -> Table:
    rows = [
        [
            flip.case,
            name,
            f"{flip.baseline:.2f} → {flip.candidate:.2f}",
            one_line(flip.reason or "", _REASON_WIDTH),
        ]
        for name, each in changed.items()
        for flip in each
    ]
    return Table(
        _title(title, len(rows), _FLIPS_SHOWN), ["case", "evaluator", "score", "reason"], rows[:_FLIPS_SHOWN]
    )


def _preference(pairwise: Preference) -> Table:
    rate, consistency = pairwise.win_rate, pairwise.consistency
    row = [
        *(pairwise.wins, pairwise.losses, pairwise.ties, pairwise.errors),
        f"{rate.estimate:.1%} ({rate.low:.1%} to {rate.high:.1%})" if rate else "-",
        _number(None if consistency is None else 1 - consistency, ".1%"),
        pairwise.gate,
    ]
    columns = ["wins", "losses", "ties", "errors", "win rate", "inconsistent", "gate"]
    return Table("Candidate against baseline", columns, [row])
