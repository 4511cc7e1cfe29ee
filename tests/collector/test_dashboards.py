import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from agentlens_otel.trust.rates import judge_rate, sums_of
from collector.dashboards.__main__ import main
from tests.collector.shipped import DASHBOARDS, alert_rules, dashboards, promtool, queries, selectors

EXPRESSIONS = [pytest.param(query.expr, id=str(query)) for query in queries()] + [
    pytest.param(rule["expr"], id=rule["alert"]) for rule in alert_rules()
]


def build(*options):
    assert CliRunner().invoke(main, ["--out", "built", *options], catch_exceptions=False).exit_code == 0
    return texts(Path("built"))


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_committed_json_is_current():
    assert build() == texts(DASHBOARDS), "run: python -m collector.dashboards"


def test_links_follow_the_triage_url():
    for text in build("--triage-url", "https://lens.example/").values():
        variables = {each["name"]: each for each in json.loads(text)["templating"]["list"]}

        assert variables["triage_url"]["current"]["value"] == "https://lens.example"
        assert "localhost" not in text
        assert {url.partition("/")[0] for url in re.findall(r'"url": "(.*)"', text)} == {"${triage_url:raw}"}


@pytest.mark.parametrize("dashboard", dashboards(), ids=lambda dashboard: dashboard["uid"])
def test_every_variable_in_use_is_defined(dashboard):
    used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(dashboard)))

    assert used == {variable["name"] for variable in dashboard["templating"]["list"]}


@pytest.mark.parametrize("expr", EXPRESSIONS)
def test_counters_are_summed_and_gauges_are_not(expr):
    for selector, aggregation in selectors(expr):
        is_counter = selector.name.endswith(("_total", "_bucket"))
        in_memory = any(
            (each.name, each.value, str(each.op)) == ("spool", "", "MatchOp.Equal")
            for each in selector.matchers.matchers
        )

        assert str(aggregation.op) == ("sum" if is_counter or in_memory else "max"), selector.name


@pytest.mark.parametrize(
    "query", [query for query in queries() if query.panel["title"] != "Verdicts"], ids=str
)
def test_versions_are_never_merged(query):
    """Only the funnel's count of verdicts, which is no score, goes across versions."""
    for selector, aggregation in selectors(query.expr):
        if re.match(
            "agentlens_(evaluation|criteri|pass_rate|report|labels|calibration|alarm|categor|problem)",
            selector.name,
        ):
            assert "version" in aggregation.modifier.labels


def assert_gives(title, legend, series, expected):
    """`series` holds each one's values, a minute apart. The query is asked after an hour."""
    (query,) = (each for each in queries() if (each.panel["title"], each.legend) == (title, legend))
    check = {
        "expr": f"sum(round(1000 * ({query.expr})))",
        "eval_time": "1h",
        "exp_samples": [{"labels": "{}", "value": round(1000 * expected)}],
    }
    given = [{"series": f"agentlens_{name}", "values": values} for name, values in series.items()]
    case = {"interval": "1m", "input_series": given, "promql_expr_test": [check]}
    Path("case.yml").write_text(yaml.safe_dump({"tests": [case]}))
    promtool("test", "rules", "case.yml")


@pytest.mark.parametrize("replicas", [1, 10])
@pytest.mark.parametrize(
    "verdicts",
    [
        pytest.param([(True, 1)] * 16 + [(False, 1)] * 4, id="all judged"),
        pytest.param([(True, 0.1)] * 30 + [(False, 1)] * 20, id="failures sampled more"),
        pytest.param([(True, 0.5)] * 3, id="no failure"),
    ],
)
def test_the_band_is_the_interval_that_report_gives(verdicts, replicas):
    sums, series = sums_of(verdicts), {}
    for replica in range(replicas):
        for outcome, part in zip(("pass", "fail"), sums, strict=True):
            labels = f'{{instance="{replica}", evaluator="polite", version="v1", outcome="{outcome}"}}'
            for name, total in {"weighted": part.weight, "weight_squared": part.weight_squared}.items():
                series[f"evaluations_{name}_total{labels}"] = f"0x29 {total / replicas}x30"

    for bound, expected in judge_rate(*sums).to_json().items():
        assert_gives("Weighted pass rate", bound, series, expected)


@pytest.mark.parametrize(
    ("spools", "expected"),
    [
        pytest.param(["store"] * 3, 7, id="a shared spool counts once"),
        pytest.param(["1a", "2b", "3c"], 21, id="local spools add up"),
        pytest.param(["", ""], 14, id="span processors add up"),
        pytest.param(["store", "store", "1a", ""], 21, id="all kinds together"),
    ],
)
def test_open_traces(spools, expected):
    series = {f'traces_open{{instance="{n}", spool="{spool}"}}': "7x60" for n, spool in enumerate(spools)}

    assert_gives("Waiting", "open traces", series, expected)
