"""Tuning, and the test of a changed judge, on a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from agentlens_otel.terminal import print_table, say
from agentlens_otel.text import one_line

if TYPE_CHECKING:
    from agentlens_otel.calibration.adoption import Adoption
    from agentlens_otel.calibration.tuning_result import Tuning
    from agentlens_otel.model import Run

CHANGES_SHOWN = 15
Runs = Mapping[tuple[str, str], "Run"]


def verdict_style(adoption: Adoption) -> str:
    return "bold green" if adoption.gain.adopt else "bold yellow"


def exchange(run: Run | None) -> list[str]:
    return [one_line(text or "", 120) for text in ((run.input, run.output) if run else ("", ""))]


def show_tuning(tuning: Tuning, runs: Runs, path: str) -> None:
    say()
    say(tuning.verdict, verdict_style(tuning.adoption))
    say(f"Next: {tuning.next_step}")
    for heading, guidelines in (
        ("New guidelines", tuning.guidelines),
        ("Tried, and no help", tuning.dropped),
    ):
        if guidelines:
            say()
            say(f"{heading}:", "bold")
        for each in guidelines:
            say(f"- {each}")
    say()
    if tuning.no_change:
        say(f"Wrote the entry, unchanged, to {path}.")
        return
    if tuning.mark_change:
        say(tuning.mark_change)
    say(
        f"Wrote the entry of version {tuning.new.judge.version} to {path}. It learnt from "
        f"{tuning.tuned_on:,} labels, which will not count in its calibration or its corrected rate."
    )
    for note in tuning.adoption.notes:
        say(note, "dim")
    show_changes(tuning.adoption, runs)


def show_changes(adoption: Adoption, runs: Runs) -> None:
    if not (changes := adoption.changes):
        return
    worse = sum(each.after != each.human for each in changes)
    say()
    print_table(
        ["trace", "people", "before", "after", "request", "answer"],
        [
            [each.trace_id, each.human, each.before, each.after, *exchange(runs.get(each.key))]
            for each in changes[:CHANGES_SHOWN]
        ],
        f"Held-out verdicts that changed: {len(changes) - worse:,} for the better, {worse:,} for the worse",
    )
    if len(changes) > CHANGES_SHOWN:
        say(f"These are the first {CHANGES_SHOWN}; --json lists all.", "dim")
