"""Labelling the review queue, blind."""

from agentlens_otel.reading import Version
from agentlens_otel.web.exchange import Page, PageRequest, Redirect, Site, read_run_field, run_field, url
from agentlens_otel.web.filters import Filters


def show(site: Site, request: PageRequest) -> Page:
    reader, filters = site.reader, Filters.read(request)
    judges = reader.judges.choose(filters["evaluator"], filters["version"])
    if judges is None:
        return Page("no_judge.html", {"title": "Review"})
    judge, labeller = judges.chosen, _labeller(request)
    trends = reader.rates.trends(filters.window, filters.slice, request.now)
    values = {
        "judges": judges,
        "filters": filters,
        "fields": judges.fields | filters.time | {"labeller": labeller},
        "item": reader.review.next(judge),
        "waiting": reader.review.count_waiting(judge),
        "last": reader.review.labelled(judge, read_run_field(request.text("last")), labeller),
        "trend": next(iter(trends.of(judge.evaluator, judge.version)), None),
        "drew": bool(request.text("drew")),
        "whole": bool(request.text("whole")),
    }
    return Page("review.html", values)


def _labeller(request: PageRequest) -> str:
    return request.text("labeller")[:100]


def _judge(site: Site, request: PageRequest) -> Version:
    return site.reader.judges.named(request.text("evaluator") or None, request.text("version") or None)


def _next_page(judge: Version, request: PageRequest, **fields: object) -> Redirect:
    if request.text("back"):
        return Redirect(request.back)
    same = {"evaluator": judge.evaluator, "version": judge.version, "labeller": _labeller(request)}
    return Redirect(url("/review", same | Filters.read(request).time, **fields))


def draw(site: Site, request: PageRequest) -> Redirect:
    judge = _judge(site, request)
    site.actions.draw(judge, request.number("count", 20, 1000), Filters.read(request).window)
    return _next_page(judge, request, drew=1)


def label(site: Site, request: PageRequest) -> Redirect:
    judge, text, by_hand = _judge(site, request), request.text("label"), bool(request.text("by_hand"))
    site.actions.label(judge, request.run, text, request.now, _labeller(request), by_hand=by_hand)
    return _next_page(judge, request, last=run_field(request.run))


def undo(site: Site, request: PageRequest) -> Redirect:
    judge = _judge(site, request)
    site.actions.remove_label(judge, request.run, _labeller(request))
    return _next_page(judge, request)
