"""A real Prometheus scrapes a real `serve`, and the dashboards, alerts and docs are held against it."""

import json
import math
import re
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml
from prometheus_client.parser import text_string_to_metric_families

from agentlens_otel.config.yaml_file import read_yaml
from agentlens_otel.review.judges import stored_judge
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.connect import connect
from tests.collector.reference import documented_metrics
from tests.collector.shipped import (
    ALERTS,
    COLLECTOR,
    alert_rules,
    dashboards,
    interpolate,
    queries,
    selectors,
)
from tests.support.needs import program
from tests.support.serve import PROTOBUF, ServeProcess
from tests.support.traces import TraceBuilder, otlp_request
from tests.support.waiting import eventually

TOKEN = "sesame"
SIGNED_IN = {"Authorization": f"Bearer {TOKEN}"}
RESOURCE = {"service.version": "1.4", "deployment.environment.name": "production"}
EVALUATORS = [
    {"llm_rubric": {"name": "helpful", "criteria": "Helps"}},
    {"llm_checklist": {"name": "manners", "criteria": ["Greets", "Signs off"]}},
    {"llm_classify": {"name": "mood", "categories": ["kind", "rude"], "fail_on": ["rude"]}},
    {"llm_pass_fail": {"name": "whole", "criteria": "Helps", "scope": "conversation"}},
    {"max_steps": 12},
]


def judge(prompt):
    if "GARBLED" in prompt:
        return "no verdict here"
    good = "RUDE" not in prompt
    return json.dumps(
        {
            "reasoning": "Scripted.",
            "category": "kind" if good else "rude",
            "score": 5 if good else 1,
            "verdict": "pass" if good else "fail",
        }
    )


class Prometheus:
    def __init__(self, address):
        self._address = address

    def get(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url) as response:
            return json.load(response)["data"]

    def query(self, expr):
        """The labels and value of each series that has a number."""
        found = [
            (each["metric"], float(each["value"][1])) for each in self.get("query", query=expr)["result"]
        ]
        return [(labels, value) for labels, value in found if math.isfinite(value)]

    def wait_for_scrape(self):
        now = time.time()
        eventually(lambda: self.query(f"timestamp(agentlens_spans_received_total) > {now}"))


@contextmanager
def prometheus_scraping(serve):
    """With the shipped configuration, but for the target, the paths and the pace."""
    config = read_yaml(COLLECTOR / "prometheus" / "prometheus.yml")
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [serve.url.removeprefix("http://")]}]
    job["authorization"]["credentials_file"] = "token"
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    Path("token").write_text(TOKEN)
    Path("prometheus.yml").write_text(yaml.safe_dump(config | {"rule_files": [str(ALERTS)]}))
    log = Path("prometheus.log")
    with log.open("w") as output:
        process = subprocess.Popen(
            [
                program("prometheus"),
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=tsdb",
                "--web.listen-address=127.0.0.1:0",
            ],
            stderr=output,
        )
    try:
        eventually(lambda: "ready to receive" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield Prometheus(re.search(r'"Listening on".* address=(\S+)', log.read_text())[1])
    finally:
        process.kill()
        process.wait()


def send_traffic(serve, name, repeats):
    """Passes, fails, a repeat for the cache, a judge's error and a bad request. Waits for the verdicts."""
    answers = [f"{tone} answer {name}" for tone in ("Kind", "RUDE")] * repeats
    for batch in (answers, [answers[0], f"GARBLED {name}"]):
        expected = len(serve.results()) + len(batch) * len(EVALUATORS)
        spans = [span for answer in batch for span in TraceBuilder().run(answer=answer)]
        body = otlp_request(spans, resource=RESOURCE).SerializeToString()
        assert serve.request("POST", "/v1/traces", body, PROTOBUF | SIGNED_IN).status == 200
        eventually(lambda expected=expected: len(serve.results()) == expected)
    assert serve.request("POST", "/v1/traces", b"not protobuf", PROTOBUF | SIGNED_IN).status == 400


def label(serve, evaluator, good, bad):
    """A few of the judged runs, so that more labels could still halve the interval."""
    with closing(connect(serve.config.store)) as db:
        queue = ReviewQueue(db, evaluator, stored_judge(db, evaluator, None).version)
        queue.draw(60)
        for tone, text in {"Kind": good, "RUDE": bad}.items():
            for item in [each for each in queue.waiting(60) if tone in each.run.output][:3]:
                queue.label(item.key, text, time.time())


def test_prometheus_scrapes_serve(judge_server, backend, monkeypatch):
    monkeypatch.setenv("AGENTLENS_TOKEN", TOKEN)
    judge_server.script = judge
    backend.status = lambda signal, request: 404 if signal == "logs" else 200
    settings = {
        "judge": judge_server.settings | {"price": {"input": 1, "output": 2}},
        "evaluators": [*EVALUATORS, {"no_error": {"when": {"service": "another"}}}],
        "sampling": {"rate": 1, "budget_usd_per_day": 1000},
        "assembly": {"settle": 0.1, "conversation_idle": 0.1},
        "alarm": {"floor": 0.9},
        "export": {"endpoint": backend.url},
    }
    with ServeProcess(settings) as serve, prometheus_scraping(serve) as prometheus:
        send_traffic(serve, "first", 75)
        label(serve, "helpful", "5", "1")
        label(serve, "manners", "pass", "fail")
        # A counter rises only between two scrapes, and the store's gauges are read every few seconds.
        eventually(lambda: prometheus.query("agentlens_calibration_kappa"))
        prometheus.wait_for_scrape()
        send_traffic(serve, "second", 1)
        prometheus.wait_for_scrape()

        check_panels(prometheus)
        check_variables(prometheus)
        check_alerts(prometheus)
        check_reference(serve.request("GET", "/metrics", headers=SIGNED_IN).body.decode())


def check_panels(prometheus):
    """Every query gives numbers, with the labels that its legend and links use, filtered or not."""
    for query in queries():
        wanted = set(re.findall(r"\{\{(\w+)\}\}", query.legend))
        wanted |= set(re.findall(r"__(?:field\.labels|data\.fields)\.(\w+)", json.dumps(query.panel)))
        for chosen in (
            {},
            {"job": "agentlens", "service": "shop", "evaluator": "helpful|manners|mood|whole"},
        ):
            found = prometheus.query(interpolate(query.template, **chosen))

            assert found, str(query)
            assert any(wanted <= labels.keys() for labels, _ in found), str(query)


def check_variables(prometheus):
    offered = {}
    for variable in (each for dashboard in dashboards() for each in dashboard["templating"]["list"]):
        if call := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            values = prometheus.get(f"label/{call[2]}/values", **{"match[]": interpolate(call[1])})
            offered[variable["name"]] = set(values)
        elif call := re.fullmatch(r"query_result\((.+)\)", variable["query"]):
            found = prometheus.query(interpolate(call[1]))
            offered[variable["name"]] = {labels["evaluator"] for labels, _ in found}

    assert offered == {
        "job": {"agentlens"},
        "service": {"shop"},
        "evaluator": {"helpful", "manners", "mood", "whole", "max_steps"},
        "version": {"helpful", "manners", "mood", "whole"},
    }


def check_alerts(prometheus):
    """The rules' own cases invent their series, so see that the real ones have those names and labels."""
    for rule in alert_rules():
        for selector, aggregation in selectors(rule["expr"]):
            found = prometheus.query(str(selector))

            assert any({*aggregation.modifier.labels} <= labels.keys() for labels, _ in found), str(selector)


def check_reference(page):
    scraped = {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            {name for sample in family.samples for name in sample.labels} - {"le"},
        )
        for family in text_string_to_metric_families(page)
        if family.name.startswith("agentlens_")
    }

    assert scraped == documented_metrics()
