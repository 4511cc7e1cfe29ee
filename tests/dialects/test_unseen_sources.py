"""An amount from a source that a provider keeps beside the reply, or to itself, is not made up."""

import pytest

from agentlens_otel.evaluators.checks.grounded_numbers import GroundedNumbers
from tests.dialects.builders import QUESTION, run_of
from tests.dialects.test_replies import gemini, generation, reply

PRICE = "It costs $14.50."
FEE = "The fare is 14.50"
SAID = {"type": "text", "text": PRICE}
SEARCH = [
    {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {"query": "fare"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "1",
        "content": [{"type": "web_search_result", "url": "u", "encrypted_content": "QUJD"}],
    },
]
UI_TOOL = {"type": "tool-fares", "toolCallId": "1", "state": "output-available", "input": {}, "output": FEE}


def completion(beside=None, **in_message):
    return {"choices": [{"message": {"role": "assistant", "content": PRICE, **in_message}}], **(beside or {})}


def cites(**page):
    return [{"type": "url_citation", "url_citation": {"url": "u", **page}}]


REPLIES = {
    "Anthropic's encrypted pages": (reply(*SEARCH, SAID), ["web_search"], "skipped"),
    "OpenAI's cited addresses": (completion(annotations=cites()), ["web_search"], "skipped"),
    "OpenRouter's cited text": (completion(annotations=cites(content=FEE)), ["web_search"], "pass"),
    "a cited text with another amount": (
        completion(annotations=cites(content="$9.10")),
        ["web_search"],
        "fail",
    ),
    "Perplexity": (completion({"search_results": [{"snippet": FEE}]}), ["web_search"], "pass"),
    "listed twice": (completion({"citations": ["u"]}, annotations=cites()), ["web_search"], "skipped"),
    "Groq": (completion(executed_tools=[{"type": "search", "output": FEE}]), ["search"], "pass"),
    "Azure": (completion(context={"citations": [{"content": FEE}]}), ["retrieval"], "pass"),
    "Gemini": (gemini({"text": PRICE}, urlContextMetadata={"urlMetadata": [{}]}), ["url_context"], "skipped"),
    "Vercel's UI message": (reply(UI_TOOL, SAID), ["fares"], "pass"),
    "no search": (completion(annotations=[]), [], "fail"),
}


@pytest.mark.parametrize(("output", "tools", "outcome"), REPLIES.values(), ids=REPLIES)
def test_a_search_beside_the_reply(output, tools, outcome):
    run = run_of(generation(output))

    assert (run.output, [call.name for call in run.tools]) == (PRICE, tools)
    assert GroundedNumbers().evaluate(run).outcome == outcome


@pytest.mark.parametrize(
    "sent",
    [
        {"messages": [{"role": "user", "content": QUESTION}], "documents": [{"data": FEE}]},
        [{"role": "user", "content": [{"type": "resource", "resource": {"text": FEE}}, {"text": QUESTION}]}],
    ],
    ids=["Cohere", "MCP"],
)
def test_a_document_in_the_request(sent):
    assert run_of(generation(PRICE, sent)).context == (FEE,)
