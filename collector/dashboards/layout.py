"""What the dashboards have in common: variables, links to the triage pages, and kinds of panel."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from collector.dashboards.promql import INSTRUMENT, SERVICE, series

PROMETHEUS = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
PERCENT = "percentunit"
USD = "currencyUSD"
_TAG = "agentlens"

# The name of a series or column, to its query.
Queries = Mapping[str, str]


def new_dashboard(uid: str, title: str, triage_url: str) -> dashboard.Dashboard:
    siblings = _link("AgentLens", model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    return (
        dashboard.Dashboard(f"AgentLens / {title}")
        .uid(uid)
        .tags([_TAG])
        .time("now-24h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(siblings.include_vars(True).keep_time(True))
        .link(inbox())
        .link(page("Review", "/review"))
        .link(page("Status", "/status"))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_filter("job", "agentlens_spans_received_total"))
        .with_variable(_filter("service", series("runs_total")))
        .with_variable(_filter("evaluator", series("evaluations_total", SERVICE)))
        .with_variable(
            dashboard.IntervalVariable("window")
            .label("Window")
            .description("How far back each point of a rate or a percentile looks")
            .values("5m,15m,1h,6h,1d")
            .current(_chosen("1h"))
        )
        .with_variable(
            dashboard.TextBoxVariable("triage_url")
            .label("Triage pages")
            .default_value(triage_url)
            .current(_chosen(triage_url))
        )
    )


def _chosen(value: str) -> model.VariableOption:
    return model.VariableOption(selected=True, text=value, value=value)


def query_variable(name: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .datasource(PROMETHEUS)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .include_all(True)
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )


def _filter(label: str, selector: str) -> dashboard.QueryVariable:
    """One value or all, because that is what the inbox can filter by."""
    return query_variable(label, f"label_values({selector}, {label})").label(label.title()).all_value(".*")


def _link(title: str, kind: model.DashboardLinkType) -> dashboard.DashboardLink:
    link = dashboard.DashboardLink(title).type(kind)
    # The SDK's default tucks the link away in a menu.
    link.build().placement = None  # type: ignore[assignment]
    return link


def page(title: str, path: str) -> dashboard.DashboardLink:
    return _link(title, model.DashboardLinkType.LINK).url("${triage_url:raw}" + path).target_blank(True)


def inbox(*labels: str, outcome: str = "fail", source: str = "__field.labels") -> dashboard.DashboardLink:
    """Filtered by these labels of what was clicked, and otherwise as the dashboard is."""
    filters = {name: f"${{{name}:percentencode}}" for name in ("service", "evaluator")} | {"outcome": outcome}
    filters |= {label: f"${{{source}.{label}:percentencode}}" for label in labels}
    query = "&".join(f"{name}={value}" for name, value in filters.items())
    return page("Open the inbox", f"/?{query}&from=${{__from}}&to=${{__to}}")


def judge_page(source: str = "__field.labels") -> dashboard.DashboardLink:
    query = "&".join(f"{label}=${{{source}.{label}:percentencode}}" for label in INSTRUMENT)
    return page("Open the judge page", f"/judge?{query}")


def targets(queries: Queries) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().datasource(PROMETHEUS).ref_id(letter).expr(query).legend_format(name).range()
        for letter, (name, query) in zip(ascii_uppercase, queries.items(), strict=False)
    ]


def _set(settings: Mapping[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(id_val=key, value=value) for key, value in settings.items()]


def graph(
    title: str, description: str, queries: Queries, *, unit: str = "short", width: int = 12
) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .targets([*targets(queries)])
        .span(width)
        .height(8)
        .unit(unit)
        .min(0)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
    )
    return panel.max(1) if unit == PERCENT else panel


def band(title: str, description: str, estimate: str, low: str, high: str, *, width: int) -> timeseries.Panel:
    """For one series: Grafana fills between two lines only by their exact names."""
    edge = {"custom.lineWidth": 0, "custom.showPoints": "never"}
    return (
        graph(title, description, {"estimate": estimate, "low": low, "high": high}, unit=PERCENT, width=width)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue"))
        .line_width(2)
        .override_by_name("low", _set(edge))
        .override_by_name("high", _set(edge | {"custom.fillBelowTo": "low", "custom.fillOpacity": 20}))
    )


def figure(title: str, description: str, queries: Queries, *, unit: str = "short", width: int) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .targets([target.instant() for target in targets(queries)])
        .span(width)
        .height(4)
        .unit(unit)
        .decimals(2 if unit == USD else 0)
        .color_mode(styles.BigValueColorMode.NONE)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def listing(title: str, description: str, columns: Queries, units: Mapping[str, str]) -> table.Panel:
    """A row for each set of labels, and a column for each query."""
    names = {f"Value #{letter}": name for letter, name in zip(ascii_uppercase, columns, strict=False)}
    organize = {"excludeByName": {"Time": True}, "renameByName": names}
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .targets([target.instant().format(PromQueryFormat.TABLE) for target in targets(columns)])
        .span(24)
        .height(8)
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organize))
    )
    for column, unit in units.items():
        panel.override_by_name(column, _set({"unit": unit}))
    return panel
