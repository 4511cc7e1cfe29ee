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


def ids_of(run: Run) -> list[str]:
    """With the top span's, even if it has not arrived."""
    return list(dict.fromkeys([run.span_id or "", *(span.span_id for span in run.spans)]))


def split_off_late(spans: Sequence[Span], handled: Collection[str]) -> tuple[Sequence[Span], list[str]]:
    """The spans that have nothing to do with a handled run, and the ids of new spans that belong to one."""
    if not handled:
        return spans, []
    children = defaultdict(list)
    for span in spans:
        if span.span_id not in handled:
            children[span.parent_id].append(span)
    late = [span for parent in list(children) if parent in handled for span in children.pop(parent)]
    for span in late:  # grows as it is read
        late += children.pop(span.span_id, ())
    return [span for siblings in children.values() for span in siblings], list(
        {span.span_id for span in late}
    )
