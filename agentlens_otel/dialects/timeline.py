"""A run as a list of steps: who did what, in which order, and inside what."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from agentlens_otel.dialects.agents import agent_name, name_of_span
from agentlens_otel.dialects.content import Content
from agentlens_otel.dialects.conversation import conversation_of
from agentlens_otel.dialects.decoding import is_blank
from agentlens_otel.dialects.dialect import Role
from agentlens_otel.dialects.exchange import Exchange
from agentlens_otel.dialects.model_calls import ModelCall, model_name
from agentlens_otel.dialects.payloads import request_in, unwrap_call
from agentlens_otel.dialects.request import retrieved_by
from agentlens_otel.dialects.view import SpanView, found, tolerantly
from agentlens_otel.model import Run, Step
from agentlens_otel.model.run import StepKind, made_up_id

_WORK = (Role.MODEL, Role.TOOL, Role.RETRIEVAL)
_MAX_ANCESTORS = 64
# Requests may each repeat the whole history. Past this many characters, model steps go without an input.
_MAX_REQUEST_CHARS = 2_000_000
# The time that a step is sorted by, and the step.
Timed = tuple[int, Step]


class Timeline:
    """Builds the steps of one run from its spans, its model calls and its tool calls."""

    def __init__(self, run: Run, exchange: Exchange, content: Content) -> None:
        self._run, self._exchange, self._content = run, exchange, content
        self._own = set(exchange.views)
        # For each span that records a step, the span that the step is known by.
        self._step_spans: dict[SpanView, SpanView] = {}
        self._agent_names: dict[SpanView, str | None] = {}

    def steps(self) -> tuple[Step, ...]:
        exchange = self._exchange
        retrievals = [view for view in exchange.views if view.role is Role.RETRIEVAL]
        tools = [call.ran_in for call in self._content.real_calls if call.ran_in]
        for records in (*exchange.calls, *tools, *([view] for view in retrievals)):
            self._step_spans |= dict.fromkeys(records, records[0])
        steps = [*self._agent_steps(), *self._retrieval_steps(retrievals), *self._model_steps()]
        timed = [(step.start_ns or self._run.start_ns or 0, step) for step in steps]
        timed += self._tool_steps()
        return _holders_first([step for _, step in sorted(timed, key=lambda each: each[0])])

    def _ancestors(self, view: SpanView) -> Iterator[SpanView]:
        above = view.parent
        for _ in range(_MAX_ANCESTORS):
            if above not in self._own or above is None:
                return
            yield above
            above = above.parent

    def _agent_above(self, view: SpanView) -> SpanView | None:
        return next((above for above in self._ancestors(view) if above in self._agent_names), None)

    def _place(self, view: SpanView) -> dict[str, Any]:
        holders = (self._step_spans.get(above) for above in self._ancestors(view))
        parent = next((holder for holder in holders if holder and holder is not view), None)
        return {
            "agent": self._agent_of(view),
            "span_id": view.span.span_id,
            "parent_id": parent.span.span_id if parent else None,
            "start_ns": view.span.start_ns,
            "end_ns": view.span.end_ns,
        }

    def _agent_of(self, view: SpanView) -> str | None:
        if view in self._agent_names:
            return self._agent_names[view]
        above = self._agent_above(view)
        # Some frameworks write no span for a sub-agent, and name it on the spans of its work.
        if (above is None or above in self._exchange.heads) and (stated := view.get("acting_agent")):
            return str(stated)
        return self._agent_names[above] if above else None if view.aside else self._run.agent

    def _no_span(self, *position: object, asked_in: SpanView | None = None) -> dict[str, Any]:
        holder = asked_in or next((head for head in self._exchange.heads if head in self._agent_names), None)
        return {
            "agent": self._agent_of(holder) if holder else self._run.agent,
            "span_id": made_up_id(self._run.trace_id, self._run.span_id, *position),
            "parent_id": holder.span.span_id if holder else None,
            "has_span": False,
        }

    def _step(self, kind: StepKind, name: str, views: Sequence[SpanView], given: Any, gave: Any) -> Step:
        marked = self._content.limit.marked
        error = next(filter(None, map(self._exchange.endings.failures.get, views)), None)
        return Step(
            kind, name, input=marked(given), output=marked(gave), error=error, **self._place(views[0])
        )

    def _agent_steps(self) -> list[Step]:
        """Of the chains inside a run, only those count that do work, under a name of their own."""
        exchange = self._exchange
        inside: defaultdict[SpanView, list[SpanView]] = defaultdict(list)
        for view in exchange.views:
            for above in self._ancestors(view):
                if above.role is Role.AGENT:
                    inside[above].append(view)
        agents = [view for view in exchange.views if view.role is Role.AGENT]
        for view in sorted(agents, key=lambda view: sum(1 for _ in self._ancestors(view))):
            name, outer = agent_name(view) or name_of_span(view), self._agent_above(view)
            if view not in exchange.heads:
                is_named = agent_name(view) or view.get("is_agent") or view.span.name.startswith("invoke_")
                # LangChain calls each link of a chain after its class.
                is_link = (name or view.span.name).startswith("Runnable")
                if is_link or not is_named or not any(each.role in _WORK for each in inside[view]):
                    continue
                if outer and name in (None, self._agent_names[outer]) and view.within is outer.within:
                    continue
            self._agent_names[view], self._step_spans[view] = name, view
        calls = {call[0]: call for call in exchange.calls}
        steps = []
        for view, name in self._agent_names.items():
            content = self._content
            if exchange.heads != [view]:
                own = [calls[each] for each in inside[view] if each in calls]
                content = Content(Exchange([view], [view, *inside[view]], own))
            said = tolerantly(lambda each: (each.input, each.output), content) or (None, None)
            steps.append(self._step("agent", name or view.span.name, [view], *said))
        return steps

    def _model_steps(self) -> Iterator[Step]:
        """A call that follows its agent's tool calls is sent only their results, which are steps already."""
        waiting: dict[SpanView | None, bool] = {}
        prompts: dict[SpanView | None, str] = {}
        room = _MAX_REQUEST_CHARS
        for call in self._exchange.calls:
            holder, prompt = self._agent_above(call[0]), None
            if call[0].aside and call[0].within and (holder is None or not holder.aside):
                holder = call[0].within
            if not waiting.get(holder) and room > 0:
                # Not through the exchange, which would keep it.
                sent = conversation_of(call, "input")
                room -= sent.size()
                prompt = sent.prompt() if sent.prompt() != prompts.get(holder) else None
                prompts[holder] = sent.prompt()
            replied = self._exchange.messages(call, "output").since("")
            waiting[holder] = bool(replied and replied[-1].calls)
            said = "\n".join(turn.text.strip() for turn in replied if turn.role == "assistant" and turn.text)
            yield self._step("model", _model_of(call), call, prompt or None, None if is_blank(said) else said)

    def _retrieval_steps(self, views: Sequence[SpanView]) -> list[Step]:
        """Passages may be recorded only where they were put into the prompt."""
        steps, context = list(map(self._retrieval_step, views)), list(self._run.context)
        if not context or any(step.output for step in steps):
            return steps
        if len(steps) == 1 and steps[0].output is None:
            return [replace(steps[0], output=context)]
        return [*steps, Step("retrieval", "context", output=context, **self._no_span("context"))]

    def _retrieval_step(self, view: SpanView) -> Step:
        query = found([view], "query", _query) or found([view], "input", _query)
        passages = retrieved_by(view)
        kept = list(map(self._content.limit.marked, passages[0])) if passages else None
        if kept is None and _found_nothing(view):
            kept = []
        name = view.span.name.removeprefix("retrieval ")
        return self._step("retrieval", name, [view], query and query[0], kept)

    def _tool_steps(self) -> list[Timed]:
        """They keep the order of `Run.tools`, also where calls asked for together started in another."""
        answering = self._exchange.answering_call
        unknown_ns = answering[0].span.start_ns - 1 if answering else self._run.end_ns or 0
        timed: list[Timed] = []
        for number, (call, tool) in enumerate(zip(self._content.real_calls, self._run.tools, strict=True)):
            if call.ran_in:
                step = Step.of_call(tool, **self._place(call.ran_in[0]))
                failure = next(filter(None, map(self._exchange.endings.failures.get, call.ran_in)), None)
                if failure not in (None, "error"):
                    step = replace(step, error=failure)
                timed.append((call.ran_in[0].span.start_ns, step))
            else:
                step = Step.of_call(tool, **self._no_span("tool", number, asked_in=call.asked_in))
                start_ns = call.asked_in.span.start_ns if call.asked_in else unknown_ns
                timed.append((max(start_ns, timed[-1][0]) if timed else start_ns, step))
        for index in reversed(range(len(timed) - 1)):
            timed[index] = min(timed[index][0], timed[index + 1][0]), timed[index][1]
        return timed


def _holders_first(steps: list[Step]) -> tuple[Step, ...]:
    """A coarse or a remote clock may start a step before the one that holds it. Tools keep their order."""
    ids = {step.span_id for step in steps}
    placed: dict[str | None, Step] = {}
    waiting: defaultdict[str | None, list[Step]] = defaultdict(list)
    for step in steps:
        if step.kind != "tool" and step.parent_id in ids and step.parent_id not in placed:
            waiting[step.parent_id].append(step)
            continue
        ready = [step]
        for each in ready:
            placed[each.span_id] = each
            ready += waiting.pop(each.span_id, ())
    return (*placed.values(), *(step for held in waiting.values() for step in held))


def _model_of(call: ModelCall) -> str:
    named = found(call[::-1], "model", model_name)
    return named[0] if named else call[0].span.name


def _found_nothing(view: SpanView) -> bool:
    """An empty search, which a judge must not take for one that was not recorded."""
    recorded = [*view.values("documents", blank_too=True), *view.values("output", blank_too=True)]
    return bool(recorded) and tolerantly(unwrap_call, recorded[0][0]) in ([], (), {"documents": []})


def _query(value: Any) -> str | None:
    return request_in(unwrap_call(value), "")
