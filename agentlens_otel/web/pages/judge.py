"""How far one judge version can be believed, and what it costs."""

from agentlens_otel.calibration.audit import latest_audit
from agentlens_otel.calibration.calibration import FIGURE_NAMES, calibrate_verdicts, figure_text
from agentlens_otel.calibration.display import measured
from agentlens_otel.reporting.alarms import current_alarms
from agentlens_otel.reporting.display import alarm_text
from agentlens_otel.store.labels import Draws, Labels
from agentlens_otel.store.ledger import Ledger
from agentlens_otel.store.rates import tallies
from agentlens_otel.trust.agreement import spelled
from agentlens_otel.web.chart import draw_chart
from agentlens_otel.web.exchange import Page, Site, Visit
from agentlens_otel.web.filters import Filters
from agentlens_otel.web.pages.judges import choose_judge
from agentlens_otel.web.trends import read_trends


def show(site: Site, visit: Visit) -> Page:
    db, filters = site.db, Filters.read(visit, site.config.dimensions)
    judges = choose_judge(db, filters)
    if judges is None:
        return Page("no_judge.html", {"title": "Judge"})
    evaluator, version = judges.chosen[:2]
    trends = read_trends(db, filters, visit.now)
    labels, verdicts = Labels(db).by_run(evaluator), Labels(db).verdicts(evaluator).get(version, {})
    calibration = by_outcome = calibrate_verdicts(labels, verdicts)
    if calibration and calibration.agreement.kind == "ordinal":
        # A graded judge's false passes matter too.
        ungraded = {key: [each._replace(scale=None) for each in given] for key, given in labels.items()}
        by_outcome = calibrate_verdicts(ungraded, verdicts)
    alarms = [each for each in current_alarms(db, evaluator=evaluator) if each.version == version]
    values = {
        "judges": judges,
        "filters": filters,
        "trend": next(iter(trends.of(evaluator, version)), None),
        "chart": draw_chart(trends, trends.of(evaluator)),
        "calibration": calibration,
        "confusion": by_outcome and by_outcome.agreement.details["confusion"],
        "waiting": Draws(db, evaluator, version).count_waiting(),
        "audit": latest_audit(db, evaluator, version),
        "alarms": sorted(alarms, key=lambda alarm: alarm.state != "raised"),
        "balance": Ledger(db).balance(visit.now),
        "budget": site.config.sampling.budget_usd_per_day,
        "tallies": tallies(db, filters.window),
        "FIGURE_NAMES": FIGURE_NAMES,
        "figure_text": figure_text,
        "alarm_text": alarm_text,
        "measured": measured,
        "spelled": spelled,
    }
    return Page("judge.html", values)
