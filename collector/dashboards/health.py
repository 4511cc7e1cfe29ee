"""Pipeline health: where runs are lost or held up."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import dashboard, stat, timeseries

from collector.dashboards import layout
from collector.dashboards.layout import figure, graph
from collector.dashboards.promql import (
    DECIDED,
    EVALUATOR,
    INSTRUMENT,
    SERVICE,
    increase,
    open_traces,
    per_minute,
    quantile,
    stored,
)

_JUDGES = 'judge_model!=""'


def build(triage_url: str) -> dashboard.Dashboard:
    board = layout.new_dashboard("agentlens-health", "Pipeline health", triage_url)
    status = layout.page("Open the status page", "/status")
    rows: dict[str, Sequence[stat.Panel | timeseries.Panel]] = {
        "Funnel": [*_funnel(), *_flow()],
        "Queues and delay": _waiting(),
        "Errors": _errors(),
    }
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel.links([status]))
    return board


def _funnel() -> list[stat.Panel]:
    steps = [
        ("Spans", "Taken in, from all services.", ["spans_received_total"]),
        ("Runs", "Assembled and checked.", ["runs_total", SERVICE]),
        ("Sampled", "Runs queued for the judges.", ["runs_total", SERVICE, 'decision="sampled"']),
        (
            "Verdicts",
            "One for each judge of a run.",
            ["evaluations_total", SERVICE, EVALUATOR, _JUDGES, DECIDED],
        ),
    ]
    return [
        figure(title, f"{meaning} In this time range.", {title: increase(*counter, over="$__range")}, width=6)
        for title, meaning, counter in steps
    ]


def _flow() -> list[timeseries.Panel]:
    results = per_minute("evaluations_total", SERVICE, EVALUATOR, _JUDGES, by=(*INSTRUMENT, "outcome"))
    return [
        graph(
            "Intake a minute",
            "All services. A trace without a GenAI span holds no run.",
            {
                "spans": per_minute("spans_received_total"),
                "log records": per_minute("logs_received_total"),
                "traces without GenAI spans": per_minute("traces_ignored_total"),
            },
            width=8,
        ),
        graph(
            "Runs a minute, by decision",
            "no_content: capture is off. over_budget: the day's money is short. shed: the queue is full.",
            {"{{decision}}": per_minute("runs_total", SERVICE, by=("decision",))},
            width=8,
        ),
        graph(
            "Judges' results a minute",
            "Unweighted, so this is not a pass rate.",
            {"{{outcome}}: {{evaluator}} {{version}}": results},
            width=8,
        ).data_links([layout.inbox(*INSTRUMENT, "outcome")]),
    ]


def _waiting() -> list[timeseries.Panel]:
    def percentiles(histogram: str) -> layout.Queries:
        return {
            f"p{percent} {{{{evaluator}}}}": quantile(percent / 100, histogram, EVALUATOR, by=("evaluator",))
            for percent in (50, 95)
        }

    queues = {
        "open traces": open_traces(),
        "judge jobs": stored("jobs_pending"),
        "exports": stored("export_pending"),
    }
    return [
        graph(
            "Waiting", "If judge jobs keep growing, raise judge.concurrency or sample less.", queues, width=8
        ),
        graph(
            "Delay",
            "From a run's assembly to its verdict.",
            percentiles("verdict_delay_seconds"),
            unit="s",
            width=8,
        ),
        graph(
            "Judge latency",
            "How long the model takes.",
            percentiles("judge_duration_seconds"),
            unit="s",
            width=8,
        ),
    ]


def _errors() -> list[timeseries.Panel]:
    judge_errors = per_minute("judge_errors_total", EVALUATOR, by=("evaluator", "error_type"))
    panels = [
        graph(
            "Judge errors a minute",
            "Attempts without a verdict, including those that are retried.",
            {"{{evaluator}} {{error_type}}": judge_errors},
        ).data_links([layout.inbox("evaluator", outcome="error")]),
        graph(
            "Export errors a minute",
            "A failed export is retried. A dropped one is lost.",
            {
                "failed: {{signal}}": per_minute("export_failures_total", by=("signal",)),
                "dropped: {{signal}}": per_minute("export_dropped_total", by=("signal",)),
            },
        ),
        graph(
            "Requests refused a minute",
            "Senders retry after overload and store, and after no other reason.",
            {"{{reason}}": per_minute("requests_refused_total", by=("reason",))},
        ),
        graph(
            "Spans left out a minute",
            "If many are late, raise assembly.settle.",
            {fate: per_minute(f"spans_{fate}_total") for fate in ("late", "duplicate", "rejected", "shed")},
        ),
    ]
    return [panel.no_value("None") for panel in panels]
