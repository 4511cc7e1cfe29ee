"""The overview and inbox."""

from typing import NamedTuple

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.reporting.alarms import current_alarms
from agentlens_otel.reporting.grouping import NONE, Entry, Problem, group
from agentlens_otel.store.feedback import Feedback, Feedbacks
from agentlens_otel.store.inbox import find, has_runs
from agentlens_otel.store.marks import Mark, Marks
from agentlens_otel.store.rates import versions
from agentlens_otel.store.results import Results, StoredRun
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.web.chart import draw_chart
from agentlens_otel.web.exchange import Page, Redirect, Site, Visit, url
from agentlens_otel.web.filters import Filters, misspelt_filters
from agentlens_otel.web.trends import Trend, read_trends

# How many of the newest results are ranked and grouped at a time.
RESULTS_AT_A_TIME = 2000
ROWS = 40
_ACTIONS: dict[str, tuple[Mark, bool]] = {
    "handle": ("handled", True),
    "reopen": ("handled", False),
    "add": ("dataset", True),
    "remove": ("dataset", False),
}


class Row(NamedTuple):
    entry: Entry
    stored: StoredRun
    marks: set[Mark]
    feedback: Feedback | None


def show(site: Site, visit: Visit) -> Page:
    db, filters = site.db, Filters.read(visit, site.config.dimensions)
    page, evaluators = visit.number("page", 1, 10_000), sorted({each.evaluator for each in versions(db)})
    if not evaluators and not has_runs(db):
        return Page("welcome.html", {"origin": visit.origin, "site": site})
    trends = read_trends(db, filters, visit.now)
    latest = trends.latest(filters["version"])
    charted = filters["evaluator"] or (min(latest, key=_concern).version.evaluator if latest else "")
    shown = trends.of(charted, filters["version"])
    problems, entries, more_before_ms = _find(site, filters)
    page = min(page, max(1, -(-len(entries) // ROWS)))
    choices = {"evaluator": evaluators} | {
        name: trends.values.get(name, []) for name in ("service", "agent", *filters.dimensions)
    }
    return Page(
        "inbox.html",
        {
            "filters": filters,
            "choices": choices,
            "hints": [
                unknown_name(name, filters[name], known)
                for name, known in choices.items()
                if known and filters[name] and filters[name] not in known
            ],
            "misspelt": misspelt_filters(visit, site.config.dimensions),
            "latest": latest,
            "trend": shown[0] if shown else None,
            "chart": draw_chart(trends, shown),
            "alarms": [alarm for alarm in current_alarms(db) if alarm.state == "raised"],
            "problems": problems,
            "rows": _rows(site, entries[(page - 1) * ROWS : page * ROWS]),
            "total": len(entries),
            "page": page,
            "older": more_before_ms and _older(filters, more_before_ms),
            "in_dataset": Marks(db).count("dataset"),
            "is_indexing": bool(filters["q"]) and SearchIndex(db).is_behind(),
            "NONE": NONE,
            "ROWS": ROWS,
            "RESULTS_AT_A_TIME": RESULTS_AT_A_TIME,
        },
    )


def _concern(trend: Trend) -> tuple[bool, bool, float]:
    """The judge that fails most comes first."""
    rate = trend.total.judge_rate
    return rate is None, not trend.version.is_judge, rate.estimate if rate else 1


def _find(site: Site, filters: Filters) -> tuple[list[Problem], list[Entry], int | None]:
    hits = find(site.db, filters.wanted, RESULTS_AT_A_TIME)
    problems, entries = group(hits.newest, filters["criterion"], filters["tool"])
    if filters["sort"] != "newest":
        entries.sort(key=lambda entry: entry.badness, reverse=True)
    return problems, entries, hits.more_before_ms


def _rows(site: Site, entries: list[Entry]) -> list[Row]:
    results, marks, feedback = Results(site.db), Marks(site.db), Feedbacks(site.db)
    return [
        Row(entry, stored, marks.of_run(entry.key), next(iter(feedback.of_run(entry.key)), None))
        for entry in entries
        if (stored := results.run(entry.key))
    ]


def _older(filters: Filters, before_ms: int) -> str:
    since = filters.window.since
    return url("/", {**filters.given, "since": "", "from": since and int(since * 1000), "to": before_ms})


def mark(site: Site, visit: Visit) -> Redirect:
    """Marks the runs that the form names or, given `seen`, all that its filters had found by that time."""
    if visit.text("action") not in _ACTIONS:
        raise InputError(unknown_name("action", visit.text("action")[:40], _ACTIONS))
    keys = visit.runs
    if visit.text("seen"):
        seen = visit.number("seen", 1, 10**10)
        _, entries, _ = _find(site, Filters.read(visit, site.config.dimensions))
        keys = [entry.key for entry in entries if entry.hits[0].at < seen]
    kind, is_set = _ACTIONS[visit.text("action")]
    marks = Marks(site.db)
    (marks.add if is_set else marks.remove)(kind, keys)
    return Redirect(visit.back)
