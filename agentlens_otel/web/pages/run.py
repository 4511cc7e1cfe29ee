"""The runs of one trace."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from agentlens_otel.model import EvalResult
from agentlens_otel.store.feedback import Feedback, Feedbacks
from agentlens_otel.store.inbox import labels_of_run, runs_of_trace
from agentlens_otel.store.labels import Labels
from agentlens_otel.store.marks import Mark, Marks
from agentlens_otel.store.rates import versions
from agentlens_otel.store.results import Results, RunKey, StoredRun
from agentlens_otel.web.exchange import Page, Site, Visit

RUNS_A_PAGE = 25
_WORST_FIRST = ("fail", "error", "pass", "skipped")


class Shown(NamedTuple):
    stored: StoredRun
    number: int
    expected: object
    results: Sequence[EvalResult]
    labels: Sequence[tuple[str, str, str, str, float | None]]
    awaiting: int
    marks: set[Mark]
    feedback: Sequence[Feedback]
    trace_url: str | None


def show(site: Site, visit: Visit) -> Page:
    db, trace_id = site.db, visit.text("trace_id").removesuffix("/")
    keys = runs_of_trace(db, trace_id)
    if not keys:
        # Backends show the same id in capitals, as a UUID, or without its leading zeros.
        digits = re.fullmatch(r"(?:0x)?([0-9a-f]{1,32})", trace_id.lower().replace("-", ""))
        trace_id = digits[1].zfill(32) if digits else ""
        keys = runs_of_trace(db, trace_id) if digits else []
    if not keys:
        values = {
            "asked": visit.text("trace_id"),
            "is_an_id": bool(trace_id),
            "feedback": Feedbacks(db).of_trace(trace_id),
            "trace_url": trace_id and _trace_url(site, (trace_id, "")),
            "days": site.config.retention.days,
        }
        return Page("no_run.html", values, 404)
    # The run that a link names comes first.
    numbered = sorted(enumerate(keys, 1), key=lambda pair: pair[1][1] != visit.text("span"))
    pages = -(-len(keys) // RUNS_A_PAGE)
    page, awaiting = visit.number("page", 1, pages), Results(db).awaiting([trace_id])
    runs = [
        _shown(site, stored, number, awaiting.get(key, 0))
        for number, key in numbered[(page - 1) * RUNS_A_PAGE : page * RUNS_A_PAGE]
        if (stored := Results(db).run(key))
    ]
    values = {
        "trace_id": trace_id,
        "span": visit.text("span"),
        "runs": runs,
        "total": len(keys),
        "page": page,
        "pages": pages,
        "whole": bool(visit.text("whole")),
        "judges": {each[:2] for each in versions(db) if each.is_judge},
    }
    return Page("run.html", values)


def _shown(site: Site, stored: StoredRun, number: int, awaiting: int) -> Shown:
    db, key = site.db, stored.key
    case = Labels(db).case(key)
    return Shown(
        stored,
        number,
        case and case.expected,
        sorted(Results(db).of_run(key), key=lambda each: (_WORST_FIRST.index(each.outcome), not each.prompt)),
        labels_of_run(db, key),
        awaiting,
        Marks(db).of_run(key),
        Feedbacks(db).of_run(key),
        _trace_url(site, key),
    )


def _trace_url(site: Site, key: RunKey) -> str | None:
    """Not `str.format`: a Grafana link is full of other braces."""
    template, (trace_id, span_id) = site.config.ui.trace_url, (quote(each, safe="") for each in key)
    return template and template.replace("{trace_id}", trace_id).replace("{span_id}", span_id)
