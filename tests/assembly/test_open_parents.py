"""An agent span that ends under an open span of the same tracer."""

import pytest

from agentlens_otel.assembly.live import LiveTraces
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from tests.dialects.builders import agent, span


@pytest.mark.parametrize(
    ("scope", "runs"), [("shop.instrumentation", 1), ("openinference.instrumentation.langchain", 0)]
)
def test_it_waits_only_where_the_open_span_may_turn_out_to_be_the_top(scope, runs):
    traces = LiveTraces(Config(), Reader())
    traces.add(agent("a", "open", scope=scope), now=0)

    assembled = traces.assemble({"t"}, lambda _: [span("open", scope=scope)], now=5, flush=False)

    assert len(assembled.complete) == runs
