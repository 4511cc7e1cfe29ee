"""The report and the alarms on a terminal."""

from collections.abc import Sequence
from datetime import UTC, datetime

from agentlens_otel.model.categories import FURTHER_CATEGORIES, MOST_CATEGORIES
from agentlens_otel.reporting.alarms import REFERENCE_VERDICTS, Alarm
from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.report import VersionReport
from agentlens_otel.reporting.side_by_side import Side
from agentlens_otel.terminal import print_table, say
from agentlens_otel.trust.alarm import ALARM_EVIDENCE
from agentlens_otel.trust.intervals import Interval

_NO_VALUE = "(none)"


def rate_text(rate: Interval | None) -> str:
    return f"{rate.estimate:.1%} ({rate.low * 100:.1f}-{rate.high * 100:.1f})" if rate else "-"


def change_text(change: Interval | None) -> str:
    if change is None:
        return "-"
    return f"{change.estimate * 100:+z.1f} points ({change.low * 100:+z.1f} to {change.high * 100:+z.1f})"


def alarm_text(alarm: Alarm) -> str:
    subject = f"Alarm for {alarm.service}" if alarm.service else "Alarm"
    if alarm.floor is None:
        return (
            f"{subject}: warming up. It learns its floor from a week of verdicts, "
            f"{REFERENCE_VERDICTS} or more; give it one in alarm.floor to watch from now."
        )
    if alarm.raised_at is None and alarm.evidence >= ALARM_EVIDENCE:
        return f"{subject}: past runs were below {alarm.floor:.1%}. It is raised if live runs go on that way."
    if alarm.raised_at is None:
        return (
            f"{subject}: quiet. No clear sign that the pass rate is below {alarm.floor:.1%} "
            f"(the evidence is {alarm.evidence:.2f}, and {ALARM_EVIDENCE:g} raises it)."
        )
    when = f"{datetime.fromtimestamp(alarm.raised_at, UTC):%Y-%m-%d %H:%M} UTC"
    state = f"RAISED at {when}" if alarm.state == "raised" else f"retired. It was raised at {when}"
    since = f" Version {alarm.replaced_by} has taken over since." if alarm.replaced_by else ""
    return f"{subject}: {state}. The pass rate fell below {alarm.floor:.1%}.{since} `alarm ack` resets it."


def show_report(reports: Sequence[VersionReport]) -> None:
    for report in reports:
        if report.version.is_judge and not report.overall.only_classifies:
            _show_judge(report)
            say()
        if report.overall.category_shares:
            _show_categories(report)
            say()
    if checks := [each for each in reports if not (each.version.is_judge or each.overall.only_classifies)]:
        _show_checks(checks)
    for note in dict.fromkeys(note for report in reports for note in report.by_notes):
        say(note, "dim")
    for alarm in (alarm for report in checks for alarm in report.alarms if alarm.raised_at is not None):
        say(f"{alarm.evaluator}: {alarm_text(alarm)}", "bold red" if alarm.state == "raised" else "dim")


def _show_judge(report: VersionReport) -> None:
    version, figures = report.version, report.overall
    say(
        f"{version.evaluator}, version {version.version}" + (f", {version.model}" if version.model else ""),
        "bold",
    )
    say(_headline(report))
    for note in _notes(report):
        say(f"  {note}", "dim")
    for alarm in report.alarms:
        say(f"  {alarm_text(alarm)}", "bold red" if alarm.state == "raised" else "dim")
    say()
    print_table(
        ["service", "judged", "labels", "judge rate", "corrected rate", "errors", "skipped", "cost"],
        [
            [
                service or _NO_VALUE,
                *_cells(part),
                part.errors,
                f"{part.skipped_share:.0%}",
                f"${part.cost_usd:.4f}",
            ]
            for service, part in [
                *report.services.items(),
                *([("all", figures)] if len(report.services) > 1 else []),
            ]
        ],
    )
    if report.by and report.sides:
        say()
        print_table(
            [report.by, "judged", "labels", "judge rate", "corrected rate"],
            [[side.value or _NO_VALUE, *_cells(side.figures)] for side in report.sides],
        )
        for side in report.sides:
            if change := _change(side):
                say(f"{side.value}: {change}.")


def _show_categories(report: VersionReport) -> None:
    version, figures = report.version, report.overall
    runs = sum(sums.runs for sums in figures.categories.values())
    say(f"Categories of {version.evaluator}, version {version.version}", "bold")
    say(f"Shares of {report.population}, from {runs:,} classified {version.scope}s.")
    if figures.only_classifies:
        notes = figures.coverage_notes
        if figures.errors or figures.skipped:
            notes.append(f"Left out: {figures.errors:,} with an error, {figures.skipped:,} skipped.")
        for note in notes:
            say(f"  {note}", "dim")
    if FURTHER_CATEGORIES in figures.categories:
        say(f"  {FURTHER_CATEGORIES} stands for all categories after the first {MOST_CATEGORIES}.", "dim")
    say()
    print_table(
        ["category", f"{version.scope}s", "share (95% interval)"],
        [
            [name, f"{figures.categories[name].runs:,}", rate_text(share)]
            for name, share in figures.category_shares.items()
        ],
    )
    if rows := [
        [side.value or _NO_VALUE, name, f"{side.figures.categories[name].runs:,}", rate_text(share)]
        for side in report.sides
        for name, share in side.figures.category_shares.items()
    ]:
        say()
        print_table([report.by or "", "category", f"{version.scope}s", "share (95% interval)"], rows)


def _cells(figures: Figures) -> list[str]:
    rates = (figures.judge_rate, figures.corrected_rate)
    return [f"{figures.judged:,}", f"{figures.labelled:,}", *map(rate_text, rates)]


def _headline(report: VersionReport) -> str:
    figures = report.overall
    basis = f"of {report.population}, from {figures.judged:,} judged {report.version.scope}s"
    if figures.corrected_rate and (part := figures.labelled_part):
        return (
            f"Judge's pass rate {rate_text(figures.judge_rate)} {basis}. True pass rate "
            f"{rate_text(figures.corrected_rate)} of the {part.judged:,} that {figures.labelled:,} "
            f"labels speak for."
        )
    if figures.corrected_rate:
        return f"True pass rate {rate_text(figures.corrected_rate)} {basis} and {figures.labelled:,} labels."
    if figures.judge_rate:
        return f"Judge's pass rate {rate_text(figures.judge_rate)} {basis}."
    if figures.errors or figures.skipped:
        return "No verdicts: every result so far is an error or was skipped."
    return "No verdicts."


def _notes(report: VersionReport) -> list[str]:
    figures = report.overall
    notes = [f"{warning[0].upper()}{warning[1:]}." for warning in figures.label_warnings]
    notes += filter(None, [figures.label_reach, *figures.coverage_notes])
    if more := figures.labels_to_halve:
        notes.append(f"About {more:,} more labels would halve the interval.")
    elif figures.corrected_rate and not figures.uncovered_share:
        notes.append("More labels alone would not halve the interval: that needs more judged runs.")
    elif figures.judged:
        notes.append(f"To label some: agentlens-otel review export --evaluator {report.version.evaluator}")
    if figures.errors or figures.skipped:
        notes.append(f"Left out: {figures.errors:,} with a judge error, {figures.skipped:,} skipped.")
    if figures.hand_picked:
        notes.append(f"{figures.hand_picked:,} labels on runs picked by hand count for calibration only.")
    if not figures.gaps.runs["no_chance"]:
        # An older store has only these counts, which are of all judges together.
        if seconds := report.coverage.uncovered_seconds:
            notes.append(f"Uncovered: for {seconds / 60:,.1f} minutes the budget allowed no judging.")
        if shed := report.coverage.shed_runs:
            notes.append(
                f"Uncovered: {shed:,} runs came while the judge queue was full (limits.pending_jobs)."
            )
    parts = [*report.services.items(), *((side.value, side.figures) for side in report.sides)]
    rough = dict.fromkeys(
        name or _NO_VALUE for name, part in parts if part.corrected_rate and part.label_warnings
    )
    if rough and not figures.label_warnings:
        notes.append(f"Few labels, so the corrected rate is rough, for: {', '.join(rough)}.")
    return notes


def _change(side: Side) -> str:
    change = side.corrected_difference or side.judge_difference
    if change is None:
        return ""
    reading = "better than" if change.low > 0 else "worse than" if change.high < 0 else "no clear change from"
    text = f"{reading} {side.against}: {change_text(change)}"
    if side.corrected_difference:
        return f"{text} corrected; {change_text(side.judge_difference)} by the judge"
    return text


def _show_checks(reports: Sequence[VersionReport]) -> None:
    by = reports[0].by
    print_table(
        [
            "check",
            "version",
            by or "service",
            "runs",
            "pass rate",
            "errors",
            "skipped",
            "left out",
            "change" if by else "",
        ],
        [
            [
                report.version.evaluator,
                report.version.version,
                side.value or _NO_VALUE,
                f"{side.figures.judged:,}",
                rate_text(side.figures.judge_rate),
                side.figures.errors,
                f"{side.figures.skipped_share:.0%}",
                f"{side.figures.left_out:,}",
                _change(side),
            ]
            for report in reports
            for side in (report.sides if by else [Side(*service) for service in report.services.items()])
        ],
        "Checks, on every run received",
    )
