"""The runs of one trace."""

from functools import partial
from urllib.parse import quote

from agentlens_otel.reading import RunKey
from agentlens_otel.web.exchange import Page, PageRequest, Site
from agentlens_otel.web.timeline import lay_out_timeline

RUNS_A_PAGE = 25


def show(site: Site, request: PageRequest) -> Page:
    reader, config = site.reader, site.config()
    trace = reader.runs.trace(request.text("trace_id").removesuffix("/"))
    trace_url = partial(_trace_url, config.ui.trace_url)
    if not trace.runs:
        values = {
            "asked": request.text("trace_id"),
            "is_an_id": bool(trace.id),
            "feedback": reader.runs.feedback(trace.id),
            "trace_url": trace.id and trace_url((trace.id, "")),
            "days": config.retention.days,
        }
        return Page("no_run.html", values, 404)
    # The run that a link names comes first.
    keys = sorted(trace.runs, key=lambda key: key[1] != request.text("span"))
    pages = -(-len(keys) // RUNS_A_PAGE)
    page = request.number("page", 1, pages)
    runs = reader.runs.details(keys[(page - 1) * RUNS_A_PAGE : page * RUNS_A_PAGE])
    blamed = (each.blamed_span_id for about in runs[:1] for each in about.results if each.blamed_span_id)
    values = {
        "inbox": request.back,
        "opened_step": request.text("step") or next(blamed, ""),
        "timelines": [lay_out_timeline(about.stored.run, about.results) for about in runs],
        "trace_id": trace.id,
        "span": request.text("span"),
        "runs": runs,
        "numbers": {key: number for number, key in enumerate(trace.runs, 1)},
        "trace_url": trace_url,
        "total": len(keys),
        "page": page,
        "pages": pages,
        "whole": bool(request.text("whole")),
        "judges": {(each.evaluator, each.version) for each in reader.judges.versions()},
    }
    return Page("run.html", values)


def _trace_url(template: str | None, key: RunKey) -> str | None:
    """This avoids `str.format`, because a Grafana link is full of other braces."""
    trace_id, span_id = (quote(each, safe="") for each in key)
    return template and template.replace("{trace_id}", trace_id).replace("{span_id}", span_id)
