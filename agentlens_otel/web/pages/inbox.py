"""The overview and inbox."""

from secrets import token_hex
from urllib.parse import quote, unquote

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.reading.inbox import NONE, Inbox
from agentlens_otel.reading.rates import Trend
from agentlens_otel.web.actions import MARK_ACTIONS
from agentlens_otel.web.chart import lay_out_chart
from agentlens_otel.web.exchange import Page, PageRequest, Redirect, Site, read_run_field, run_field, url
from agentlens_otel.web.filters import Filters, misspelt_filters
from agentlens_otel.web.pages.inbox_changes import cards

# How many of the newest results are ranked at a time.
RESULTS_AT_A_TIME = 2000
ROWS = 40
PROBLEMS = 6
# The form names each run, and must stay within the size of a request.
_MARKED_AT_ONCE = 5000


def show(site: Site, request: PageRequest) -> Page:
    reader, dimensions = site.reader, site.config().dimensions
    filters = Filters.read(request, dimensions)
    page, evaluators = request.number("page", 1, 10_000), reader.rates.evaluators()
    if not evaluators and not reader.runs.exist():
        return Page("welcome.html", {"origin": request.origin, "site": site})
    trends = reader.rates.trends(filters.window, filters.slice, request.now)
    every = sorted(trends.latest(filters["version"]), key=_worst_first)
    latest = [each for each in every if not each.total.only_classifies]
    problem = reader.problems.get(filters["problem"])
    worst = latest[0].version.evaluator if latest else ""
    charted = filters["evaluator"] or (problem.evaluator if problem else worst)
    shown = [each for each in trends.of(charted, filters["version"]) if not each.total.only_classifies]
    inbox = find(site, filters, RESULTS_AT_A_TIME)
    page = min(page, max(1, -(-len(inbox.runs) // ROWS)))
    choices = {"evaluator": evaluators} | {
        name: trends.values.get(name, []) for name in ("service", "agent", *filters.dimensions)
    }
    batch = request.text("handled")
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
            **cards(site, filters, every, request),
            "trend": shown[0] if shown else None,
            "chart": lay_out_chart(trends, shown),
            "alarms": [alarm for alarm in reader.rates.alarms() if alarm.state == "raised"],
            "scopes": {each.version[:2]: each.version.scope for each in trends.each},
            "obstacles": reader.status.obstacles(filters.window, filters["service"], request.now),
            "lost_complaints": reader.inbox.complaints_without_run(filters.window),
            "batch": batch,
            "just_handled": batch and reader.inbox.marked_together(batch),
            "this_view": url("/", filters.given, page=page > 1 and page),
            "all_runs": [quote(run_field(run.key), safe=":") for run in inbox.runs[:_MARKED_AT_ONCE]],
            "problems": reader.problems.list(
                filters.window,
                where=filters.slice,
                evaluator=filters["evaluator"],
                examples=2,
                examples_for=PROBLEMS,
            ),
            "problem": problem,
            "rows": reader.inbox.rows(inbox.runs[(page - 1) * ROWS : page * ROWS]),
            "total": len(inbox.runs),
            "conversations": sum(each.is_conversation for each in inbox.runs),
            "page": page,
            "older": inbox.more_before_ms and _older(filters, inbox.more_before_ms),
            "in_dataset": reader.dataset.size(),
            "is_indexing": bool(filters["q"]) and reader.inbox.is_search_behind(),
            "NONE": NONE,
            "PROBLEMS": PROBLEMS,
            "ROWS": ROWS,
            "RESULTS_AT_A_TIME": RESULTS_AT_A_TIME,
        },
    )


def _worst_first(trend: Trend) -> tuple[bool, float, bool]:
    rate = trend.total.judge_rate
    return rate is None, rate.estimate if rate else 1, not trend.version.is_judge


def find(site: Site, filters: Filters, about: int) -> Inbox:
    return site.reader.inbox.find(
        filters.result_filter,
        about,
        criterion=filters["criterion"],
        tool=filters["tool"],
        worst_first=filters["sort"] != "newest",
        with_complaints=filters.adds_complaints,
    )


def _older(filters: Filters, before_ms: int) -> str:
    since = filters.window.since
    return url("/", {**filters.given, "since": "", "from": since and int(since * 1000), "to": before_ms})


def mark(site: Site, request: PageRequest) -> Redirect:
    """Marks the runs that the form names: those ticked or, in `all`, every one that its page had found."""
    action, everything = request.text("action"), request.text("all")
    if action not in MARK_ACTIONS:
        raise InputError(unknown_name("action", action[:40], MARK_ACTIONS))
    keys = [read_run_field(unquote(each)) for each in everything.split()] or request.runs
    if request.text("with_turns") and MARK_ACTIONS[action][0] == "dataset":
        keys = site.reader.conversations.with_failed_conversations(keys)
    batch = token_hex(8) if everything and action == "handle" else None
    site.actions.mark(action, keys, request.now, batch)
    back = request.back
    return Redirect(f"{back}{'&' if '?' in back else '?'}handled={batch}" if batch else back)


def undo(site: Site, request: PageRequest) -> Redirect:
    site.actions.undo_marks(request.text("batch"))
    return Redirect(request.back)
