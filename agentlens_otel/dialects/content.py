"""What was asked, done and answered in one run."""

from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.conversation import Conversation, conversation_of, without_task_wrapper
from agentlens_otel.dialects.decoding import CUT_MARK, decode, is_cut_json
from agentlens_otel.dialects.dialect import Field, Role
from agentlens_otel.dialects.late_calls import stands_alone, without_remarks
from agentlens_otel.dialects.limits import length_limit, marked, marked_call
from agentlens_otel.dialects.messages import read_turns
from agentlens_otel.dialects.model_calls import ModelCall, finish_reason, last_call, main_calls
from agentlens_otel.dialects.once import once
from agentlens_otel.dialects.parts import text_of
from agentlens_otel.dialects.payloads import (
    answer_in,
    final_text,
    holds,
    is_python_object,
    passages_in,
    request_in,
    structured_text,
    unwrap_call,
)
from agentlens_otel.dialects.stops import Endings, endings, is_last_work, is_pause, says_paused
from agentlens_otel.dialects.tool_calls import (
    add_executed,
    add_repeated,
    add_results,
    answered_calls,
    executed_calls,
    flag_failures,
    is_handoff,
    leaves_the_run,
    real_tools,
    submitted_answer,
)
from agentlens_otel.dialects.turns import Call, Turn
from agentlens_otel.dialects.view import SpanView, found, tolerantly
from agentlens_otel.model import Message
from agentlens_otel.text import as_text

_LOST_NOTE = "[part of this run was cut by an attribute limit]"
_MAX_AGENTS_READ = 8
_MAX_LATE_CALLS = 6
_NO_CONVERSATION = Conversation([])
# A text and where it came from.
Sourced = tuple[str, str]


class Content:
    """Decodes every reply, but of the requests, which repeat each other, as few as it can.

    `heads` are the run's top span and the sibling agents it handed over to.
    """

    def __init__(self, heads: Sequence[SpanView], views: Sequence[SpanView], calls: list[ModelCall]) -> None:
        self._heads = [head for head in heads if head.role not in (Role.MODEL, Role.TOOL)]
        self._views = views
        self._calls = calls
        self._read: dict[tuple[int, Field], Conversation] = {}
        self.origins: dict[str, str] = {}

    def fields(self) -> dict[str, Any]:
        """The content fields of a Run. One that cannot be read leaves the others standing."""
        sampled = [*self._heads[:1], *(self._calls[0] if self._calls else ()), *self.answering_call]
        limit = length_limit(sampled)
        request = marked(self._noting("input", tolerantly(lambda: self.request)), limit)
        answer = marked(self._noting("output", tolerantly(self._answer)), limit)
        system = marked(self._noting("system", tolerantly(self._system)), limit)
        tools = tolerantly(lambda: real_tools(self._tool_calls[: -1 if self._returned else None])) or ()
        tools = tuple(marked_call(tool, limit) for tool in tools) if limit else tools
        passages = [*(tolerantly(lambda: self._context) or ()), *(tolerantly(self._attachments) or ())]
        context = tuple(marked(passage, limit) for passage in dict.fromkeys(passages))
        history = tuple(Message(m.role, marked(m.content, limit)) for m in tolerantly(self._history) or ())
        shown = (request, answer, system, context, history, [(tool.arguments, tool.result) for tool in tools])
        cut = CUT_MARK in str(tolerantly(str, shown))
        if not cut and (request or answer) and self._lost_content(sampled if limit else ()):
            cut, system = True, f"{system}\n\n{_LOST_NOTE}" if system else _LOST_NOTE
        return {
            "input": request and request.strip(),
            "output": answer and answer.strip(),
            "system": system,
            "tools": tools,
            "context": context,
            "history": history,
            "cut": cut,
            "paused": not answer and bool(tolerantly(self._paused)),
        }

    def hands_off(self) -> bool:
        return bool(self._tool_calls) and is_handoff(self._tool_calls[-1])

    @once
    def _endings(self) -> Endings:
        return endings(self._views)

    def _paused(self) -> bool:
        """Whether the last thing that happened was a stop on purpose."""
        views, last = self._views, self.answering_call
        if any(view in self._endings.failures for view in (*self._heads[-1:], *last)):
            return False
        stops = [*self._endings.stops, *(view for view in views if view.get("paused"))]
        asked_at = last[0].span.start_ns if last else 0
        return (
            any(is_last_work(view, views) for view in stops)
            or any(leaves_the_run(call) for call in self._tool_calls if call.time_ns >= asked_at)
            or any(says_paused(finish_reason([view])) for view in (*self._heads, *last))
            or any(is_pause(view.get("output")) for view in (*self._heads, *last))
        )

    def _lost_content(self, limited: Sequence[SpanView]) -> bool:
        """A count limit drops whole attributes, and a length limit may fall between two messages."""
        recorded = [conversation.recorded for conversation in self._read.values()]
        recorded += [value for view in limited for value in (view.get("input"), view.get("output"))]
        dropped = any(view.span.dropped_attributes and view.role for view in self._views)
        return dropped or any(map(is_cut_json, recorded))

    def _noting(self, field: str, sourced: Sourced | None) -> str | None:
        if sourced is None:
            return None
        self.origins[field] = sourced[1]
        return sourced[0]

    def _messages(self, call: Sequence[SpanView], field: Field) -> Conversation:
        key = (id(call), field)
        if key not in self._read:
            self._read[key] = conversation_of(call, field)
        return self._read[key]

    @once
    def answering_call(self) -> ModelCall:
        """The call whose reply the agent returned. Only where it recorded none are the words a guide."""
        calls = main_calls(self._calls)
        if len(calls) > 1:
            replies = [
                (call, final_text(self._messages(call, "output").turns)) for call in calls[-_MAX_LATE_CALLS:]
            ]
            if any(reply for _, reply in replies[:-1]) and (stated := self._stated_answer(None)):
                for call, reply in reversed(replies):
                    if reply and reply.strip() == stated[0].strip():
                        return call
        return last_call(without_remarks(calls, self._messages))

    @once
    def _closing(self) -> list[SpanView]:
        return sorted(self._heads, key=lambda head: head.span.end_ns)[-1:]

    def _stated_answer(self, reply: str | None, agents: Sequence[SpanView] = ()) -> Sourced | None:
        def declared(value: Any) -> str | None:
            return None if reply and is_cut_json(value) else answer_in(unwrap_call(value), reply)

        return found(agents or self._closing, "output", declared)

    @once
    def _opening(self) -> Conversation:
        """What the model was sent when the current request was new."""
        sent = (self._messages(call, "input") for call in main_calls(self._calls))
        first = next((each for each in sent if each.turns), _NO_CONVERSATION)
        if any(head.role is Role.AGENT for head in self._heads) and first.prompt():
            return first
        # With no agent span, the first call may be a guardrail that quotes the request, or an earlier turn.
        last = self._messages(self.answering_call, "input")
        if last.prompt() and last.prompt() != first.prompt():
            quoted = last.prompt() in first.prompt()
            if quoted or not first.prompt() or last.position_of(first.prompt()) is not None:
                return last
            if stands_alone(self.answering_call, main_calls(self._calls), self._messages):
                return last
        return first

    @once
    def _prompt(self) -> str:
        prompt = self._opening.prompt()
        return "" if is_python_object(prompt) else prompt

    @once
    def _is_one_conversation(self) -> bool:
        return any(self._opening.is_continued_by(view.get("input")) for view in self.answering_call)

    @once
    def _agents(self) -> list[SpanView]:
        """The heads, then the agent spans inside them."""
        heads = set(self._heads)
        inner = [view for view in self._views if view.role is Role.AGENT and not view.aside]
        return self._heads + [view for view in inner if view not in heads]

    @once
    def request(self) -> Sourced | None:
        prompt = self._prompt

        def declared(value: Any) -> str | None:
            payload = unwrap_call(value)
            conversation = Conversation(read_turns(payload, "user"), recorded=value)
            return conversation.prompt() or request_in(payload, prompt)

        if stated := found(self._heads[:1], "input", declared):
            return stated
        inner = found(self._agents[1:3], "input", declared)
        if inner and (not prompt or inner[0] in prompt):
            return inner
        if prompt:
            return self._question_in_template() or (without_task_wrapper(prompt), self._opening.origin)
        return found(self._heads[:1], "input", _whole_structure)

    def _question_in_template(self) -> Sourced | None:
        """A prompt filled from a retrieval holds the query that was searched for, and that is the request."""
        prompt, asked_at = self._prompt, main_calls(self._calls)[0][0].span.start_ns
        before = [v for v in self._views if v.role is Role.RETRIEVAL and v.span.start_ns <= asked_at]
        if not before or not (self._prompt_holds_context() if self._context else "\n" in prompt):
            return None

        def quoted(value: Any) -> str | None:
            query = request_in(unwrap_call(value), prompt)
            return query if query and query in prompt else None

        return found(before, "query", quoted) or found(before, "input", quoted)

    def _prompt_holds_context(self) -> bool:
        return any(passage[:200].strip() in self._prompt for passage in self._context[:20])

    def _answer(self) -> Sourced | None:
        replied = self._messages(self.answering_call, "output")
        reply = final_text(replied.turns)
        reply = None if reply and is_python_object(reply) else reply
        if stated := self._stated_answer(reply):
            return stated
        if submitted := self._returned or submitted_answer(self._tool_calls):
            return submitted, f"the arguments of {self._tool_calls[-1].name}"
        if reply:
            return reply, replied.origin
        if not replied.turns and not any(view in self._endings.failures for view in self.answering_call):
            inner = sorted(self._agents, key=lambda view: -view.span.end_ns)[:3]
            if stated := self._stated_answer(reply, inner):
                return stated
        return found(self._closing, "output", _whole_structure)

    @once
    def _returned(self) -> str | None:
        """Structured output as a call of a tool that does not exist, whose arguments the agent returns."""
        last = self._tool_calls[-1] if self._tool_calls else None
        if last is None or last.result is not None or last.failed is not None or not last.arguments:
            return None
        stated = found(self._agents[:3], "output", lambda value: holds(value, last.arguments) or None)
        return as_text(last.arguments) if stated else None

    def _system(self) -> Sourced | None:
        """The instructions of the agent that answered, and what a template put around the request."""
        sent = self._opening if self._is_one_conversation else self._messages(self.answering_call, "input")
        stated = found([*self.answering_call, *self._heads], "system", _instructions)
        text, origin = stated or (sent.system(), sent.origin)
        request = self.request[0].strip() if self.request else ""
        if request and self._prompt.strip() not in ("", request) and not self._prompt_holds_context():
            text = f"{text}\n\n{self._prompt.replace(request, '[the request]')}".strip()
        return (text, origin) if text else None

    def _history(self) -> list[Message]:
        if self._opening.turns:
            return self._opening.history()
        stated = found(self._heads[:1], "input", lambda value: read_turns(unwrap_call(value), "user") or None)
        return Conversation(*stated).history() if stated else []

    def _attachments(self) -> list[str]:
        texts = [text for turn in self._opening.turns for text in turn.attachments]
        if texts:
            self.origins.setdefault("context", self._opening.origin)
        return texts

    @once
    def _context(self) -> list[str]:
        passages: list[str] = []
        retrievals = {
            view: found((view,), "documents", _passages) or found((view,), "output", _passages)
            for view in self._views
            if view.role is Role.RETRIEVAL
        }
        # A retriever inside another gives candidates; only what the outer one returns reaches the model.
        read = [
            each for view, each in retrievals.items() if not (view.parent and retrievals.get(view.parent))
        ]
        retrieved = next(filter(None, read), ([""],))[0][0]
        for view in self._views:
            stated = found((view,), "context", _stated_context)
            if stated and not (retrieved and retrieved in stated[0][0]):
                read.append(stated)
        for texts, origin in filter(None, read):
            passages += texts
            self.origins.setdefault("context", origin)
        return list(dict.fromkeys(passages))

    @once
    def _tool_calls(self) -> list[Call]:
        requested: list[Call] = []
        for call in self._calls:
            for each in answered_calls(self._messages(call, "output").turns):
                each.time_ns = call[0].span.start_ns
                requested.append(each)
        executed = executed_calls(self._views, self._endings)
        lacks_spans = len(executed) < len(requested)
        closing = [self.answering_call, *(self._other_closing_calls() if lacks_spans else ())]
        spans_tell_all = requested and not lacks_spans and all(call.result is not None for call in executed)
        for sent in [self._opening] if spans_tell_all else [self._messages(c, "input") for c in closing]:
            turns = sent.since(self._prompt)
            requested = add_repeated(requested, answered_calls(turns))
            if not executed:
                requested = add_results(requested, turns)
        if len(executed) < len(requested):
            flag_failures(requested, self.answering_call)
        if not self._calls and (stated := found(self._heads[-1:], "output", _own_turns)):
            requested = answered_calls(Conversation(*stated).since(""))
        if executed or requested:
            self.origins["tools"] = " and ".join(
                name for name, calls in (("tool spans", executed), ("messages", requested)) if calls
            )
        return add_executed(requested, executed)

    def _other_closing_calls(self) -> list[ModelCall]:
        """An agent's last request repeats all its calls with their results."""
        closing = {call[0].parent: call for call in self._calls}
        return [call for call in closing.values() if call is not self.answering_call][-_MAX_AGENTS_READ:]


def _whole_structure(value: Any) -> str | None:
    return None if is_cut_json(value) or is_pause(value) else structured_text(unwrap_call(value))


def _own_turns(value: Any) -> list[Turn] | None:
    return read_turns(unwrap_call(value), "assistant") or None


def _instructions(value: Any) -> str | None:
    decoded = decode(value)
    return "\n".join(turn.text for turn in read_turns(decoded, "system")) or text_of(decoded) or None


def _passages(value: Any) -> list[str] | None:
    return passages_in(unwrap_call(value)) or None


def _stated_context(value: Any) -> list[str]:
    return _passages(value) or [as_text(value)]
