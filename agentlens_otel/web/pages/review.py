"""Labelling the review queue, blind."""

import re
from typing import NamedTuple

from agentlens_otel.errors import InputError
from agentlens_otel.model import EvalResult
from agentlens_otel.review.judges import stored_judge
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.inbox import labels_of_run
from agentlens_otel.store.results import RunKey
from agentlens_otel.web.exchange import Page, Redirect, Site, Visit, read_run_field, run_field, url
from agentlens_otel.web.filters import Filters
from agentlens_otel.web.pages.judges import choose_judge
from agentlens_otel.web.trends import read_trends

_CRITERIA = re.compile(r"^<criteria>\n(.*?)\n</criteria>$", re.DOTALL | re.MULTILINE)


class Labelled(NamedTuple):
    key: RunKey
    outcome: str
    grade: float | None
    verdict: EvalResult


def show(site: Site, visit: Visit) -> Page:
    filters = Filters.read(visit)
    judges = choose_judge(site.db, filters)
    if judges is None:
        return Page("no_judge.html", {"title": "Review"})
    queue, labeller = ReviewQueue(site.db, *judges.chosen[:2]), _labeller(visit)
    item = queue.next()
    prompt = item and queue.verdict(item.key).prompt
    values = {
        "judges": judges,
        "filters": filters,
        "fields": judges.fields | filters.time | {"labeller": labeller},
        "item": item,
        "scale": item and queue.scale(item.key),
        # From the prompt, as an older version's criteria may be gone from the configuration.
        "criteria": list(dict.fromkeys(_CRITERIA.findall(prompt or ""))),
        "prompt": prompt,
        "waiting": queue.count_waiting(),
        "last": _labelled(site, queue, read_run_field(visit.text("last")), labeller),
        "trend": next(iter(read_trends(site.db, filters, visit.now).of(*judges.chosen[:2])), None),
        "drew": bool(visit.text("drew")),
        "whole": bool(visit.text("whole")),
    }
    return Page("review.html", values)


def _labelled(site: Site, queue: ReviewQueue, key: RunKey, labeller: str) -> Labelled | None:
    """The judge's verdict is shown only to someone who has given their own."""
    for evaluator, version, who, outcome, grade in labels_of_run(site.db, key):
        if (evaluator, version, who) == (queue.evaluator, queue.version, labeller):
            return Labelled(key, outcome, grade, queue.verdict(key))
    return None


def _labeller(visit: Visit) -> str:
    return visit.text("labeller")[:100]


def _queue(site: Site, visit: Visit) -> ReviewQueue:
    judge = stored_judge(site.db, visit.text("evaluator") or None, visit.text("version") or None)
    return ReviewQueue(site.db, judge.evaluator, judge.version)


def _onward(queue: ReviewQueue, visit: Visit, **fields: object) -> Redirect:
    if visit.text("back"):
        return Redirect(visit.back)
    same = {"evaluator": queue.evaluator, "version": queue.version, "labeller": _labeller(visit)}
    return Redirect(url("/review", same | Filters.read(visit).time, **fields))


def draw(site: Site, visit: Visit) -> Redirect:
    queue = _queue(site, visit)
    queue.draw(visit.number("count", 20, 1000), Filters.read(visit).window)
    return _onward(queue, visit, drew=1)


def label(site: Site, visit: Visit) -> Redirect:
    queue = _queue(site, visit)
    if queue.verdict(visit.run).passed is None:
        raise InputError(f"{queue.evaluator} gave no verdict on this run, so a label would calibrate nothing")
    by_hand = bool(visit.text("by_hand"))
    queue.label(visit.run, visit.text("label"), visit.now, labeller=_labeller(visit), by_hand=by_hand)
    return _onward(queue, visit, last=run_field(visit.run))


def undo(site: Site, visit: Visit) -> Redirect:
    queue = _queue(site, visit)
    queue.undo(visit.run, labeller=_labeller(visit))
    return _onward(queue, visit)
