"""Any reply is either unreadable or gives a verdict that was on offer, with a reason that can be stored."""

import json
from contextlib import suppress

import atheris

from fuzz.harness import Draw, fuzz

with atheris.instrument_imports(include=["agentlens_otel.evaluators.llm"]):
    from agentlens_otel.evaluators.llm.replies import ReplyForm, UnreadableReplyError, graded

FORMS = (
    graded(5),
    graded(10),
    ReplyForm("verdict", ("pass", "fail")),
    ReplyForm("winner", ("1", "2", "tie")),
)
PIECES = [*'{}[]":,\\\n', "reasoning", "score", "verdict", "winner", "pass", "tie", "4", "4/5", "4.0", "NaN"]
PIECES += ["```json", "<think>", "</think>", "\\ud83d", "\\u0000", "9" * 5000, "[" * 2000, '{"a":' * 2000]


def check(data: bytes) -> None:
    draw = Draw(data, PIECES)
    form = draw.one_of(FORMS)
    reply = json.dumps(draw.spoilt({"reasoning": draw.text(), form.key: draw.one_of(form.choices)}))
    for _ in range(draw.below(8)):
        at = draw.below(len(reply) + 1)
        reply = reply[:at] + draw.one_of((draw.word, draw.text))() + reply[at + draw.below(3) :]
    with suppress(UnreadableReplyError):
        verdict = form.read(reply)
        assert verdict.value in form.choices
        assert b"\0" not in verdict.reasoning.encode()


if __name__ == "__main__":
    fuzz(check)
