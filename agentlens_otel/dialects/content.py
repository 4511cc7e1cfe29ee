"""What was asked, done and answered in one run."""

from collections.abc import Callable

from agentlens_otel.dialects.calls_made import calls_made
from agentlens_otel.dialects.decoding import is_cut_json
from agentlens_otel.dialects.exchange import Exchange, Sourced
from agentlens_otel.dialects.limits import LengthLimit, holds_cut_mark
from agentlens_otel.dialects.model_calls import finish_reason
from agentlens_otel.dialects.once import once
from agentlens_otel.dialects.payloads import (
    final_text,
    holds,
    is_python_object,
)
from agentlens_otel.dialects.request import Request, whole_structure
from agentlens_otel.dialects.stops import is_last_work, is_pause, says_paused
from agentlens_otel.dialects.tool_calls import (
    is_handoff,
    is_real_tool,
    leaves_the_run,
    submitted_answer,
    tool_call,
    was_held_back,
)
from agentlens_otel.dialects.turns import Call
from agentlens_otel.dialects.view import found, tolerantly
from agentlens_otel.model import Message, ToolCall
from agentlens_otel.text import as_text

_LOST_NOTE = "[part of this run was cut by an attribute limit]"


class Content:
    """Gives the content fields of a Run, and decodes for each only what it needs.

    A field that cannot be read leaves the others standing. None depends on the order they are read in.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.request = Request(exchange)

    @once
    def input(self) -> str | None:
        return self._request and self._request.strip()

    @once
    def output(self) -> str | None:
        return self._reply and self._reply.strip()

    @once
    def system(self) -> str | None:
        if not self._lost_content:
            return self._instructions
        return f"{self._instructions}\n\n{_LOST_NOTE}" if self._instructions else _LOST_NOTE

    @once
    def tools(self) -> tuple[ToolCall, ...]:
        return tuple(self.limit.marked_call(tool_call(call)) for call in self.real_calls)

    @once
    def context(self) -> tuple[str, ...]:
        passages = tolerantly(lambda: self.request.passages) or ()
        attached = tolerantly(self.request.attachments) or ()
        return tuple(map(self.limit.marked, dict.fromkeys([*passages, *attached])))

    @once
    def history(self) -> tuple[Message, ...]:
        turns = tolerantly(self.request.history) or ()
        return tuple(Message(turn.role, self.limit.marked(turn.content)) for turn in turns)

    @once
    def cut(self) -> bool:
        return self._shows_a_cut or self._lost_content

    @once
    def paused(self) -> bool:
        return not self._reply and bool(tolerantly(self._paused))

    @once
    def calls(self) -> list[Call]:
        return calls_made(self._exchange)

    @once
    def real_calls(self) -> list[Call]:
        """What `tools` is made from."""
        calls = tolerantly(lambda: self.calls[: -1 if self._returned else None]) or ()
        return [call for call in calls if is_real_tool(call)]

    def shows_content(self) -> bool:
        """Whether there is an answer that has been read already, or else a request."""
        if vars(self).get("output"):
            return True
        request = tolerantly(lambda: self.request.text)
        return bool(request and request[0].strip())

    def hands_off(self) -> bool:
        return bool(self.calls) and is_handoff(self.calls[-1])

    @once
    def limit(self) -> LengthLimit:
        exchange = self._exchange
        first = exchange.calls[0] if exchange.calls else ()
        return LengthLimit([*exchange.heads[:1], *first, *exchange.answering_call])

    @once
    def _request(self) -> str | None:
        return self._field("input", lambda: self.request.text)

    @once
    def _reply(self) -> str | None:
        return self._field("output", self._answer)

    @once
    def _instructions(self) -> str | None:
        return self._field("system", self.request.system)

    def _field(self, name: str, read: Callable[[], Sourced | None]) -> str | None:
        if (sourced := tolerantly(read)) is None:
            return None
        self._exchange.origins[name] = sourced[1]
        return self.limit.marked(sourced[0])

    @once
    def _shows_a_cut(self) -> bool:
        texts = [self._request, self._reply, self._instructions, *self.context]
        texts += [turn.content for turn in self.history]
        return holds_cut_mark([*texts, *((tool.arguments, tool.result) for tool in self.tools)])

    @once
    def _lost_content(self) -> bool:
        """A count limit drops whole attributes, and a length limit may fall between two messages."""
        # This reads every other field first, so what has been decoded by then is always the same.
        if self._shows_a_cut or not (self._request or self._reply):
            return False
        if any(view.span.dropped_attributes and view.role for view in self._exchange.views):
            return True
        recorded = [conversation.recorded for conversation in self._exchange.read_so_far()]
        for view in self.limit.views if self.limit.length else ():
            recorded += [view.get("input"), view.get("output")]
        return any(map(is_cut_json, recorded))

    def _paused(self) -> bool:
        """Whether the last thing that happened was a stop on purpose."""
        views, last = self._exchange.views, self._exchange.answering_call
        if any(view in self._exchange.endings.failures for view in (*self._exchange.heads[-1:], *last)):
            return False
        stops = [*self._exchange.endings.stops, *(view for view in views if view.get("paused"))]
        asked_at = last[0].span.start_ns if last else 0
        return (
            any(is_last_work(view, views) for view in stops)
            or any(
                leaves_the_run(call) or was_held_back(call) for call in self.calls if call.time_ns >= asked_at
            )
            or any(says_paused(finish_reason([view])) for view in (*self._exchange.heads, *last))
            or any(is_pause(view.get("output")) for view in (*self._exchange.heads, *last))
        )

    def _answer(self) -> Sourced | None:
        replied = self._exchange.messages(self._exchange.answering_call, "output")
        reply = final_text(replied.turns)
        reply = None if reply and is_python_object(reply) else reply
        if stated := self._exchange.stated_answer(reply):
            return stated
        if submitted := self._returned or submitted_answer(self.calls):
            return submitted, f"the arguments of {self.calls[-1].name}"
        if reply:
            return reply, replied.origin
        if not replied.turns and not any(
            view in self._exchange.endings.failures for view in self._exchange.answering_call
        ):
            inner = sorted(self._exchange.agents, key=lambda view: -view.span.end_ns)[:3]
            if stated := self._exchange.stated_answer(reply, inner):
                return stated
        return found(self._exchange.closing, "output", whole_structure)

    @once
    def _returned(self) -> str | None:
        """Structured output as a call of a tool that does not exist, whose arguments the agent returns."""
        last = self.calls[-1] if self.calls else None
        if last is None or last.result is not None or last.failed is not None or not last.arguments:
            return None
        stated = found(
            self._exchange.agents[:3], "output", lambda value: holds(value, last.arguments) or None
        )
        return as_text(last.arguments) if stated else None
