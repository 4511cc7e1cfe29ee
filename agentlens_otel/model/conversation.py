"""A conversation: the runs that share a service and a conversation id."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from agentlens_otel.model.run import Message, Run


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversation(Run):
    """A whole conversation, which also reads as one long run.

    `runs` are its turns in order. `input`, `output` and the ids are the last turn's, and `history` has what
    was said before. Tool calls, passages, steps, tokens, cost and errors are those of all turns.
    """

    runs: Sequence[Run] = ()
    # Earlier turns took place and are not among `runs`.
    partial: bool = False

    @classmethod
    def of(cls, runs: Iterable[Run], *, partial: bool = False) -> Conversation:
        """Runs are put in order by their own time. Those without one keep the order given."""
        turns = list(runs)
        if all(run.start_ns is not None for run in turns):
            turns.sort(key=lambda run: run.start_ns or 0)
        first, last = turns[0], turns[-1]
        values: dict[str, Any] = {each.name: getattr(last, each.name) for each in fields(Run)}
        for name in ("tools", "context", "span_errors", "timeline"):
            values[name] = [item for run in turns for item in getattr(run, name)]
        for name in ("input_tokens", "output_tokens", "cost_usd", "steps"):
            known = [amount for run in turns if (amount := getattr(run, name)) is not None]
            values[name] = sum(known) if known else None
        for name in ("system", "user_id", "model", "error"):
            values[name] = next(filter(None, (getattr(run, name) for run in reversed(turns))), None)
        for name in ("cut", "incomplete"):
            values[name] = any(getattr(run, name) for run in turns)
        tools = {tool.name: tool for run in turns for tool in run.available_tools}
        values |= {
            "history": [*first.history, *exchanges(turns[:-1])],
            "available_tools": [*tools.values()],
            "start_ns": first.start_ns,
            "attributes": {key: value for run in turns for key, value in run.attributes.items()},
            "spans": (),
        }
        return cls(**values, runs=tuple(turns), partial=partial)

    @property
    def unjudgeable(self) -> Literal["no_content", "no_answer"] | None:
        """A user who got no answer at all can still be judged not to have been helped."""
        return "no_content" if all(run.unjudgeable == "no_content" for run in self.runs) else None


def exchanges(runs: Iterable[Run]) -> list[Message]:
    """What the user and the agent said to each other in these runs."""
    said = (pair for run in runs for pair in (("user", run.input), ("assistant", run.output)))
    return [Message(role, text) for role, text in said if text]
