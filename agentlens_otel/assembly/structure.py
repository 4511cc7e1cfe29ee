"""What the shape of a trace says about its runs: which are whole, and which spans came too late."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum

from agentlens_otel.dialects import Reader, Role
from agentlens_otel.model import Run, Span


class Shape(Enum):
    """Each is named for the `assembly` setting that says how long to wait on it."""

    WHOLE = "settle"
    GAPPED = "gap_timeout"
    ORPHANED = "orphan_timeout"


def ancestors(span: Span, by_id: Mapping[str, Span]) -> Iterator[Span]:
    """Those that are known, nearest first."""
    visited = {span.span_id}
    while (parent := by_id.get(span.parent_id or "")) and parent.span_id not in visited:
        visited.add(parent.span_id)
        yield (span := parent)


def shape_of(run: Run, by_id: Mapping[str, Span], reader: Reader) -> Shape:
    top = by_id.get(run.span_id or "")
    if top is None:
        return Shape.ORPHANED
    if top.parent_id is None:
        return Shape.WHOLE
    above = list(ancestors(top, by_id))
    if above and above[-1].parent_id is None:
        return Shape.WHOLE
    # An agent called as a tool is part of a run whose own top span is still to come.
    if any(reader.role(span) is Role.TOOL for span in above):
        return Shape.ORPHANED
    return Shape.GAPPED if top.is_entry or reader.role(top) is Role.AGENT else Shape.ORPHANED


def may_be_top(span: Span, reader: Reader) -> bool:
    return span.parent_id is None or span.is_entry or reader.role(span) is Role.AGENT


def tombstone_of(run: Run, reader: Reader) -> list[str]:
    """What to remember of a handled run: its span ids, with the top's even if that has not arrived."""
    ids = [span.span_id for span in run.spans]
    if run.incomplete:
        return [run.span_id or "", *ids]
    if reader.role(run.spans[ids.index(run.span_id or "")]) is Role.AGENT:
        return ids
    return ids + [_open_to_agents(span.span_id) for span in run.spans if reader.role(span) is None]


def _open_to_agents(span_id: str) -> str:
    """Marks a plain span of a run that had no agent: an agent that starts under it later is a new run."""
    return f"~{span_id[1:]}"


def split_off_late(
    spans: Sequence[Span], handled: Collection[str], reader: Reader
) -> tuple[Sequence[Span], list[str]]:
    """The spans that have nothing to do with a handled run, and the ids of new spans that belong to one."""
    if not handled:
        return spans, []
    children = defaultdict(list)
    for span in spans:
        if span.span_id not in handled:
            children[span.parent_id or ""].append(span)
    fresh, late = list[Span](), set[str]()
    below = [(parent, _open_to_agents(parent) in handled) for parent in children if parent in handled]
    for parent, agents_are_new in below:  # grows as it is read
        for span in children.pop(parent, ()):
            if agents_are_new and reader.role(span) is Role.AGENT:
                fresh.append(span)
            else:
                late.add(span.span_id)
                below.append((span.span_id, agents_are_new))
    return fresh + [span for siblings in children.values() for span in siblings], list(late)
