"""Laying out a run's steps as a tree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentlens_otel.model import EvalResult, Run
from agentlens_otel.model.result import StepResult
from agentlens_otel.model.run import Step


class Handoff(NamedTuple):
    giver: str
    taker: str


class TimelineRow(NamedTuple):
    """One step in its place in the tree, with what evaluators said of it."""

    step: Step
    depth: int
    milliseconds: float | None
    # Its start and length, as percentages of the whole run.
    extent: tuple[float, float] | None
    handoff: Handoff | None
    verdicts: Sequence[tuple[str, StepResult]]
    blamed_by: Sequence[str]


def lay_out_timeline(run: Run, results: Sequence[EvalResult]) -> list[TimelineRow]:
    verdicts, blamed = defaultdict(list), defaultdict(list)
    for result in results:
        for each in result.steps:
            verdicts[each.span_id].append((result.evaluator, each))
        if result.blamed_span_id:
            blamed[result.blamed_span_id].append(result.evaluator)
    steps = run.known_steps()
    times = [time for step in steps for time in (step.start_ns, step.end_ns) if time is not None]
    start, length = min(times, default=0), max(times, default=0) - min(times, default=0)
    rows = []
    acting: str | None = None
    for step, depth in _depth_first(steps):
        milliseconds = extent = None
        if step.start_ns is not None and step.end_ns is not None and step.end_ns >= step.start_ns:
            took = step.end_ns - step.start_ns
            milliseconds = took / 1e6
            extent = (100 * (step.start_ns - start) / length, 100 * took / length) if length else None
        agent = (step.name if step.kind == "agent" else step.agent) or acting
        handoff = Handoff(acting, agent) if acting and agent and agent != acting else None
        acting, name = agent, step.span_id or ""
        rows.append(TimelineRow(step, depth, milliseconds, extent, handoff, verdicts[name], blamed[name]))
    return rows


def _depth_first(steps: Sequence[Step]) -> Iterator[tuple[Step, int]]:
    """Each step once, also where parents are missing or form a circle."""
    children, ids = defaultdict(list), {step.span_id for step in steps if step.span_id}
    for number, step in enumerate(steps):
        children[step.parent_id if step.parent_id in ids else None].append(number)
    pending = [(number, 0) for number in reversed([*children.pop(None, ()), *range(len(steps))])]
    seen = set()
    while pending:
        number, depth = pending.pop()
        if number not in seen:
            seen.add(number)
            yield steps[number], depth
            pending += [(each, depth + 1) for each in reversed(children.pop(steps[number].span_id, []))]
