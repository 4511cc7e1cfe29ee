"""A saved run's history, given back to an agent."""

import json

import openai
import pytest

from agentlens_otel.datasets import Example, read_dataset, write_dataset
from agentlens_otel.errors import InputError
from agentlens_otel.model import Case, Message, Run, Step, ToolCall, ToolDefinition
from agentlens_otel.offline.api import evaluate
from tests.support.offline import dataset

pytestmark = pytest.mark.usefixtures("own_tracer_provider")
HISTORY = [
    Message("user", "Where is A1?"),
    Message("assistant", "One moment."),
    Message("tool", 'find({"note": "f(x) -> y", "order": "A1"}) -> {"status": "sent"}'),
    Message("tool", "today() -> Monday"),
    Message("tool", "a result whose call is unknown"),
    Message("assistant", "It was sent."),
]
CALL = ToolCall("refund", {"order": "A1"}, "done", False)
RUN = Run(
    "Refund it",
    "Done",
    [CALL],
    history=HISTORY,
    timeline=[Step("model", "small", span_id="m"), Step.of_call(CALL, span_id="t", parent_id="m")],
    available_tools=[ToolDefinition("refund", "Pays back", {"type": "object"})],
)


@pytest.mark.parametrize("name", ["saved.jsonl", "saved.csv"])
def test_a_saved_run_reads_back_the_same(tmp_path, name):
    write_dataset(tmp_path / name, [Example(Case("a"), RUN)])

    assert read_dataset(tmp_path / name)[0].run == RUN


@pytest.mark.parametrize("flattened", [False, True], ids=["as saved now", "as saved by the first release"])
def test_the_openai_client_sends_each_result_after_its_call(tmp_path, judge_server, flattened):
    path = tmp_path / "saved.jsonl"
    write_dataset(path, [Example(Case("a"), RUN)])
    if flattened:
        turns = [{"role": turn.role, "content": turn.content} for turn in HISTORY]
        dataset(path, [{"id": "a", "input": RUN.input, "history": turns}])

    def agent(request, history):
        with openai.OpenAI(base_url=judge_server.api_base, api_key="none") as client:
            messages = [*history, {"role": "user", "content": request}]
            return client.chat.completions.create(model="small", messages=messages).choices[0].message.content

    assert evaluate(path, ["no_error"], agent=agent).cases[0].example.run.error is None
    sent = judge_server.requests[0]["messages"]
    assert all(isinstance(message["content"], str) for message in sent)
    pairs = [(sent[i - 1]["tool_calls"][0], each) for i, each in enumerate(sent) if each["role"] == "tool"]
    assert len({call["id"] for call, result in pairs if call["id"] == result["tool_call_id"]}) == 3
    assert [
        (c["function"]["name"], json.loads(c["function"]["arguments"]), r["content"]) for c, r in pairs
    ] == [
        ("find", {"note": "f(x) -> y", "order": "A1"}, '{"status": "sent"}'),
        ("today", {}, "Monday"),
        ("tool", {}, "a result whose call is unknown"),
    ]


def test_a_timeline_written_by_hand_stands_in_for_tools_and_must_agree_with_them(tmp_path):
    row = {
        "id": "a",
        "input": "q",
        "output": "a",
        "timeline": [{"kind": "tool", "name": "find", "output": 1}],
    }

    (example,) = read_dataset(dataset(tmp_path / "alone.jsonl", [row]))

    assert example.run.tools == (ToolCall("find", None, 1, False),)
    assert example.run.timeline[0].span_id
    with pytest.raises(InputError, match="line 1: `tools` and the tool steps"):
        read_dataset(dataset(tmp_path / "both.jsonl", [row | {"tools": ["refund"]}]))
