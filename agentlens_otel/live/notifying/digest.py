"""The daily digest: how the last 24 hours went, in a few sentences."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from agentlens_otel.live.notifying.events import Event, Events, News, event_key, rate_text
from agentlens_otel.reporting.alarms import current_alarms
from agentlens_otel.reporting.report import VersionReport, build_report
from agentlens_otel.sampling.choices import DECISIONS
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.notifications import past_failures
from agentlens_otel.store.rates import tallies
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import HOUR, Window
from agentlens_otel.text import inert
from agentlens_otel.trust.intervals import Interval

_MOST_RATES = 3


def digests(events: Events) -> Iterator[Event]:
    """Only the latest: days on which nothing ran are not made up for."""
    offset = events.settings.digest_hour * HOUR
    end = (events.now - offset) // DAY * DAY + offset
    if end > events.started:
        yield Event("digest", event_key("digest", int(end // DAY)), partial(_digest, events.store, end))


def _digest(store: Store, end: float) -> News:
    db, day = store.db, Window(end - DAY, end)
    counts = tallies(db, day)
    runs = sum(counts.get(f"runs.{decision}", 0) for decision in DECISIONS)
    before = {
        each.version: each.overall.judge_rate for each in build_report(db, Window(end - 2 * DAY, end - DAY))
    }
    rated = sorted(
        ((rate, each) for each in build_report(db, day) if (rate := each.overall.judge_rate)),
        key=lambda pair: pair[0].estimate,
    )
    past = past_failures(db)
    problems = [
        each
        for each in store.problems.opened_since(end - DAY)
        if (each.reopened_at or each.created) < end and (each.last_seen or 0) > past.get(each.evaluator, 0)
    ]
    raised = sum(alarm.state == "raised" for alarm in current_alarms(db))
    text = (
        f"In the 24 hours to {datetime.fromtimestamp(end, UTC):%Y-%m-%d %H:%M} UTC: "
        f"{_counted(runs, 'run')} and {_counted(len(problems), 'new or returning problem')}, "
        f"with {_counted(raised, 'alarm')} raised now."
    )
    if rated:
        lowest = (_rate(report, rate, before.get(report.version)) for rate, report in rated[:_MOST_RATES])
        text += f" Lowest pass rates: {'; '.join(lowest)}."
    return News("Daily digest", text, "/?since=24h", "report --since 24h", "info")


def _rate(report: VersionReport, rate: Interval, before: Interval | None) -> str:
    earlier = f", after {before.estimate:.1%} the day before" if before else ""
    return f"{inert(report.version.evaluator)} {rate_text(rate)} of {report.version.scope}s{earlier}"


def _counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}" if number else f"no {noun}s"
