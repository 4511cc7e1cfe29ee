"""The overview and inbox."""

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.reading.inbox import Inbox
from agentlens_otel.reading.rates import Trend
from agentlens_otel.reporting.grouping import NONE
from agentlens_otel.web.actions import MARK_ACTIONS
from agentlens_otel.web.chart import lay_out_chart
from agentlens_otel.web.exchange import Page, PageRequest, Redirect, Site, url
from agentlens_otel.web.filters import Filters, misspelt_filters

# How many of the newest results are ranked and grouped at a time.
RESULTS_AT_A_TIME = 2000
ROWS = 40


def show(site: Site, request: PageRequest) -> Page:
    reader, dimensions = site.reader, site.config().dimensions
    filters = Filters.read(request, dimensions)
    page, evaluators = request.number("page", 1, 10_000), reader.rates.evaluators()
    if not evaluators and not reader.runs.exist():
        return Page("welcome.html", {"origin": request.origin, "site": site})
    trends = reader.rates.trends(filters.window, filters.slice, request.now)
    latest = trends.latest(filters["version"])
    charted = filters["evaluator"] or (
        min(latest, key=_worst_judge_first).version.evaluator if latest else ""
    )
    shown = trends.of(charted, filters["version"])
    inbox = _find(site, filters)
    page = min(page, max(1, -(-len(inbox.runs) // ROWS)))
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
            "misspelt": misspelt_filters(request, dimensions),
            "latest": latest,
            "trend": shown[0] if shown else None,
            "chart": lay_out_chart(trends, shown),
            "alarms": [alarm for alarm in reader.rates.alarms() if alarm.state == "raised"],
            "problems": inbox.problems,
            "rows": reader.inbox.rows(inbox.runs[(page - 1) * ROWS : page * ROWS]),
            "total": len(inbox.runs),
            "page": page,
            "older": inbox.more_before_ms and _older(filters, inbox.more_before_ms),
            "in_dataset": reader.dataset.size(),
            "is_indexing": bool(filters["q"]) and reader.inbox.is_search_behind(),
            "NONE": NONE,
            "ROWS": ROWS,
            "RESULTS_AT_A_TIME": RESULTS_AT_A_TIME,
        },
    )


def _worst_judge_first(trend: Trend) -> tuple[bool, bool, float]:
    rate = trend.total.judge_rate
    return rate is None, not trend.version.is_judge, rate.estimate if rate else 1


def _find(site: Site, filters: Filters) -> Inbox:
    return site.reader.inbox.find(
        filters.result_filter,
        RESULTS_AT_A_TIME,
        criterion=filters["criterion"],
        tool=filters["tool"],
        worst_first=filters["sort"] != "newest",
    )


def _older(filters: Filters, before_ms: int) -> str:
    since = filters.window.since
    return url("/", {**filters.given, "since": "", "from": since and int(since * 1000), "to": before_ms})


def mark(site: Site, request: PageRequest) -> Redirect:
    """Marks the runs that the form names or, given `seen`, all that its filters had found by that time."""
    if request.text("action") not in MARK_ACTIONS:
        raise InputError(unknown_name("action", request.text("action")[:40], MARK_ACTIONS))
    keys = request.runs
    if request.text("seen"):
        seen = request.number("seen", 1, 10**10)
        inbox = _find(site, Filters.read(request, site.config().dimensions))
        keys = [run.key for run in inbox.runs if run.hits[0].at < seen]
    site.actions.mark(request.text("action"), keys)
    return Redirect(request.back)
