"""How far one judge version can be believed, and what it costs."""

from agentlens_otel.calibration.calibration import FIGURE_NAMES, figure_text
from agentlens_otel.calibration.display import measured
from agentlens_otel.reporting.display import alarm_text
from agentlens_otel.trust.agreement import spelled
from agentlens_otel.web.chart import lay_out_chart
from agentlens_otel.web.exchange import Page, PageRequest, Site
from agentlens_otel.web.filters import Filters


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
    values = {
        "judges": judges,
        "filters": filters,
        "trend": next(iter(trends.of(evaluator, version)), None),
        "chart": lay_out_chart(trends, trends.of(evaluator)),
        "calibration": evidence.calibration,
        "confusion": evidence.confusion,
        "waiting": evidence.waiting,
        "audit": evidence.audit,
        "alarms": sorted(alarms, key=lambda alarm: alarm.state != "raised"),
        "balance": reader.status.spend(request.now),
        "budget": config.sampling.budget_usd_per_day,
        "tallies": reader.status.tallies(filters.window),
        "FIGURE_NAMES": FIGURE_NAMES,
        "figure_text": figure_text,
        "alarm_text": alarm_text,
        "measured": measured,
        "spelled": spelled,
    }
    return Page("judge.html", values)
