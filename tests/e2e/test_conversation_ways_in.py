"""One conversation of an agent with a sub-agent and a retriever, through the processor, the receiver and
`eval`.
"""

import json
import re
from contextlib import closing
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentlens_otel import JudgeSpanProcessor, evaluate
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Results
from tests.support.serve import Serve
from tests.support.traces import chat, messages

ARTICLES = {"returns": "Returns are free for 30 days.", "gifts": "Our shops open at nine.", "vouchers": None}
TOOLS = [{"type": "function", "name": "issue_refund", "description": "Pays an order back."}]
EVALUATORS = [
    "resolution",
    {"policy_adherence": {"scope": "conversation"}},
    {"user_frustration": {"scope": "conversation"}},
    "context_relevance",
    {"llm_pass_fail": {"name": "refund", "criteria": "Pays the total", "steps": {"name": "issue_refund"}}},
    {"llm_pass_fail": {"name": "billing", "criteria": "Pays the total", "steps": {"kind": "agent"}}},
]


class Shop:
    """Looks questions up, and hands refunds to a sub-agent that pays ten times too much."""

    def __init__(self, tracer):
        self._tracer, self._history = tracer, []

    def answer(self, request):
        self._history += json.loads(messages("user", request))
        with self._agent("support"):
            if "refund" in request:
                self._say("I will ask billing.")
                with self._agent("billing"):
                    self._tool("get_order", {"order_id": "8841"}, {"total": 34.5})
                    self._tool("issue_refund", {"amount": 345}, {"paid": True})
                    self._span("chat", chat("Refund order 8841", "Billing has paid.")).end()
                answer = "Your money is on its way."
            else:
                found = [self._search(topic) for topic in ARTICLES if topic in request]
                answer = found[0] if found else "You are welcome."
            self._say(answer)
        self._history += json.loads(messages("assistant", answer))

    def _span(self, name, attributes):
        return self._tracer.start_span(name, attributes=attributes)

    def _agent(self, name):
        named = {"gen_ai.agent.name": name, "gen_ai.conversation.id": "visit-1"}
        attributes = {"gen_ai.operation.name": "invoke_agent", **named}
        return self._tracer.start_as_current_span(f"invoke_agent {name}", attributes=attributes)

    def _say(self, text):
        given = {
            "gen_ai.input.messages": json.dumps(self._history),
            "gen_ai.system_instructions": "Never pay more than the total.",
            "gen_ai.tool.definitions": json.dumps(TOOLS),
        }
        self._span("chat", chat(None, text) | given).end()

    def _tool(self, name, arguments, result):
        call = {
            "gen_ai.tool.call.arguments": json.dumps(arguments),
            "gen_ai.tool.call.result": json.dumps(result),
        }
        self._span(
            f"execute_tool {name}",
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **call},
        ).end()

    def _search(self, topic):
        documents = [{"content": ARTICLES[topic]}] if ARTICLES[topic] else []
        found = {"gen_ai.retrieval.query.text": topic, "gen_ai.retrieval.documents": json.dumps(documents)}
        self._span("retrieval help", {"gen_ai.operation.name": "retrieval", **found}).end()
        return ARTICLES[topic]


def reading_judge(prompt):
    shown = re.search(r"<(step_to_judge|conversation)>.*</\1>", prompt, re.S)[0]
    good = "no frustration" in prompt or not re.search(
        "345" if "<conversation>" in shown else "345|nine|nothing was found", shown
    )
    return json.dumps(
        {"reasoning": "Scripted.", "score": 5 if good else 1, "verdict": "pass" if good else "fail"}
    )


def verdicts(results):
    return {
        (each.evaluator, each.span_id): (
            each.version,
            each.scope,
            each.passed,
            each.reason,
            each.steps,
            each.blamed_span_id,
            each.prompt,
        )
        for each in results
        if each.outcome != "skipped"
    }


def test_each_way_in_gives_the_same_conversation_and_step_verdicts(judge_server, backend):
    judge_server.script = reading_judge
    settings = {"judge": judge_server.settings, "evaluators": EVALUATORS, "blame": False, "problems": False}
    provider, recorded = TracerProvider(resource=Resource({"service.name": "shop"})), InMemorySpanExporter()
    # Each way has a store of its own, so that none gets its verdicts from another's cache.
    with Serve(settings | {"export": {"endpoint": backend.url}}) as serve:
        in_process = settings | {"store": "processor.db", "sampling": {"rate": 1}}
        provider.add_span_processor(JudgeSpanProcessor.from_config(in_process))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{serve.url}/v1/traces")))
        provider.add_span_processor(SimpleSpanProcessor(recorded))
        shop = Shop(provider.get_tracer("shop"))
        for request in ("What about returns of gifts or vouchers?", "Then refund order 8841", "ok thanks"):
            shop.answer(request)
        assert provider.force_flush(120_000)
        provider.shutdown()
        serve.settle()
        serve.advance(900)
        serve.finish()
        received = serve.results()
    spans = recorded.get_finished_spans()
    Path("traces.pb").write_bytes(encode_spans(spans).SerializeToString())
    cases = evaluate("traces.pb", config=settings | {"store": "offline.db"}).cases

    with closing(connect("processor.db")) as db:
        assert verdicts(Results(db).newest(limit=None)) == verdicts(received)
    assert verdicts(result for case in cases for result in case.results) == verdicts(received)
    assert len(judge_server.prompts) == 3 * 8

    names = {f"{span.context.span_id:016x}": span.name for span in spans}
    assert {
        each.evaluator: (
            each.scope,
            each.passed,
            [step.passed for step in each.steps],
            names.get(each.blamed_span_id),
        )
        for each in received
    } == {
        "resolution": ("conversation", False, [], None),
        "policy_adherence": ("conversation", False, [], None),
        "user_frustration": ("conversation", True, [], None),
        "context_relevance": ("run", False, [True, False, False], "retrieval help"),
        "refund": ("run", False, [False], "execute_tool issue_refund"),
        "billing": ("run", False, [False], "invoke_agent billing"),
    }
    parents = [names[each.parent_id] for each in backend.spans("evaluate context_relevance")]
    assert sorted(parents) == ["invoke_agent support", *["retrieval help"] * 3]

    [whole] = (each.prompt for each in received if each.evaluator == "resolution")
    in_order = [
        *("Never pay more", "issue_refund: Pays an order back.", "What about returns", "open at nine"),
        *("Then refund", "I will ask billing.", '"total": 34.5', '"amount": 345', "Billing has paid."),
        *("on its way", "ok thanks", "You are welcome."),
    ]
    assert re.findall("|".join(map(re.escape, in_order)), whole) == in_order
    assert "<agent_name>billing</agent_name>\n<tool_name>issue_refund" in whole
