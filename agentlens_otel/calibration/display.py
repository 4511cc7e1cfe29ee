"""Calibration, audits and rejudging on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from agentlens_otel.calibration.calibration import Calibrated, Calibration
from agentlens_otel.calibration.tuning_display import exchange, show_changes, verdict_style
from agentlens_otel.calibration.wording import FIGURE_MEANINGS, FIGURE_NAMES, figure_text, requirement
from agentlens_otel.datasets.halves import is_held_out
from agentlens_otel.review.rubrics import carry_over_offer
from agentlens_otel.terminal import plain, print_json, print_table, say
from agentlens_otel.text import one_line
from agentlens_otel.trust.agreement import Agreement, spelled

if TYPE_CHECKING:
    from agentlens_otel.calibration.asking import Cost
    from agentlens_otel.calibration.audit import Audit
    from agentlens_otel.model import Run
    from agentlens_otel.trust.bias import Finding

_STATUS_STYLES = {"ok": "green", "flagged": "bold red", "unclear": "yellow", "unmeasured": "dim"}
_MEASURES = {
    "length": "correlation",
    "padding": "score change",
    "confidence": "score change",
    "position": "won by first place",
    "repeat": "same verdict",
    "injection": "flipped",
    "drift": "changed",
}
DISAGREEMENTS_SHOWN = 15
_KINDS = {"binary": "pass/fail labels", "ordinal": "scores", "pairwise": "pairwise choices"}


def show_calibration(title: str, calibrated: Calibrated, runs: Mapping[tuple[str, str], Run]) -> None:
    """`runs` has those of the disagreements, where they are stored."""
    calibration, before = calibrated.calibration, calibrated.earlier
    agreement = calibration.agreement
    _show_rescoring(calibrated)
    style = "bold green" if calibration.ready else "bold yellow" if agreement.too_few else "bold red"
    say(calibration.verdict, "" if calibration.ready and calibrated.may_be_fitted else style)
    say(f"Next: {calibration.next_step}")
    if calibrated.to_carry_over:
        say(
            carry_over_offer(calibrated.evaluator or "", calibrated.version or "", calibrated.to_carry_over),
            "yellow",
        )
    say()
    scale = f" on a scale of 1-{agreement.details['scale']:g}" if agreement.kind == "ordinal" else ""
    say(f"{title}: {agreement.n:,} {_KINDS[agreement.kind]}{scale}", "bold")
    for reason, count in calibration.left_out.items():
        say(f"Left out: {count:,} {reason}.", "dim")
    columns = {f"old: {version}": each.agreement for version, each in before.items()}
    columns[f"new: {calibrated.version}" if before else "judge (95% interval)"] = agreement
    if people := calibration.between_people:
        columns[f"between people ({people.n:,})"] = people
    say()
    print_table(
        ["", *columns, "to gate"],
        [
            [
                FIGURE_NAMES[name],
                *(
                    "too few to tell"
                    if column is agreement and calibration.has_too_few_held_out
                    else _figure(name, column)
                    for column in columns.values()
                ),
                requirement(name, agreement),
            ]
            for name in agreement.figures
        ],
    )
    say("In brackets is the 95% interval, which the figure very likely lies in.", "dim")
    for name in agreement.figures:
        say(f"{FIGURE_NAMES[name]}: {FIGURE_MEANINGS[name]}", "dim")
    if "confusion" in agreement.details:
        _show_confusion(**agreement.details["confusion"])
    if "scale_use" in agreement.details:
        _show_scale_use(**agreement.details["scale_use"])
    _show_disagreements(calibration, runs)
    if calibrated.adoption:
        show_changes(calibrated.adoption, runs)


def _show_rescoring(calibrated: Calibrated) -> None:
    if adoption := calibrated.adoption:
        say(adoption.verdict, verdict_style(adoption))
        for note in adoption.notes:
            say(note, "dim")
    if costs := calibrated.cost_per_1000:
        old, new = (
            "an unknown amount" if usd is None else f"${usd:,.{2 if usd >= 0.1 else 4}f}"
            for usd in (costs["old"], costs["new"])
        )
        before = f", against {old} with the old one" if calibrated.earlier else ""
        say(f"1,000 {calibrated.calibration.unit}s cost {new} with the new version{before}.")
        say()
    if calibrated.may_be_fitted:
        say(
            "The judge was reworded after these labels were given. If that was done with them in view, "
            "the figures below flatter it: go by the held-out test, or by fresh labels.",
            "yellow",
        )


def _figure(name: str, agreement: Agreement) -> str:
    figure = agreement.figures.get(name)
    if figure is None:
        return "-"
    estimate, low, high = (figure_text(name, value) for value in figure.to_json().values())
    p_value = f", p = {agreement.details['spearman_p']:.2g}" if name == "spearman" else ""
    return f"{estimate} ({low} to {high}){p_value}"


def _show_confusion(tp: int, fp: int, fn: int, tn: int) -> None:
    say()
    print_table(["", "judge: pass", "judge: fail"], [["human: pass", tp, fn], ["human: fail", fp, tn]])
    if fp:
        say(f"False passes: the judge let through {fp:,} of the {fp + tn:,} that people failed.", "yellow")


def _show_scale_use(human: Mapping[str, int], judge: Mapping[str, int]) -> None:
    levels = sorted({*human, *judge}, key=int)
    say()
    print_table(
        ["use of the scale", *levels],
        [
            [who, *(use.get(level, 0) for level in levels)]
            for who, use in (("human", human), ("judge", judge))
        ],
    )


def _show_disagreements(calibration: Calibration, runs: Mapping[tuple[str, str], Run]) -> None:
    found = calibration.disagreements
    if not found:
        return
    reasons = any(each.reason for each in found)
    held_out = [
        each
        for each in found[:DISAGREEMENTS_SHOWN]
        if (run := runs.get((each.trace_id or "", each.span_id or ""))) and is_held_out(run)
    ]
    say()
    print_table(
        [
            "id",
            "human",
            "judge",
            *(["request", "answer"] if runs else []),
            *(["the judge's reasoning"] if reasons else []),
        ],
        [
            [
                one_line(each.id, 40) + " *" * (each in held_out),
                spelled(each.human),
                spelled(each.judge),
                *(exchange(runs.get((each.trace_id or "", each.span_id or ""))) if runs else []),
                *([one_line(each.reason or "", 300)] if reasons else []),
            ]
            for each in found[:DISAGREEMENTS_SHOWN]
        ],
        f"Disagreements: {len(found):,}",
    )
    if held_out:
        say("* Held out, to test changes to the judge. Do not reword the judge to fit these.", "dim")
    if len(found) > DISAGREEMENTS_SHOWN:
        say(f"These are the worst {DISAGREEMENTS_SHOWN}; --json lists all.", "dim")


def agree_to_spend(what: str, cost: Cost, *, dry_run: bool, ask: bool, as_json: bool) -> bool:
    """State the cost, and say whether to go on. Only a person at a terminal is asked."""
    click.echo(f"{what} {cost}.", err=as_json)
    if dry_run:
        if as_json:
            print_json({"calls": cost.calls, "cost_usd": cost.usd})
        return False
    at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    return not (ask and cost.calls and at_terminal) or click.confirm("Go on?", default=True, err=True)


def show_audit(audit: Audit) -> None:
    print_table(
        ["probe", "status", "measured (95% interval)", "n", "reading"],
        [
            [
                each.name,
                plain(each.status, _STATUS_STYLES[each.status]),
                measured(each),
                each.n or "",
                each.reading,
            ]
            for each in audit.findings
        ],
        f"{audit.evaluator}, version {audit.version}",
    )
    cost = "" if audit.cost_usd is None else f" for ${audit.cost_usd:.4f}"
    errors = f"; {audit.errors:,} probes ended in an error and are left out" if audit.errors else ""
    say(f"{audit.calls:,} judge calls{cost}{errors}.", "dim")


def measured(finding: Finding) -> str:
    if finding.figure is None:
        return ""
    measure = _MEASURES[finding.name]
    form = "+.2f" if measure in ("correlation", "score change") else ".0%"
    estimate, low, high = (format(value, form) for value in finding.figure.to_json().values())
    return f"{measure} {estimate} ({low} to {high})"
