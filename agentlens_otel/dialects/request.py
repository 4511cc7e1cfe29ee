"""What a run was asked, and what it was given with that: instructions, history and passages."""

from typing import Any

from agentlens_otel.dialects.conversation import Conversation, without_task_wrapper
from agentlens_otel.dialects.decoding import decode, is_cut_json
from agentlens_otel.dialects.dialect import Role
from agentlens_otel.dialects.exchange import Exchange, Sourced
from agentlens_otel.dialects.messages import read_turns
from agentlens_otel.dialects.model_calls import main_calls
from agentlens_otel.dialects.once import once
from agentlens_otel.dialects.parts import text_of
from agentlens_otel.dialects.payloads import (
    passages_in,
    request_in,
    structured_text,
    unwrap_call,
)
from agentlens_otel.dialects.stops import is_pause
from agentlens_otel.dialects.view import SpanView, found
from agentlens_otel.model import Message
from agentlens_otel.text import as_text


class Request:
    """Reads the user's request, and tells it from what the application put around it."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    @once
    def text(self) -> Sourced | None:
        prompt = self._exchange.prompt

        def declared(value: Any) -> str | None:
            payload = unwrap_call(value)
            conversation = Conversation(read_turns(payload, "user"), recorded=value)
            return conversation.prompt() or request_in(payload, prompt)

        if stated := found(self._exchange.heads[:1], "input", declared):
            return stated
        inner = found(self._exchange.agents[1:3], "input", declared)
        if inner and (not prompt or inner[0] in prompt):
            return inner
        if prompt:
            return self._question_in_template() or (
                without_task_wrapper(prompt),
                self._exchange.opening.origin,
            )
        return found(self._exchange.heads[:1], "input", whole_structure)

    def _question_in_template(self) -> Sourced | None:
        """A prompt filled from a retrieval holds the query that was searched for, and that is the request."""
        prompt, asked_at = self._exchange.prompt, main_calls(self._exchange.calls)[0][0].span.start_ns
        before = [v for v in self._exchange.views if v.role is Role.RETRIEVAL and v.span.start_ns <= asked_at]
        if not before or not (self._prompt_holds_context() if self.passages else "\n" in prompt):
            return None

        def quoted(value: Any) -> str | None:
            query = request_in(unwrap_call(value), prompt)
            return query if query and query in prompt else None

        return found(before, "query", quoted) or found(before, "input", quoted)

    def _prompt_holds_context(self) -> bool:
        return any(passage[:200].strip() in self._exchange.prompt for passage in self.passages[:20])

    @once
    def _is_one_conversation(self) -> bool:
        return any(
            self._exchange.opening.is_continued_by(view.get("input"))
            for view in self._exchange.answering_call
        )

    def system(self) -> Sourced | None:
        """The instructions of the agent that answered, and what a template put around the request."""
        sent = (
            self._exchange.opening
            if self._is_one_conversation
            else self._exchange.messages(self._exchange.answering_call, "input")
        )
        stated = found([*self._exchange.answering_call, *self._exchange.heads], "system", _instructions)
        text, origin = stated or (sent.system(), sent.origin)
        request = self.text[0].strip() if self.text else ""
        if (
            request
            and self._exchange.prompt.strip() not in ("", request)
            and not self._prompt_holds_context()
        ):
            text = f"{text}\n\n{self._exchange.prompt.replace(request, '[the request]')}".strip()
        return (text, origin) if text else None

    def history(self) -> list[Message]:
        if self._exchange.opening.turns:
            return self._exchange.opening.history()
        stated = found(
            self._exchange.heads[:1], "input", lambda value: read_turns(unwrap_call(value), "user") or None
        )
        return Conversation(*stated).history() if stated else []

    def attachments(self) -> list[str]:
        texts = [text for turn in self._exchange.opening.turns for text in turn.attachments]
        if texts:
            self._exchange.origins.setdefault("context", self._exchange.opening.origin)
        return texts

    @once
    def passages(self) -> list[str]:
        passages: list[str] = []
        retrievals = {
            view: retrieved_by(view) for view in self._exchange.views if view.role is Role.RETRIEVAL
        }
        # A retriever inside another gives candidates; only what the outer one returns reaches the model.
        read = [
            each for view, each in retrievals.items() if not (view.parent and retrievals.get(view.parent))
        ]
        retrieved = next(filter(None, read), ([""],))[0][0]
        for view in self._exchange.views:
            stated = found((view,), "context", _stated_context)
            if stated and not (retrieved and retrieved in stated[0][0]):
                read.append(stated)
        for texts, origin in filter(None, read):
            passages += texts
            self._exchange.origins.setdefault("context", origin)
        return list(dict.fromkeys(passages))


def retrieved_by(view: SpanView) -> tuple[list[str], str] | None:
    return found((view,), "documents", _passages) or found((view,), "output", _passages)


def _instructions(value: Any) -> str | None:
    decoded = decode(value)
    return "\n".join(turn.text for turn in read_turns(decoded, "system")) or text_of(decoded) or None


def _passages(value: Any) -> list[str] | None:
    return passages_in(unwrap_call(value)) or None


def _stated_context(value: Any) -> list[str]:
    return _passages(value) or [as_text(value)]


def whole_structure(value: Any) -> str | None:
    return None if is_cut_json(value) or is_pause(value) else structured_text(unwrap_call(value))
