"""What an agent did, in order, as parts of a prompt.

No span id and no time is written, so that equal runs give equal prompts and share a cached verdict.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentlens_otel.evaluators.judges.prompt_parts import Entry, PartBuilder, PromptPart
from agentlens_otel.evaluators.targets import answering_step, is_own_agent
from agentlens_otel.model import Conversation, Run, Step, ToolDefinition
from agentlens_otel.text import as_text, one_line

_DESCRIPTION_WIDTH = 200
_NOT_RECORDED = "[not recorded]"
_UNFINISHED = "[not finished yet]"

# A tag, and the content that goes in it.
Field = tuple[str, Any]


class Record:
    """Writes steps as entries. With `numbered`, those that could be blamed get numbers from 1."""

    def __init__(self, builder: PartBuilder, *, numbered: bool = False) -> None:
        self._builder = builder
        self._numbered = numbered
        # The span id for each number.
        self.offered: dict[int, str] = {}

    def available_tools(self, tools: Iterable[ToolDefinition]) -> PromptPart:
        lines = sorted(map(_signature, tools))
        return PromptPart([[("", self._builder.clean(line))] for line in lines])

    def work(self, run: Run) -> PromptPart:
        """All that lies between the request and the answer. Passages have a part of their own."""
        return PromptPart(
            [*self._steps(run, _without(run.known_steps(), answering_step(run)), passages=False)]
        )

    def conversation(self, conversation: Conversation) -> dict[str, PromptPart]:
        """Every turn once. Of the history that each run repeats, only the first run's is new."""
        entries: list[Entry] = []
        system = next((run.system for run in conversation.runs if run.system), "")
        instructions = set(system.splitlines())
        for turn, run in enumerate(conversation.runs, 1):
            if new := [line for line in (run.system or "").splitlines() if line not in instructions]:
                instructions.update(new)
                entries.append(self._text("new_instructions", "\n".join(new)))
            entries.append(self._text("user_message", run.input or _NOT_RECORDED, turn=turn))
            steps, answering = run.known_steps(), answering_step(run)
            retrieved = {passage for step in steps for passage in _passages(step)}
            entries += self._builder.passages(each for each in run.context if each not in retrieved).entries
            entries += self._steps(run, _without(steps, answering))
            entries.append(self._text("agent_answer", _answer(run), answering, turn=turn))
        return {
            "system": self._builder.text(system, essential=False),
            "tools": self.available_tools(conversation.available_tools),
            "history": self._builder.turns(conversation.runs[0].history),
            "conversation": PromptPart(entries),
        }

    def before(self, run: Run, position: int) -> PromptPart:
        """The steps that began before this one. Those that hold it have no outcome yet."""
        steps = run.known_steps()
        earlier, holder = list(steps[:position]), steps[position].parent_id
        for index, step in reversed([*enumerate(earlier)]):
            if holder and step.span_id == holder:
                if step.kind != "model":
                    output = _UNFINISHED if step.kind == "tool" else None
                    earlier[index] = (
                        step if is_own_agent(run, step) else replace(step, output=output, error=None)
                    )
                holder = step.parent_id
        return PromptPart([*self._steps(run, earlier)])

    def step(self, run: Run, position: int) -> PromptPart:
        """One step in full: a sub-agent with all that it did, a model call with the calls that it
        asked for.
        """
        steps = run.known_steps()
        step, later = steps[position], steps[position + 1 :]
        by = [("agent_name", step.agent)] if _several_agents(run) else []
        if step.kind == "agent":
            inside = _inside(step, later)
            opening = self._entry("sub_agent", [("agent_name", step.name), ("agent_task", step.input)])
            said = [each for each in inside if each.kind != "model" or each.output != step.output]
            closing = [self._text("agent_answer", step.output)] if step.output else []
            entries = [opening, *self._steps(run, said), *closing]
        elif step.kind == "model":
            fields = [("model_input", step.input), ("model_output", step.output), ("step_error", step.error)]
            entries = [self._entry("model_call", [*by, *fields])]
            entries += (self._entry("tool_call", _tool_fields(call)[:2]) for call in _asked_for(step, later))
        elif step.kind == "tool":
            entries = [self._entry("tool_call", [*by, *_tool_fields(step)])]
        else:
            entries = [self._entry("retrieval", [*by, *_retrieval_fields(step, passages=True)])]
        return PromptPart(entries)

    def _steps(self, run: Run, steps: Sequence[Step], *, passages: bool = True) -> Iterator[Entry]:
        several = _several_agents(run)
        said = [run.output, *(step.output for step in run.timeline if step.kind == "model")]
        for step in steps:
            by = [("agent_name", step.agent)] if several else []
            if step.kind == "tool":
                yield self._entry("tool_call", [*by, *_tool_fields(step)], step)
            elif step.kind == "retrieval":
                if passages or step.input or step.error:
                    yield self._entry("retrieval", [*by, *_retrieval_fields(step, passages=passages)], step)
            elif step.kind == "model":
                if step.output or step.error:
                    fields = [*by, ("message_text", step.output), ("step_error", step.error)]
                    yield self._entry("agent_message", fields, step)
            elif several and not is_own_agent(run, step):
                fields = [
                    ("agent_name", step.name),
                    ("agent_task", None if step.input == run.input else step.input),
                    ("agent_result", None if step.output in said else step.output),
                    ("step_error", step.error),
                ]
                yield self._entry("sub_agent", fields, step)

    def _opening(self, tag: str, step: Step | None, turn: int | None = None) -> str:
        attributes = f' turn="{turn}"' if turn else ""
        if self._numbered and step and step.span_id:
            self.offered[len(self.offered) + 1] = step.span_id
            attributes += f' step="{len(self.offered)}"'
        return f"<{tag}{attributes}>"

    def _text(self, tag: str, value: Any, step: Step | None = None, *, turn: int | None = None) -> Entry:
        return [(self._opening(tag, step, turn), self._builder.clean(value)), (f"</{tag}>", "")]

    def _entry(self, tag: str, fields: Iterable[Field], step: Step | None = None) -> Entry:
        """A field that is None is left out."""
        entry, markup = [], self._opening(tag, step)
        for name, value in fields:
            if value is not None:
                entry.append((f"{markup}\n<{name}>", self._builder.clean(value)))
                markup = f"</{name}>"
        return [*entry, (f"{markup}\n</{tag}>", "")]


def has_content(run: Run, position: int) -> bool:
    """Whether the trace holds anything of this step but its name."""
    steps = run.known_steps()
    step, later = steps[position], steps[position + 1 :]
    related = {"agent": _inside, "model": _asked_for}.get(step.kind)
    shown = [step, *(related(step, later) if related else ())]
    return any(each.input is not None or each.output is not None for each in shown)


def _answer(run: Run) -> str:
    if not run.unjudgeable:
        return run.output or ""
    if run.paused:
        return "[no answer: the run paused on purpose, as for an approval or a handoff]"
    return f"[no answer: the run failed with {run.error}]" if run.error else "[no answer]"


def _without(steps: Iterable[Step], unwanted: Step | None) -> list[Step]:
    return [step for step in steps if step is not unwanted]


def _several_agents(run: Run) -> bool:
    return len({step.name if step.kind == "agent" else step.agent for step in run.timeline} - {None, ""}) > 1


def _inside(agent: Step, later: Iterable[Step]) -> list[Step]:
    holders, inside = {agent.span_id}, []
    for step in later:
        if step.parent_id and step.parent_id in holders:
            holders.add(step.span_id)
            inside.append(step)
    return inside


def _asked_for(model_call: Step, later: Iterable[Step]) -> list[Step]:
    """The tool calls that its agent made before it next called the model."""
    calls = []
    for step in later:
        if step.agent == model_call.agent:
            if step.kind == "model":
                break
            if step.kind == "tool":
                calls.append(step)
    return calls


def _tool_fields(step: Step) -> list[Field]:
    outcome = step.output if step.output is not None else step.error
    return [
        ("tool_name", step.name),
        ("tool_arguments", _NOT_RECORDED if step.input is None else step.input),
        ("tool_error" if step.error else "tool_result", _NOT_RECORDED if outcome is None else outcome),
    ]


def _retrieval_fields(step: Step, *, passages: bool) -> list[Field]:
    found = _passages(step) or [_NOT_RECORDED if step.output is None else "[nothing was found]"]
    shown = found if passages or not _passages(step) else []
    return [("search_query", step.input), *(("passage", each) for each in shown), ("step_error", step.error)]


def _passages(step: Step) -> list[str]:
    if step.kind != "retrieval" or not step.output:
        return []
    return [
        as_text(each) for each in (step.output if isinstance(step.output, list | tuple) else [step.output])
    ]


def _signature(tool: ToolDefinition) -> str:
    """As in `refund(order_id, amount?): Pays an order back.` A full schema would cost more than the run."""
    schema = tool.parameters if isinstance(tool.parameters, Mapping) else {}
    line = tool.name
    if isinstance(properties := schema.get("properties"), Mapping):
        required = schema.get("required")
        optional = properties.keys() - map(str, required) if isinstance(required, list | tuple) else set()
        line += f"({', '.join(f'{name}?' if name in optional else str(name) for name in properties)})"
    return f"{line}: {one_line(as_text(tool.description), _DESCRIPTION_WIDTH)}" if tool.description else line
