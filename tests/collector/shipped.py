"""The files in collector/, read as the programs that use them would."""

import json
import re
import subprocess
from typing import NamedTuple

import promql_parser

from agentlens_otel.config.yaml_file import read_yaml
from tests.support.needs import PROJECT, program

COLLECTOR = PROJECT / "collector"
DASHBOARDS = COLLECTOR / "grafana" / "dashboards"
ALERTS = COLLECTOR / "prometheus" / "alerts.yml"
_VARIABLES = dict.fromkeys(("job", "service", "evaluator", "version"), ".*") | dict.fromkeys(
    ("window", "__range", "__rate_interval"), "1h"
)


class Query(NamedTuple):
    panel: dict
    legend: str
    template: str

    def __str__(self):
        return f"{self.panel['title']}: {self.legend}"

    @property
    def expr(self):
        return interpolate(self.template)


def interpolate(template, **chosen):
    """With every filter on All, unless chosen."""
    return re.sub(r"\$(\w+)", lambda found: (_VARIABLES | chosen)[found[1]], template)


def dashboards():
    return [json.loads(path.read_bytes()) for path in sorted(DASHBOARDS.glob("*.json"))]


def queries():
    panels = (panel for dashboard in dashboards() for panel in dashboard["panels"])
    return [
        Query(panel, target["legendFormat"], target["expr"])
        for panel in panels
        for target in panel.get("targets", ())
    ]


def alert_rules():
    return [rule for group in read_yaml(ALERTS)["groups"] for rule in group["rules"]]


def selectors(expr):
    """Each metric selector of a query, with the nearest aggregation around it."""

    def visit(node, aggregation):
        if isinstance(node, promql_parser.VectorSelector):
            yield node, aggregation
        if isinstance(node, promql_parser.AggregateExpr):
            aggregation = node
        children = [getattr(node, name, None) for name in ("lhs", "rhs", "expr", "vector_selector")]
        for child in filter(None, [*children, *getattr(node, "args", ())]):
            yield from visit(child, aggregation)

    return list(visit(promql_parser.parse(expr), None))


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
