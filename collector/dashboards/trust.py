"""Trust and cost: whether to believe the judges, and what they cost."""

from grafana_foundation_sdk.builders import dashboard, table, timeseries

from collector.dashboards import layout
from collector.dashboards.layout import PERCENT, USD, figure, graph, inbox, judge_page
from collector.dashboards.promql import (
    EVALUATOR,
    INSTRUMENT,
    SERVICE,
    increase,
    per_minute,
    stored,
    with_scope,
)

_PER_SERVICE = (*INSTRUMENT, "service")
_YES_OR_NO = "bool_yes_no"


def build(triage_url: str) -> dashboard.Dashboard:
    board = layout.new_dashboard("agentlens-trust", "Trust and cost", triage_url)
    board.with_row(dashboard.Row("Agreement with people"))
    board.with_panel(_calibration()).with_panel(_agreement()).with_panel(_labels()).with_panel(_rates())
    board.with_row(dashboard.Row("Regression alarm")).with_panel(_alarms()).with_panel(_evidence())
    _add_cost(board.with_row(dashboard.Row("Cost, all services")))
    return board


def _of_judge(metric: str, *matchers: str) -> str:
    return stored(metric, EVALUATOR, *matchers, by=INSTRUMENT)


def _of_service(metric: str, *matchers: str) -> str:
    return stored(metric, SERVICE, EVALUATOR, *matchers, by=_PER_SERVICE)


def _calibration() -> table.Panel:
    columns = {
        "Labelled runs": _of_judge("calibration_labels"),
        "Ready to gate": _of_judge("calibration_ready"),
        "Waiting for review": _of_judge("labels_waiting"),
    }
    description = "Over all stored labels of all services, as `agentlens-otel calibrate` gives it."
    panel = layout.listing("Calibration", description, columns, {"Ready to gate": _YES_OR_NO})
    return panel.height(6).data_links([judge_page("__data.fields")])


def _agreement() -> timeseries.Panel:
    queries = {
        f"{name}: {{{{evaluator}}}} {{{{version}}}}": _of_judge(f"calibration_{name}", 'bound="estimate"')
        for name in ("kappa", "spearman")
    }
    description = "Cohen's kappa for pass or fail labels, Spearman's correlation for scores. 0 is chance."
    panel = graph("Agreement", description, queries, unit="none").min(-1).max(1)
    return panel.no_value("Label some runs on the review page").data_links([judge_page()])


def _labels() -> timeseries.Panel:
    queries = {"{{service}}: {{evaluator}} {{version}}": _of_service("labels_counted")}
    panel = graph("Labels behind the corrected rate", "Drawn labels on the last 7 days' runs.", queries)
    return panel.data_links([layout.page("Label runs", "/review")])


def _rates() -> table.Panel:
    rates = {
        "Judge's rate": _of_service("pass_rate_judge", 'bound="estimate"'),
        "Corrected": _of_service("pass_rate_corrected", 'bound="estimate"'),
        "Corrected, low": _of_service("pass_rate_corrected", 'bound="low"'),
        "Corrected, high": _of_service("pass_rate_corrected", 'bound="high"'),
        "Skipped": _of_service("report_skipped_share"),
    }
    counts = {
        "Verdicts": _of_service("report_judged"),
        "Labels": _of_service("labels_counted"),
        "Labels to halve the interval": _of_service("labels_to_halve"),
    }
    return layout.listing(
        "Pass rates over 7 days",
        "The gap between the judge's rate and the corrected one is the judge's bias. "
        "`scope` says what they are rates of.",
        {name: with_scope(query) for name, query in (rates | counts).items()},
        dict.fromkeys(rates, PERCENT),
    ).data_links([inbox(*_PER_SERVICE, source="__data.fields")])


def _alarms() -> table.Panel:
    columns = {
        "Raised": _of_service("alarm_raised"),
        "Learning its floor": _of_service("alarm_warming_up"),
        "Floor": _of_service("alarm_floor"),
    }
    units = {"Raised": _YES_OR_NO, "Learning its floor": _YES_OR_NO, "Floor": PERCENT}
    panel = layout.listing("Alarms", "Raised until acknowledged, or a week without verdicts.", columns, units)
    return panel.span(12).data_links([inbox(*_PER_SERVICE, source="__data.fields")])


def _evidence() -> timeseries.Panel:
    queries = {"{{service}}: {{evaluator}} {{version}}": _of_service("alarm_evidence")}
    panel = graph("Evidence of a regression", "The alarm is raised when this reaches 20.", queries)
    return panel.axis_soft_max(20).data_links([inbox(*_PER_SERVICE)])


def _add_cost(board: dashboard.Dashboard) -> None:
    spent, limit = stored("budget_spent_usd"), stored("budget_limit_usd")
    cost, calls, hits = (
        increase(f"judge_{name}_total", EVALUATOR, over="$__range")
        for name in ("cost_usd", "calls", "cache_hits")
    )
    by_model = ("evaluator", "judge_model")
    for panel in (
        figure(
            "Budget used today", "Since midnight UTC.", {"used": f"{spent} / {limit}"}, unit=PERCENT, width=6
        ).no_value("No budget"),
        figure("Cost", "In this time range, where the price is known.", {"cost": cost}, unit=USD, width=6),
        figure("Judge calls", "In this time range.", {"calls": calls}, width=6),
        figure(
            "Cache hits", "Verdicts in this time range that cost no call.", {"hits": hits}, width=6
        ).no_value("0"),
        graph(
            "Spend against budget",
            "All judges, since midnight UTC.",
            {"spent": spent, "budget": limit},
            unit=USD,
        ),
        graph(
            "Cost per $window",
            "Only models with a known price.",
            {"{{evaluator}} {{judge_model}}": increase("judge_cost_usd_total", EVALUATOR, by=by_model)},
            unit=USD,
        ),
        graph(
            "Calls and cache hits a minute",
            "Equal content is judged once.",
            {
                "calls: {{evaluator}}": per_minute("judge_calls_total", EVALUATOR, by=("evaluator",)),
                "hits: {{evaluator}}": per_minute("judge_cache_hits_total", EVALUATOR, by=("evaluator",)),
            },
        ),
        graph(
            "Tokens a minute",
            "Compare with the provider's rate limit.",
            {
                "{{judge_model}} {{direction}}": per_minute(
                    "judge_tokens_total", EVALUATOR, by=("judge_model", "direction")
                )
            },
        ),
    ):
        board.with_panel(panel)
