"""The links of the dashboards and alert rules, filled in from a real scrape and opened."""

import json
import re
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

from tests.collector.shipped import alert_rules, dashboards
from tests.support import replies
from tests.support.judged_store import cli_json
from tests.support.pages import ServeWithPages
from tests.support.traces import TraceBuilder

SERVICE = "shop & co/eu"
_SLOT = re.compile(r"\$\{(?:[\w.]+\.)?(\w+)(?::percentencode)?\}|\{\{ urlquery \$labels\.(\w+) \}\}")


def links():
    """Each without its base URL."""
    panels = re.findall(r'"url": "\$\{triage_url:raw\}([^"]*)"', json.dumps(dashboards()))
    alerts = [
        text.partition("}}")[2]
        for rule in alert_rules()
        for name, text in rule["annotations"].items()
        if name in ("inbox", "page")
    ]
    return sorted({*panels, *alerts})


def labels_of_the_missed_criterion(serve):
    [sample] = (
        sample
        for family in text_string_to_metric_families(serve.get("/metrics"))
        for sample in family.samples
        if sample.name == "agentlens_criteria_weighted_total"
        and sample.labels["outcome"] == "fail"
        and sample.value
    )
    return sample.labels


def test_every_link_opens_on_the_runs_that_it_is_about(judge_server):
    judge_server.script = lambda prompt: replies.verdict("fail" if "Says sorry" in prompt else "pass", "So.")
    evaluators = [{"llm_checklist": {"criteria": ["Says sorry, & means it", "Gives the amount"]}}]
    with ServeWithPages({"judge": judge_server.settings, "evaluators": evaluators}) as serve:
        serve.send(TraceBuilder().run("The one"), service=SERVICE, resource={"service.version": "1.0+eu"})
        serve.settle()
        now = int(serve.clock.now * 1000)
        values = labels_of_the_missed_criterion(serve) | {"__from": now - 3_600_000, "__to": now + 1000}
        values["problem"] = cli_json("problems")[0]["id"]
        paths = [_SLOT.sub(lambda slot: quote(str(values[slot[1] or slot[2]])), link) for link in links()]
        pages = {path: serve.read(path.partition("#")[0]) for path in paths}

    assert {path.partition("?")[0] for path in pages} == {"/", "/judge", "/problems", "/review", "/status"}
    assert any("criterion=" in path for path in pages)
    for path, page in pages.items():
        assert not re.search("was ignored|has that value", page), path
        assert ("The one" in page) or not re.match(r"/\?(?!.*outcome=(error|skipped))", path), path
        assert values["version"] in path or not path.startswith("/judge?"), path
