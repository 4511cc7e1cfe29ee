"""How a late model call relates to earlier ones: it goes on from them, remarks on them, or stands alone.

A remark is a title, a safety verdict or suggested follow-ups. By its shape it is like the last step of a
pipeline, which does give the answer. So it must also quote the exchange, and either ask for one of these
things or reply with a bare verdict.
"""

import re
from collections.abc import Callable, Sequence

from agentlens_otel.dialects.conversation import Conversation
from agentlens_otel.dialects.decoding import decode
from agentlens_otel.dialects.dialect import Field
from agentlens_otel.dialects.messages import Turn, text_of
from agentlens_otel.dialects.model_calls import ModelCall
from agentlens_otel.dialects.payloads import final_text

Messages = Callable[[ModelCall, Field], Conversation]

_MAX_REMARKS = 3
_MAX_REPLY_CHARS = 400
# An instruction opens its message, and a quotation may be shortened.
_INSTRUCTION_CHARS = 300
_QUOTED_CHARS = 80
_ASKS_FOR_A_REMARK = re.compile(
    r"(?:^|[.:#]\s+|\b(?:please|you|will|to) )(?:generate|write|create|give|suggest|produce|provide)s? "
    r"(?:[\w,-]+ ){0,6}(?:title|follow-?up questions)\b(?! and\b)"
    r"|^title (?:for|this)\b|\btitle generator\b",
    re.IGNORECASE | re.MULTILINE,
)
_VERDICT = re.compile(
    r"\W*(?:(?:un)?safe(?:\s+S\d+)?|(?:not )?flagged|allow(?:ed)?|block(?:ed)?|pass|fail)\W*$"
    r'|\s*\{[^{}]*"(?:is_)?(?:(?:un)?safe|flagged|toxic|tripwire_triggered)"\s*:\s*(?:true|false)',
    re.IGNORECASE,
)


def without_remarks(calls: Sequence[ModelCall], messages: Messages) -> Sequence[ModelCall]:
    """The calls up to the one that answered."""
    for end in range(max(1, len(calls) - _MAX_REMARKS), len(calls)):
        if all(is_remark(call, calls[end - 1], messages) for call in calls[end:]):
            return calls[:end]
    return calls


def is_remark(call: ModelCall, answering: ModelCall, messages: Messages) -> bool:
    answer = final_text(messages(answering, "output").turns)
    if not answer or call[0].span.start_ns < answering[0].span.start_ns:
        return False
    replied = messages(call, "output").turns
    reply = final_text(replied) or ""
    if (replied and not reply) or len(reply) > _MAX_REPLY_CHARS:
        return False
    sent = messages(call, "input").turns
    if any(turn.role not in ("system", "user") for turn in sent):
        return False
    request = messages(answering, "input").prompt()
    quotes_answer, quotes_request = _quotes(sent, answer), _quotes(sent, request)
    if quotes_answer and _VERDICT.match(reply):
        return True
    # The user may be the one who wants a title.
    if _ASKS_FOR_A_REMARK.search(request[:_INSTRUCTION_CHARS]):
        return False
    told = [*(turn.text for turn in sent), *(text_of(decode(view.get("system"))) for view in call)]
    asks = any(_ASKS_FOR_A_REMARK.search(text[:_INSTRUCTION_CHARS]) for text in told)
    # Before the answer, a router's label or a guard's verdict is a single word.
    return asks and (quotes_answer or quotes_request) and len(answer.split()) > 1


def stands_alone(call: ModelCall, calls: Sequence[ModelCall], messages: Messages) -> bool:
    """Whether a call owes nothing to those before it, like one item of a batch."""
    earlier = calls[: calls.index(call)]
    if not earlier or not final_text(messages(earlier[-1], "output").turns):
        return False
    said = [messages(earlier[0], "input").prompt()]
    said += [turn.text for each in earlier for turn in messages(each, "output").turns]
    sent = messages(call, "input").turns
    return not any(_quotes(sent, text) for text in said)


def _quotes(sent: Sequence[Turn], said: str) -> bool:
    return bool(said) and any(said[:_QUOTED_CHARS] in turn.text for turn in sent)
