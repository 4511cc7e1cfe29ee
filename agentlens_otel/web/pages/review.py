"""Labelling the review queue, blind."""

from agentlens_otel.reading import Version
from agentlens_otel.redaction import Redactor
from agentlens_otel.web.exchange import Page, PageRequest, Redirect, Site, read_run_field, run_field, url
from agentlens_otel.web.filters import Filters
from agentlens_otel.web.labeller import Labeller


def show(site: Site, request: PageRequest) -> Page:
    reader, filters = site.reader, Filters.read(request)
    judges = reader.judges.choose(filters["evaluator"], filters["version"])
    if judges is None:
        return Page("no_judge.html", {"title": "Review"})
    judge, person = judges.chosen, _labeller(site, request)
    if not request.text("no_cookies"):
        person = person.with_browser()
    wanted = read_run_field(request.text("again"))
    key = site.actions.open_next(judge, person.key, filters.window, request.now, wanted)
    trends = reader.rates.trends(filters.window, filters.slice, request.now)
    waiting = reader.review.count_waiting(judge, filters.window, person.key)
    values = {
        "judges": judges,
        "filters": filters,
        "fields": judges.fields | filters.time,
        "name": person.name,
        "item": key and reader.review.to_label(judge, key),
        "waiting": waiting,
        "waiting_elsewhere": reader.review.count_waiting(judge, labeller=person.key) - waiting,
        "to_carry_over": reader.review.to_carry_over(judge),
        "last": reader.review.last_labelled(judge, person.key),
        "trend": next(iter(trends.of(judge.evaluator, judge.version)), None),
        "drew": bool(request.text("drew")),
        "whole": bool(request.text("whole")),
    }
    return Page("review.html", values, cookies=person.cookies)


def _labeller(site: Site, request: PageRequest) -> Labeller:
    """What someone labelled before typing their name becomes theirs."""
    person = Labeller.of(request)
    if person.name and person.guest:
        site.actions.rename_labeller(person.guest, person.name)
    return person


def _author(request: PageRequest, person: Labeller) -> str:
    """A form that corrects a label says whose it is."""
    return request.fields.get("author", person.key)


def _judge(site: Site, request: PageRequest) -> Version:
    return site.reader.judges.named(request.text("evaluator") or None, request.text("version") or None)


def _next_page(judge: Version, request: PageRequest, person: Labeller, **fields: object) -> Redirect:
    same = {"evaluator": judge.evaluator, "version": judge.version, **Filters.read(request).time}
    if not person.guest:
        same |= {"labeller": person.name, "no_cookies": "1"}
    location = request.back if request.text("back") else url("/review", same, **fields)
    return Redirect(location, cookies=person.cookies)


def draw(site: Site, request: PageRequest) -> Redirect:
    judge = _judge(site, request)
    site.actions.draw(judge, request.number("count", 20, 1000), Filters.read(request).window)
    return _next_page(judge, request, _labeller(site, request), drew=1)


def label(site: Site, request: PageRequest) -> Redirect:
    judge, person = _judge(site, request), _labeller(site, request)
    site.actions.label(
        judge,
        request.run,
        request.text("label"),
        request.now,
        _author(request, person),
        by_hand=bool(request.text("by_hand")),
        note=request.text("note") if "note" in request.fields else None,
        redactor=Redactor(site.config().redact),
    )
    return _next_page(judge, request, person)


def undo(site: Site, request: PageRequest) -> Redirect:
    judge, person = _judge(site, request), _labeller(site, request)
    site.actions.remove_label(judge, request.run, _author(request, person))
    return _next_page(judge, request, person, again=run_field(request.run))


def carry_over(site: Site, request: PageRequest) -> Redirect:
    judge = _judge(site, request)
    site.actions.carry_labels_over(judge)
    return _next_page(judge, request, _labeller(site, request))
