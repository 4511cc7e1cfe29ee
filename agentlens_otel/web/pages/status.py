"""What became of the spans that arrived, and the latest problems."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agentlens_otel.sampling.sampler import DECISIONS
from agentlens_otel.store.health import Health
from agentlens_otel.store.inbox import judge_outcomes
from agentlens_otel.store.rates import tallies, versions
from agentlens_otel.store.store import Store
from agentlens_otel.web.exchange import Page, Site, Visit
from agentlens_otel.web.filters import Filters

# What was lost on the way to each stage: the count's name, what it counts, and why.
_BEFORE_SPANS = (
    ("requests.refused", "request", "refused whole: no valid token, unreadable, too large, or an overload"),
    ("spans.rejected", "span", "unreadable, or past a limit on one trace"),
    ("spans.duplicate", "span", "sent twice, and counted once"),
    ("spans.shed", "span", "dropped in process, as a buffer was full"),
)
_BEFORE_RUNS = (
    ("open", "trace", "waiting now for the rest of their spans"),
    ("traces.ignored", "trace", "with no GenAI span. For home-made spans, set `fields`"),
    ("spans.late", "span", "late: the run was already handled. Raise `assembly.settle`"),
)
_BEFORE_CONTENT = (
    ("runs.no_content", "run", "with no request or answer. Turn on content capture in the instrumentation"),
    ("runs.no_answer", "run", "with no final answer"),
)
_BEFORE_SAMPLE = (
    ("runs.unsampled", "run", "not drawn. `sampling.rate` or `sampling.per_minute` sets the share"),
    ("runs.over_budget", "run", "over `sampling.budget_usd_per_day`"),
    ("runs.shed", "run", "shed: the queue was at `limits.pending_jobs`, or the trace was unreadable"),
)
_BEFORE_VERDICT = (
    ("pending", "job", "waiting for a judge now"),
    ("error", "result", "with an error from the judge, left out of every rate"),
)


class Stage(NamedTuple):
    name: str
    amount: float
    # Of all runs; None for a stage that counts something else.
    share: float | None
    losses: Sequence[tuple[float, str, str]]


def show(site: Site, visit: Visit) -> Page:
    db, filters = site.db, Filters.read(visit)
    counts = tallies(db, filters.window) | judge_outcomes(db, filters.window)
    counts |= {"pending": Store(db).jobs.pending(), "open": site.open_traces()}
    values = {
        "filters": filters,
        "stages": _funnel(counts),
        "counts": counts,
        "notices": Health(db).notices(),
        "is_empty": not counts.get("spans.received"),
        "has_judge": any(each.is_judge for each in versions(db)),
        "origin": visit.origin,
        "site": site,
    }
    return Page("status.html", values)


def _funnel(counts: Mapping[str, float]) -> list[Stage]:
    def total(*names: str) -> float:
        return sum(counts.get(name, 0) for name in names)

    def stage(name: str, count: float, before: Sequence[tuple[str, str, str]], of: float = 0) -> Stage:
        losses = [(total(key), unit, why) for key, unit, why in before if total(key)]
        return Stage(name, count, count / of if of else None, losses)

    runs = total(*(f"runs.{decision}" for decision in DECISIONS))
    return [
        stage("Spans received", total("spans.received"), _BEFORE_SPANS),
        stage("Runs assembled and checked", runs, _BEFORE_RUNS, runs),
        stage(
            "Runs sampled", total("runs.sampled", "runs.no_content", "runs.no_answer"), _BEFORE_SAMPLE, runs
        ),
        stage("Runs fit to judge", total("runs.sampled"), _BEFORE_CONTENT, runs),
        stage("Verdicts from judges", total("pass", "fail"), _BEFORE_VERDICT),
    ]
