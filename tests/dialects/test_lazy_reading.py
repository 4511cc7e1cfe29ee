"""Reading a field at a time gives what reading everything gives, and reads little."""

import json
import random
from dataclasses import fields, replace

import pytest

from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators import Judge, build_evaluators
from agentlens_otel.evaluators.checks import grounded_numbers
from agentlens_otel.model import Run, Span, Trace
from agentlens_otel.otlp.files import read_traces
from tests.dialects.builders import ANSWER, QUESTION, agent, asks_for, chat, run_of, said, tool
from tests.support.captures import CAPTURES, folder

CHECKS = [each for each in build_evaluators(Config(), None) if not isinstance(each, Judge)]
READER = Reader()
NAMES = [each.name for each in fields(Run)]


def altered(trace, draw):
    """With one of the faults that traces really have, or with other figures on some spans."""
    spans = [Span(*(getattr(span, each.name) for each in fields(Span))) for span in trace.spans]
    limit, digits = draw.choice([40, 128, 400, 1500]), str.maketrans("1234", "4312")

    def texts(span, change):
        values = {key: change(v) if isinstance(v, str) else v for key, v in span.attributes.items()}
        return replace(span, attributes=values)

    def thinned(span):
        kept = {key: value for key, value in span.attributes.items() if draw.random() < 0.8}
        return replace(span, attributes=kept, dropped_attributes=draw.randrange(2))

    share, alter = draw.choice(
        [
            (1, lambda span: texts(span, lambda text: text[:limit])),
            (0.4, lambda span: texts(span, lambda text: text.translate(digits))),
            (0.5, thinned),
            (0.3, lambda span: None),
            (0.3, lambda span: replace(span, error="ValueError: no")),
        ]
    )
    changed = (alter(span) if draw.random() < share else span for span in spans)
    return Trace(trace.trace_id, list(filter(None, changed)), trace.logs)


@pytest.mark.parametrize("capture", CAPTURES)
def test_lazy_and_full_reading_give_the_same_verdicts_and_fields(capture, monkeypatch):
    draw = random.Random(capture)
    originals = list(read_traces([str(folder(capture))]))

    for trace in [*originals, *(altered(draw.choice(originals), draw) for _ in range(5))]:
        for lazy, other in zip(READER.runs(trace), READER.runs(trace), strict=True):
            full, checks = other.replace(), draw.sample(CHECKS, len(CHECKS))
            with monkeypatch.context() as patch:
                patch.setattr(grounded_numbers, "plain_sources", lambda run: ())
                expected = [check.evaluate(full) for check in checks]

            assert lazy.lacks_content == full.lacks_content
            assert [check.evaluate(lazy) for check in checks] == expected
            for name in draw.sample(NAMES, len(NAMES)):
                assert getattr(lazy, name) == getattr(full, name), name
            assert sum(step.kind == "model" for step in full.timeline) == (full.steps or 0)
            assert [s.name for s in full.timeline if s.kind == "tool"] == [call.name for call in full.tools]


class Growing(dict):
    """The attributes of a call that was sent the whole history, which is written out only when it is read."""

    def __init__(self, attributes, history, read):
        super().__init__(attributes)
        self._history, self._length, self._read = history, len(history), read

    def get(self, key, default=None):
        if key != "gen_ai.input.messages":
            return super().get(key, default)
        text = f"[{', '.join(self._history[: self._length])}]"
        self._read.append(len(text))
        return text


@pytest.mark.parametrize("calls_tools", [True, False], ids=["a tool loop", "a chain of replies"])
def test_two_thousand_calls_are_read_without_their_repeated_history(calls_tools):
    history, spans, read = [json.dumps(said("user", QUESTION))], [agent("top", at=(0, 10**6))], []
    for number in range(2000):
        at, result = 10 * number + 1, f"line {number} " * 20
        reply = asks_for("read", {"n": number}, f"c{number}") if calls_tools else said("assistant", result)
        call = chat(f"m{number}", "top", (at, at + 2), reply=ANSWER if number == 1999 else reply)
        spans.append(replace(call, attributes=Growing(call.attributes, history, read)))
        history.append(json.dumps(reply))
        if calls_tools and number < 1999:
            spans.append(tool(f"t{number}", "top", (at + 3, at + 4), "read", {"n": number}, result))
            history.append(json.dumps({"role": "tool", "tool_call_id": f"c{number}", "content": result}))

    run = run_of(*spans).replace()

    assert (run.input, run.output, len(run.timeline)) == (QUESTION, ANSWER, len(spans))
    # Reading every request would take a thousand times the history.
    assert sum(read) < 20 * sum(map(len, history))
