"""Gauges read from the store. Every process on one store gives the same values: take the max, not the sum."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from agentlens_otel.calibration.calibration import calibration_of
from agentlens_otel.config import Config
from agentlens_otel.emit.metrics import Metrics
from agentlens_otel.live.problem_gauges import ProblemGauges
from agentlens_otel.reporting.alarms import current_alarms
from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.report import build_report
from agentlens_otel.store.database import Database
from agentlens_otel.store.draws import Draws
from agentlens_otel.store.ledger import Ledger
from agentlens_otel.store.rates import Version, versions
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import WEEK, Window
from agentlens_otel.trust.intervals import Interval

GAUGES = {
    "agentlens.pass_rate.judge": "Pass rate over 7 days, corrected for sampling only",
    "agentlens.pass_rate.corrected": "Pass rate over 7 days, corrected for sampling and for judge error",
    "agentlens.category.share": "A category's share of what was classified in 7 days, corrected for sampling",
    "agentlens.report.judged": "Verdicts behind the rates",
    "agentlens.report.errors": "Judge errors left out of the rates",
    "agentlens.report.skipped_share": "Share of runs that the evaluator skipped",
    "agentlens.report.uncovered_share": "Share of runs that the rates know nothing of",
    "agentlens.report.cost_usd": "What the verdicts behind the rates cost",
    "agentlens.labels.counted": "Drawn labels behind the corrected rate",
    "agentlens.labels.to_halve": "More labels that would halve the corrected interval",
    "agentlens.labels.waiting": "Runs in the review queue",
    "agentlens.calibration.kappa": "Cohen's kappa between the judge and people",
    "agentlens.calibration.spearman": "Spearman's correlation between the judge's and people's scores",
    "agentlens.calibration.labels": "Labelled runs behind the calibration",
    "agentlens.calibration.ready": "1 if the judge agrees with people well enough to gate on",
    "agentlens.alarm.raised": "1 from a regression alarm until it is acknowledged",
    "agentlens.alarm.warming_up": "1 while the alarm is learning its floor",
    "agentlens.alarm.evidence": "Evidence that the pass rate is below the floor; 20 raises the alarm",
    "agentlens.alarm.floor": "The lowest acceptable pass rate",
    "agentlens.budget.spent_usd": "Spent on live judging in this UTC day",
    "agentlens.budget.limit_usd": "The daily budget",
}

_REPORT_LASTS_SECONDS = 5

Labels = dict[str, str]
_Reading = tuple[str, Labels, Interval | float | None]


def register_store_gauges(
    metrics: Metrics, store: Store, config: Callable[[], Config], clock: Callable[[], float]
) -> None:
    metrics.gauge(
        "agentlens.jobs.pending", "Judge jobs waiting or running", lambda: [({}, store.jobs.pending())]
    )
    metrics.gauge(
        "agentlens.export.pending", "Export requests in the outbox", lambda: [({}, store.outbox.backlog()[0])]
    )

    metrics.gauge(
        "agentlens.conversations.open",
        "Conversations that are not idle yet",
        lambda: [({}, store.conversations.usage()[0])],
    )
    metrics.gauge(
        "agentlens.evaluator.info",
        "1 for each evaluator version, with what its rates are of",
        lambda: [
            ({"evaluator": each.evaluator, "version": each.version, "scope": each.scope}, 1)
            for each in versions(store.db)
        ],
    )

    ProblemGauges(store.db, config, clock).register(metrics)

    @lru_cache(maxsize=1)
    def report(period: float) -> dict[str, list[tuple[dict[str, str], float]]]:
        return read_gauges(store.db, config(), clock())

    def series(name: str) -> list[tuple[dict[str, str], float]]:
        return report(clock() // _REPORT_LASTS_SECONDS).get(name, [])

    for name, description in GAUGES.items():
        metrics.gauge(name, description, partial(series, name))


def read_gauges(db: Database, config: Config, now: float) -> dict[str, list[tuple[Labels, float]]]:
    """Every gauge's points. A figure that is unknown has no point, and is never zero."""
    gauges: dict[str, list[tuple[Labels, float]]] = {name: [] for name in GAUGES}
    for name, labels, value in _readings(db, config, now):
        if isinstance(value, Interval):
            points = [(labels | {"bound": bound}, number) for bound, number in value.to_json().items()]
        else:
            points = [] if value is None else [(labels, float(value))]
        gauges[f"agentlens.{name}"] += points
    return gauges


def _readings(db: Database, config: Config, now: float) -> Iterator[_Reading]:
    recent = set()
    for report in build_report(db, Window(now - WEEK)):
        version = report.version
        recent.add(version[:2])
        labels = {"evaluator": version.evaluator, "version": version.version}
        busiest = sorted(report.services.items(), key=lambda item: -item[1].total_weight)
        for service, figures in busiest[: config.limits.label_values]:
            yield from _rates(labels | {"service": service}, figures, is_judge=version.is_judge)
        if version.is_judge and not report.overall.only_classifies:
            yield from _calibration(db, labels, version)
    for alarm in current_alarms(db):
        if alarm.state == "raised" or (alarm.evaluator, alarm.version) in recent:
            labels = {"evaluator": alarm.evaluator, "version": alarm.version, "service": alarm.service}
            yield "alarm.raised", labels, alarm.state == "raised"
            yield "alarm.warming_up", labels, alarm.state == "warming_up"
            yield "alarm.evidence", labels, alarm.evidence
            yield "alarm.floor", labels, alarm.floor
    yield "budget.spent_usd", {}, Ledger(db).balance(now).spent_today
    yield "budget.limit_usd", {}, config.sampling.budget_usd_per_day


def _rates(labels: Labels, figures: Figures, *, is_judge: bool) -> Iterator[_Reading]:
    yield "pass_rate.judge", labels, figures.judge_rate
    for category, share in figures.category_shares.items():
        yield "category.share", labels | {"category": category}, share
    yield "report.judged", labels, figures.judged
    yield "report.errors", labels, figures.errors
    yield "report.skipped_share", labels, figures.skipped_share
    yield "report.uncovered_share", labels, figures.uncovered_share
    if is_judge:
        yield "pass_rate.corrected", labels, figures.corrected_rate
        yield "report.cost_usd", labels, figures.cost_usd
        yield "labels.counted", labels, figures.labelled
        yield "labels.to_halve", labels, figures.labels_to_halve


def _calibration(db: Database, labels: Labels, version: Version) -> Iterator[_Reading]:
    yield "labels.waiting", labels, Draws(db, version.evaluator, version.version).count_waiting()
    calibration = calibration_of(db, version.evaluator, version.version)
    yield "calibration.labels", labels, calibration.agreement.n if calibration else 0
    if calibration:
        yield "calibration.ready", labels, calibration.ready
        for figure in ("kappa", "spearman"):
            yield f"calibration.{figure}", labels, calibration.agreement.figures.get(figure)
