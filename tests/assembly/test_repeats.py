import json
import random

import pytest

from agentlens_otel.assembly.deltas import Delta, difference
from agentlens_otel.assembly.repeats import Repeats
from agentlens_otel.model import Event, Span


def test_any_chain_of_edits_is_rebuilt_exactly():
    draw = random.Random(1)
    for alphabet in (b"a", b"ab", bytes(range(256))):
        text, delta = b"", None
        for _ in range(100):
            edited = text
            for _ in range(draw.randrange(4)):
                at = draw.randint(0, len(edited))
                edited = (
                    edited[:at] + bytes(draw.choices(alphabet, k=200)) + edited[at + draw.randrange(300) :]
                )
            text, delta = edited, Delta(difference(text, edited), delta)
            assert delta.whole() == text


def flattened(messages, _):
    keys = {f"llm.input_messages.{i}.message.{k}": v for i, m in enumerate(messages) for k, v in m.items()}
    return {"attributes": keys}


@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize(
    "recorded",
    [
        lambda messages, _: {"attributes": {"gen_ai.input.messages": json.dumps(messages)}},
        lambda messages, n: {"attributes": {"input.value": json.dumps([n, messages, "tools " * 2000])}},
        lambda messages, _: {"attributes": {"input.value": json.dumps(messages[-30:])}},
        lambda messages, _: {"events": [Event("details", 1, {"messages": json.dumps(messages)})]},
        flattened,
    ],
    ids=["growing", "changed at both ends", "a window", "in an event", "flattened"],
)
def test_spans_read_the_same_in_the_room_of_their_distinct_content(recorded, agents):
    draw, repeats, histories, total = random.Random(2), Repeats(), [[] for _ in range(agents)], 0
    for n in range(120):
        history = histories[n % agents]
        history.append({"role": "tool", "content": draw.randbytes(1000).hex()})
        span = Span("t", str(n), **recorded(history, n))
        kept, size = repeats.without(span)
        total += size
        assert (dict(kept.attributes), list(kept.events)) == (span.attributes, list(span.events))
    assert total < 1.3 * 120 * 2000
