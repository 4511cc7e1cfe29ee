"""Problems, categories and conversations: why runs fail, what they are about, and how whole talks go."""

from grafana_foundation_sdk.builders import dashboard, table, timeseries

from collector.dashboards import layout
from collector.dashboards.layout import PERCENT, graph, inbox
from collector.dashboards.promql import (
    EVALUATOR,
    INSTRUMENT,
    SERVICE,
    increase,
    pass_rate,
    per_minute,
    stored,
    with_scope,
)

_BOUNDS = {"Share": "estimate", "Low": "low", "High": "high"}
_OF = "{{evaluator}} {{version}}, of {{scope}}s"
_BY_ID = "A problem goes by its id, because its name comes from users' text. Click it for the name."


def build(triage_url: str) -> dashboard.Dashboard:
    board = layout.new_dashboard("agentlens-findings", "Problems, categories and conversations", triage_url)
    board.with_row(dashboard.Row("Problems, all services")).with_panel(_problems()).with_panel(
        _problem_shares()
    )
    board.with_row(dashboard.Row("Categories")).with_panel(_categories()).with_panel(_category_shares())
    board.with_row(dashboard.Row("Conversations"))
    for panel in _conversations():
        board.with_panel(panel)
    return board


def _of_problem(metric: str, *matchers: str) -> str:
    return with_scope(stored(metric, EVALUATOR, *matchers, by=(*INSTRUMENT, "problem")))


def _problem_page(source: str) -> dashboard.DashboardLink:
    evaluator, problem = (f"${{{source}.{label}:percentencode}}" for label in ("evaluator", "problem"))
    return layout.page("Open the problem", f"/problems?evaluator={evaluator}&since=24h#problem-{problem}")


def _problems() -> table.Panel:
    shares = {name: _of_problem("problem_share", f'bound="{bound}"') for name, bound in _BOUNDS.items()}
    description = (
        "Each one's share of its evaluator's runs or conversations, as `scope` says, with a 95% interval. "
        f"Failures are those seen, unweighted. {_BY_ID}"
    )
    columns = shares | {"Failures": _of_problem("problem_failures")}
    panel = layout.listing(
        "Open problems over 24 hours", description, columns, dict.fromkeys(shares, PERCENT)
    )
    return panel.span(12).no_value("-").data_links([_problem_page("__data.fields")])


def _problem_shares() -> timeseries.Panel:
    queries = {"{{problem}}: " + _OF: _of_problem("problem_share", 'bound="estimate"')}
    panel = graph("Share of each problem", f"Each point covers the 24 hours before it. {_BY_ID}", queries)
    return panel.unit(PERCENT).no_value("No open problem").data_links([_problem_page("__field.labels")])


def _categories() -> table.Panel:
    by = (*INSTRUMENT, "service", "category")
    shares = {
        name: with_scope(stored("category_share", SERVICE, EVALUATOR, f'bound="{bound}"', by=by))
        for name, bound in _BOUNDS.items()
    }
    description = (
        "Each one's share of the classified runs or conversations, as `scope` says, with a 95% interval."
    )
    return layout.listing("Categories over 7 days", description, shares, dict.fromkeys(shares, PERCENT)).span(
        12
    )


def _category_shares() -> timeseries.Panel:
    part, whole = (
        increase("categories_weighted_total", SERVICE, EVALUATOR, by=by)
        for by in ((*INSTRUMENT, "category"), INSTRUMENT)
    )
    share = with_scope(f"{part} / on ({', '.join(INSTRUMENT)}) group_left () ({whole} > 0)")
    description = "Of what was classified in the window, each weighted by 1 / its chance of being sampled."
    panel = graph("Share of each category", description, {"{{category}}: " + _OF: share}, unit=PERCENT)
    return panel.no_value("No evaluator gives a category")


def _conversations() -> list[timeseries.Panel]:
    rate = with_scope(pass_rate(SERVICE, EVALUATOR), 'scope="conversation"')
    ended = per_minute("conversations_total", SERVICE, by=("decision",))
    panels = [
        graph(
            "Pass rate of conversations",
            "Weighted for sampling. A conversation that resumes keeps its first verdict here.",
            {_OF: rate},
            unit=PERCENT,
            width=8,
        ).data_links([inbox(*INSTRUMENT)]),
        graph(
            "Conversations ended a minute",
            "By what became of each when it was first idle.",
            {"{{decision}}": ended},
            width=8,
        ),
        graph(
            "Open conversations",
            "Not idle yet, in all services.",
            {"open": stored("conversations_open")},
            width=8,
        ),
    ]
    return [panel.no_value("No judge looks at conversations") for panel in panels]
