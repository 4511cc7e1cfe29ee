"""How a late model call relates to earlier ones: it goes on from them, remarks on them, or stands alone.

A remark is a title, a memory, a safety verdict or follow-ups. By its shape it is like the last step of a
pipeline, which does give the answer. So it must also quote the exchange, and show what it is for:
by its instructions, by its name in the code, or by the form of its reply.
"""

import re
from collections.abc import Callable, Sequence

from agentlens_otel.dialects.conversation import Conversation
from agentlens_otel.dialects.decoding import decode
from agentlens_otel.dialects.dialect import Field
from agentlens_otel.dialects.model_calls import ModelCall
from agentlens_otel.dialects.parts import text_of
from agentlens_otel.dialects.payloads import final_text
from agentlens_otel.dialects.turns import Turn
from agentlens_otel.dialects.view import SpanView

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
# Names in code are English whatever the language of the prompts.
_NAMED_AS_A_REMARK = re.compile(
    r"(?<![a-z])(?:titler?\b(?![ _-]?(?:search|lookup))"
    r"|(?:generate|gen|create|make|auto|chat|thread)[ _.-]?title"
    r"|title[ _.-]?gen|(?:update|save|store|write|add|extract)[ _.-]?(?:memor|facts)"
    r"|memory[ _.-]?(?:update|extract|operation|writ))",
    re.IGNORECASE,
)
_KEYED_AS_A_REMARK = re.compile(
    r'\s*(?:```json\s*)?\{\s*"(?:facts|memories|follow_?ups?(?:_?questions)?|title(?=":\s*"[^"]*"\s*\}))"'
)
_SPEAKERS = (
    "user|human|customer|usuario|usuário|utilisateur|utente|benutzer|nutzer"
    "|пользователь|用户|ユーザー|사용자"
    "|kullan\u0131c\u0131|użytkownik|gebruiker|pengguna|người dùng|المستخدم",
    "assistant|ai|bot|asistente|assistente|assistent|ассистент|助手|アシスタント|어시스턴트"
    "|asistan|asystent|asisten|trợ lý|المساعد",
)
_LABELS = [
    re.compile(rf"\b(?:{names})\W{{1,8}}(?:content\W{{1,8}})?\Z", re.IGNORECASE) for names in _SPEAKERS
]
_ENDS_A_SENTENCE = re.compile(r"[.!?。\uff01\uff1f؟।]\W*\Z")
_TITLE = re.compile(r"(?:\S+ ){1,7}\S+|[\u3040-\u9fff]{4,20}|[\u0e00-\u0e7f]{6,30}")
# Chinese and Japanese have no spaces, so a few characters stand for a word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,4}|\S+")
_NOTES = re.compile(r"\s*(?:[-*•] |[\[{]|```json)")
_MAX_TITLE_CHARS = 60
_MAX_NAMED_ANCESTORS = 4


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
    other_model = call[-1].get("model") != answering[-1].get("model")
    # The agent's own next call is sent the exchange as messages too, but it goes to the same model.
    is_replayed = any(turn.role not in ("system", "user") for turn in sent)
    if is_replayed and not (other_model or _is_named_as_a_remark(call[0], answering[0])):
        return False
    request = messages(answering, "input").prompt()
    quotes_answer, quotes_request = _quotes(sent, answer), _quotes(sent, request)
    if is_replayed and not quotes_answer:
        return False
    if quotes_answer and _VERDICT.match(reply):
        return True
    # The user may be the one who wants a title.
    if _ASKS_FOR_A_REMARK.search(request[:_INSTRUCTION_CHARS]):
        return False
    told = [*(turn.text for turn in sent), *(text_of(decode(view.get("system"))) for view in call)]
    asks = any(_ASKS_FOR_A_REMARK.search(text[:_INSTRUCTION_CHARS]) for text in told)
    # Before the answer, a router's label or a guard's verdict is a single word.
    if not (quotes_answer or quotes_request) or len(_WORD.findall(answer[:_MAX_REPLY_CHARS])) < 2:
        return False
    if asks or _KEYED_AS_A_REMARK.match(reply) or _is_named_as_a_remark(call[0], answering[0]):
        return True
    is_title = bool(_ENDS_A_SENTENCE.search(answer[-20:])) and _is_title(reply.strip(), answer)
    if _is_transcript(sent, request, answer):
        return is_title or bool(_NOTES.match(reply)) or (other_model and not _revises(reply, answer))
    return is_title and quotes_request and (quotes_answer or other_model)


def _is_named_as_a_remark(view: SpanView, answering: SpanView) -> bool:
    """Only the spans that are not also around the answer count."""
    own = set(_upwards(view)) - set(_upwards(answering))
    return any(_NAMED_AS_A_REMARK.search(f"{each.span.name} {each.get('agent') or ''}") for each in own)


def _upwards(view: SpanView) -> list[SpanView]:
    views = [view]
    while len(views) < _MAX_NAMED_ANCESTORS and (parent := views[-1].parent):
        views.append(parent)
    return views


def _is_title(reply: str, answer: str) -> bool:
    """A few words that are no sentence, no figure and no extract of the answer."""
    return (
        len(reply) <= _MAX_TITLE_CHARS
        and _TITLE.fullmatch(reply) is not None
        and not _ENDS_A_SENTENCE.search(reply)
        and not _NOTES.match(reply)
        and not any(map(str.isdigit, reply))
        and reply.casefold() not in answer.casefold()
    )


def _revises(reply: str, answer: str) -> bool:
    """Whether a reply keeps most of the answer's words."""
    before, after = (set(re.findall(r"\w+", text.casefold())) for text in (answer, reply))
    return 2 * len(before & after) >= len(before)


def _is_transcript(sent: Sequence[Turn], request: str, answer: str) -> bool:
    """Whether the exchange is quoted as a finished one, with its speakers."""
    text = "\n".join(turn.text for turn in sent)
    starts = [text.rfind(said[:_QUOTED_CHARS]) if said else -1 for said in (request, answer)]
    return all(
        start > 0 and label.search(text[max(0, start - 40) : start])
        for label, start in zip(_LABELS, starts, strict=True)
    )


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
