"""How far one judge version can be believed, and what it costs."""

from agentlens_otel.calibration.display import measured
from agentlens_otel.calibration.wording import FIGURE_MEANINGS, FIGURE_NAMES, figure_text, requirement
from agentlens_otel.datasets.halves import is_held_out
from agentlens_otel.reading import HOUR, Window
from agentlens_otel.reporting.display import alarm_text
from agentlens_otel.trust.agreement import spelled
from agentlens_otel.web.chart import lay_out_chart
from agentlens_otel.web.exchange import Page, PageRequest, Site
from agentlens_otel.web.filters import Filters

_PER_PAGE = 25


def show(site: Site, request: PageRequest) -> Page:
    reader, config = site.reader, site.config()
    filters = Filters.read(request, config.dimensions)
    judges = reader.judges.choose(filters["evaluator"], filters["version"])
    if judges is None:
        return Page("no_judge.html", {"title": "Judge"})
    evaluator, version = judges.chosen.evaluator, judges.chosen.version
    trends = reader.rates.trends(filters.window, filters.slice, request.now)
    evidence = reader.judges.evidence(judges.chosen)
    alarms = [each for each in reader.rates.alarms(evaluator=evaluator) if each.version == version]
    found = evidence.calibration.disagreements if evidence.calibration else []
    page = min(request.number("page", 1, 10**6), max(1, -(-len(found) // _PER_PAGE)))
    shown = found[(page - 1) * _PER_PAGE : page * _PER_PAGE]
    balance, budget = reader.status.spend(request.now), config.sampling.budget_usd_per_day
    # Tallies go by the hour, and the budget starts afresh at midnight.
    lately = reader.status.tallies(Window(request.now // HOUR * HOUR))
    values = {
        "judges": judges,
        "filters": filters,
        "trend": next(iter(trends.of(evaluator, version)), None),
        "chart": lay_out_chart(trends, trends.of(evaluator)),
        "calibration": evidence.calibration,
        "labels": evidence.labels,
        "to_carry_over": evidence.to_carry_over,
        "disagreements": shown,
        "runs": reader.judges.runs_of(shown, judges.chosen.scope),
        "top": reader.judges.top_grade(judges.chosen, shown),
        "page": page,
        "has_more": page * _PER_PAGE < len(found),
        "history": reader.judges.history(evaluator, request.now),
        "is_over_budget": bool(lately.get("uncovered_seconds"))
        or (budget is not None and balance.spent_today >= budget),
        "over_budget_runs": lately.get("runs.over_budget", 0),
        "waiting": evidence.waiting,
        "audit": evidence.audit,
        "alarms": sorted(alarms, key=lambda alarm: alarm.state != "raised"),
        "balance": balance,
        "budget": budget,
        "tallies": reader.status.tallies(filters.window),
        "FIGURE_NAMES": FIGURE_NAMES,
        "FIGURE_MEANINGS": FIGURE_MEANINGS,
        "requirement": requirement,
        "figure_text": figure_text,
        "alarm_text": alarm_text,
        "measured": measured,
        "spelled": spelled,
        "is_held_out": is_held_out,
    }
    return Page("judge.html", values)
