"""What the spool is to keep of one trace's spans in a request."""

from collections.abc import Sequence

from agentlens_otel.assembly.sections import SectionCutter
from agentlens_otel.receiver.splitting import Group, spans_request
from agentlens_otel.store.spool import Arrival, Known
from agentlens_otel.store.spool_sections import StoredSection


def unseen(groups: list[Group], before: Known | None) -> list[Group]:
    if before is None and len(groups) == 1:
        return groups
    seen, fresh = before.span_ids if before else set(), []
    for origin, spans in groups:
        if new := {span_id: span for span_id, span in spans.items() if span_id not in seen}:
            seen.update(new)
            fresh.append((origin, new))
    return fresh


def arrival_of(trace_id: str, groups: Sequence[Group], sections: Sequence[StoredSection] = ()) -> Arrival:
    ids, body = list[str](), list[bytes]()
    for origin, spans in groups:
        ids += spans
        body.append(spans_request(origin, spans.values()))
    return Arrival(trace_id, ids, b"".join(body), sections)


def without_repeats(trace_id: str, groups: Sequence[Group], cutter: SectionCutter) -> Arrival:
    sections, shortened = list[StoredSection](), list[Group]()
    for origin, spans in groups:
        left = {}
        for span_id, span in spans.items():
            left[span_id], taken = cutter.cut(span_id, span)
            sections += taken
        shortened.append((origin, left))
    return arrival_of(trace_id, shortened, sections)
