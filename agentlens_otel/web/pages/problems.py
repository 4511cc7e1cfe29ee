"""The kinds of failure, and what a person can do about each."""

from agentlens_otel.errors import InputError
from agentlens_otel.redaction import Redactor
from agentlens_otel.web.exchange import Page, PageRequest, Redirect, Site
from agentlens_otel.web.filters import Filters

_STATES = {"open": "Open", "muted": "Muted", "resolved": "Resolved"}
_SHOWN = 100
_MOST_FOR_DATASET = 500


def show(site: Site, request: PageRequest) -> Page:
    filters, state = Filters.read(request, site.config().dimensions), request.text("show") or "open"
    if state not in _STATES:
        raise InputError(f"show must be one of {', '.join(_STATES)}")
    problems = site.reader.problems.list(
        filters.window, where=filters.slice, evaluator=filters["evaluator"], states=[state], examples=3
    )
    values = {
        "filters": filters,
        "state": state,
        "states": _STATES,
        "problems": problems[:_SHOWN],
        "unshown": len(problems[_SHOWN:]),
        "evaluators": site.reader.rates.evaluators(),
        "is_sorting": bool(site.config().problems),
    }
    return Page("problems.html", values)


def change(site: Site, request: PageRequest) -> Redirect:
    problem, action = site.reader.problems.get(request.text("id")), request.text("action")
    if problem is None:
        raise InputError("that problem is no longer stored")
    if action == "dataset":
        filters = Filters.read(request, site.config().dimensions)
        keys = site.reader.problems.runs(problem, filters.window, filters.slice, _MOST_FOR_DATASET)
        site.actions.mark("add", site.reader.conversations.with_failed_conversations(keys), request.now)
        return Redirect("/?state=dataset&since=all#runs")
    name = Redactor(site.config().redact).text(request.text("name"))
    site.actions.change_problem(problem.id, action, request.now, name=name, into=request.text("into"))
    return Redirect(request.back)
