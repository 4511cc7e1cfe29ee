"""Judge scores: how good the answers are."""

from grafana_foundation_sdk.builders import dashboard, heatmap, table, timeseries
from grafana_foundation_sdk.models.dashboard import VariableHide
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from collector.dashboards import layout, promql
from collector.dashboards.layout import PERCENT, band, graph, inbox
from collector.dashboards.promql import (
    DECIDED,
    EVALUATOR,
    INSTRUMENT,
    SERVICE,
    VERSION,
    increase,
    pass_rate,
    with_scope,
)

_CHOSEN = (SERVICE, EVALUATOR)
_NAME = "{{evaluator}} {{version}}, of {{scope}}s"
_WEIGHTED = "Each verdict is weighted by 1 / its chance of being sampled."


def build(triage_url: str) -> dashboard.Dashboard:
    board = layout.new_dashboard("agentlens-scores", "Judge scores", triage_url)
    board.with_variable(_judge_versions())
    board.with_panel(_summary()).with_panel(_pass_rate_by("Pass rate")).with_panel(_mean_score())
    board.with_row(dashboard.Row("Where it fails"))
    for label in ("service", "agent", "release"):
        board.with_panel(_pass_rate_by(f"Pass rate by {label}", label))
    board.with_panel(_criteria())
    board.with_row(dashboard.Row("${version:text} ${version:raw}").repeat("version"))
    return board.with_panel(_weighted()).with_panel(_heatmap()).with_panel(_corrected())


def _judge_versions() -> dashboard.QueryVariable:
    """A row is repeated for each. Its text is the evaluator's name, and its value the version."""
    seen = increase("evaluations_total", *_CHOSEN, 'judge_model!=""', by=INSTRUMENT, over="$__range")
    return (
        layout.query_variable("version", f"query_result({seen})")
        .regex('/evaluator="(?<text>[^"]+)".*version="(?<value>[^"]+)"/')
        .multi(True)
        .hide(VariableHide.HIDE_VARIABLE)
    )


def _summary() -> table.Panel:
    def count(*matchers: str) -> str:
        return f"round({increase('evaluations_total', *_CHOSEN, *matchers, by=INSTRUMENT, over='$__range')})"

    def weight(*matchers: str) -> str:
        return increase("evaluations_weighted_total", *_CHOSEN, *matchers, by=INSTRUMENT, over="$__range")

    skipped = weight('outcome="skipped"')
    columns = {
        "Pass rate": pass_rate(*_CHOSEN, over="$__range"),
        "Verdicts": count(DECIDED),
        "Failed": count('outcome="fail"'),
        "Errors": count('outcome="error"'),
        "Skipped": f"{skipped} / ({weight()} > 0)",
    }
    description = f"{_WEIGHTED} Errors and skips are outside the pass rate. `scope` says what it is of."
    columns = {name: with_scope(query) for name, query in columns.items()}
    return layout.listing(
        "Evaluators in this time range", description, columns, {"Pass rate": PERCENT, "Skipped": PERCENT}
    ).data_links([inbox(*INSTRUMENT, source="__data.fields")])


def _pass_rate_by(title: str, *labels: str) -> timeseries.Panel:
    name = "".join(f"{{{{{label}}}}}: " for label in labels) + _NAME
    panel = graph(title, _WEIGHTED, {name: with_scope(pass_rate(*_CHOSEN, by=labels))}, unit=PERCENT)
    return panel.data_links([inbox(*INSTRUMENT, *labels)])


def _mean_score() -> timeseries.Panel:
    scores = increase("evaluation_score_weighted_total", *_CHOSEN, by=INSTRUMENT)
    weight = increase("evaluations_weighted_total", *_CHOSEN, DECIDED, by=INSTRUMENT)
    panel = graph("Mean score", _WEIGHTED, {_NAME: with_scope(f"{scores} / ({weight} > 0)")}, unit="none")
    return panel.max(1).data_links([inbox(*INSTRUMENT)])


def _criteria() -> timeseries.Panel:
    rate = promql.share("pass", "criteria_weighted_total", *_CHOSEN, by=(*INSTRUMENT, "criterion"))
    panel = graph(
        "Pass rate by criterion", _WEIGHTED, {"{{criterion}}: " + _NAME: with_scope(rate)}, unit=PERCENT
    )
    return panel.no_value("No judge has several criteria").data_links([inbox(*INSTRUMENT, "criterion")])


def _weighted() -> timeseries.Panel:
    return band(
        "Weighted pass rate",
        f"Of runs or conversations, as in the table above, with its 95% interval. {_WEIGHTED} "
        "The judge's own mistakes are not corrected.",
        pass_rate(*_CHOSEN, VERSION),
        *promql.pass_rate_band(*_CHOSEN, VERSION),
        width=12,
    ).data_links([inbox(*INSTRUMENT)])


def _heatmap() -> heatmap.Panel:
    buckets = increase(
        "evaluation_score_bucket", *_CHOSEN, VERSION, by=("le", "version"), over="$__rate_interval"
    )
    (target,) = layout.targets({"{{le}}": buckets})
    return (
        heatmap.Panel()
        .title("Scores")
        .description("Judged runs by score. Unweighted, so runs that a rule samples more show more.")
        .datasource(layout.PROMETHEUS)
        .with_target(target.format(PromQueryFormat.HEATMAP))
        .span(12)
        .height(8)
        .max_data_points(60)
        .calculate(False)
        .color(heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Blues").steps(64))
        .links([inbox()])
    )


def _corrected() -> timeseries.Panel:
    by = (*INSTRUMENT, "service")
    estimate, low, high = (
        promql.stored("pass_rate_corrected", *_CHOSEN, VERSION, f'bound="{bound}"', by=by)
        for bound in ("estimate", "low", "high")
    )
    description = "The share of 7 days' runs or conversations that people would pass, with its 95% interval."
    return (
        band("Corrected pass rate: $service", description, estimate, low, high, width=24)
        .repeat("service")
        .repeat_direction("h")
        .max_per_row(3)
        .no_value("Label some runs on the review page")
        .data_links([inbox(*by), layout.judge_page()])
    )
