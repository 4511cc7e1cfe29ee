"""docs/telemetry.md against the code. test_live.py holds its types and labels against a real scrape."""

import re

from agentlens_otel.emit import names, records
from agentlens_otel.live.gauges import GAUGES
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.otlp.reading import parse_spans
from agentlens_otel.store.results import StoredRun
from tests.collector.reference import PAGE, documented_metrics


def test_every_counter_and_report_gauge_is_listed():
    emitted = [f"agentlens.{name}.total" for name in names.COUNTERS] + list(GAUGES)

    assert {name.replace(".", "_") for name in emitted} - documented_metrics().keys() == set()


def test_the_attributes_listed_are_those_emitted():
    details = {"criteria": {"<criterion>": {"score": 1}}, "steps": [{"span_id": "3" * 16, "name": "search"}]}
    judged = EvalResult(
        "<name>", 1.0, True, "Fine.", details, "v1", "model", 0.5, category="c", blamed_span_id="3"
    )
    failed = EvalResult.errored("<name>", "Timeout", "No answer.")
    stored = StoredRun(Run(trace_id="1" * 32, span_id="2" * 16, session_id="chat", agent="shop"), 0)
    emitted = records.top_span_attributes([judged], explain=True)
    for result in (judged, failed):
        for span in parse_spans(records.evaluation_spans(stored, result, 0, 1, explain=True)):
            emitted |= span.attributes
    about_results = PAGE[: PAGE.index("## Alarm event")]

    assert set(re.findall(r"^\| `(\w+\.\S+)` \|", about_results, re.MULTILINE)) == emitted.keys()
