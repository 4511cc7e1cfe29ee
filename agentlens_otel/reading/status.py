"""What became of the spans that arrived, what went wrong lately, and what was spent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentlens_otel.reporting.rates import read_figures
from agentlens_otel.sampling.choices import DECISIONS
from agentlens_otel.store.database import Database
from agentlens_otel.store.health import NO_CONTENT, UNSAMPLED_WITHOUT_CONTENT, Health, Notice
from agentlens_otel.store.inbox import judge_outcomes
from agentlens_otel.store.ledger import Balance, Ledger
from agentlens_otel.store.rates import Version, tallies, versions
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import HOUR, Window

# What was lost on the way to each step: the count's name, what it counts, and why.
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
    (UNSAMPLED_WITHOUT_CONTENT, "run", "not sampled, and with no content: a higher rate would not help"),
    (
        "runs.unsampled",
        "run",
        "not sampled. `sampling.rate`, `sampling.per_minute` or a judge's `rate` sets the share",
    ),
    ("runs.over_budget", "run", "over `sampling.budget_usd_per_day`"),
    ("runs.shed", "run", "shed: the queue was at `limits.pending_jobs`, or the trace was unreadable"),
)
_BEFORE_VERDICT = (
    ("pending", "job", "waiting for a judge now"),
    ("error", "result", "with an error from the judge, left out of every rate"),
)


class Loss(NamedTuple):
    """What did not reach a step of the funnel, for one reason."""

    amount: float
    unit: str
    why: str


class FunnelStep(NamedTuple):
    """One step on the way from spans to verdicts: how much reached it, and what was lost before it."""

    name: str
    amount: float
    # The share of all runs, or None for a step that counts something else.
    share: float | None
    losses: Sequence[Loss]


class NoContent(NamedTuple):
    """A service whose runs came with no request or answer, and what it should set."""

    service: str
    runs: float
    advice: str


class Obstacles(NamedTuple):
    """What keeps runs from being judged, so that a good pass rate says little."""

    no_content: Sequence[NoContent]
    # Why the jobs that wait cannot be done, such as a rejected key.
    judge_notice: Notice | None
    # Set where judges gave more errors than verdicts.
    judge_errors: float


@dataclass(frozen=True, slots=True)
class Status:
    """The state of the pipeline in one period, counted by whole hours."""

    funnel: Sequence[FunnelStep]
    # The tallies by name, judges' results by outcome, and `pending` jobs and `open` traces as of now.
    counts: Mapping[str, float]
    notices: Sequence[Notice]
    has_judge: bool
    # For each evaluator version, which runs its rate says nothing about.
    coverage: Sequence[tuple[Version, Sequence[str]]]
    no_content: Sequence[NoContent]

    @property
    def is_empty(self) -> bool:
        return not self.counts.get("spans.received")


class StatusReader:
    """Reads the pipeline's own counts, notices and spend."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def of(self, window: Window, *, open_traces: int = 0) -> Status:
        """The caller counts `open_traces`, because only a receiver can see its spool."""
        db = self._db
        counts = self.tallies(window) | judge_outcomes(db, window)
        counts |= {"pending": Store(db).jobs.pending(), "open": open_traces}
        figures = read_figures(db, window, lambda part, hour: [None])
        coverage = [
            (version, notes) for version, each in figures.items() if (notes := each[None].coverage_notes)
        ]
        has_judge = any(each.is_judge for each in versions(db))
        notices = Health(db).notices()
        others = [each for each in notices if not each.kind.startswith(NO_CONTENT)]
        return Status(_funnel(counts), counts, others, has_judge, coverage, _no_content(counts, notices))

    def obstacles(self, window: Window, service: str, now: float) -> Obstacles:
        """An empty `service` means any."""
        db = self._db
        counts, outcomes, notices = self.tallies(window), judge_outcomes(db, window), Health(db).notices()
        # Jobs that cannot be done renew their notice each time they are tried.
        refusal = next(
            (each for each in notices if each.kind == "judge.setup" and now - each.at < HOUR), None
        )
        errors = outcomes.get("error", 0)
        return Obstacles(
            [each for each in _no_content(counts, notices) if service in ("", each.service)],
            refusal if refusal and Store(db).jobs.pending() else None,
            errors if errors > outcomes.get("pass", 0) + outcomes.get("fail", 0) else 0,
        )

    def tallies(self, window: Window) -> dict[str, float]:
        return tallies(self._db, window)

    def spend(self, now: float) -> Balance:
        """What all judges have spent today, and what is reserved for the jobs that wait."""
        return Ledger(self._db).balance(now)


def _no_content(counts: Mapping[str, float], notices: Sequence[Notice]) -> list[NoContent]:
    found = [
        NoContent(each.kind.removeprefix(NO_CONTENT), counts[each.kind], each.message)
        for each in notices
        if each.kind.startswith(NO_CONTENT) and counts.get(each.kind)
    ]
    return sorted(found, key=lambda each: (-each.runs, each.service))


def _funnel(counts: Mapping[str, float]) -> list[FunnelStep]:
    def total(*names: str) -> float:
        return sum(counts.get(name, 0) for name in names)

    def step(name: str, count: float, before: Sequence[tuple[str, str, str]], of: float = 0) -> FunnelStep:
        losses = [Loss(total(key), unit, why) for key, unit, why in before if total(key)]
        return FunnelStep(name, count, count / of if of else None, losses)

    runs = total(*(f"runs.{decision}" for decision in DECISIONS))
    counts = {**counts, "runs.unsampled": total("runs.unsampled") - total(UNSAMPLED_WITHOUT_CONTENT)}
    return [
        step("Spans received", total("spans.received"), _BEFORE_SPANS),
        step("Runs assembled and checked", runs, _BEFORE_RUNS, runs),
        step(
            "Runs sampled", total("runs.sampled", "runs.no_content", "runs.no_answer"), _BEFORE_SAMPLE, runs
        ),
        step("Runs fit to judge", total("runs.sampled"), _BEFORE_CONTENT, runs),
        step("Verdicts from judges", total("pass", "fail", "classified"), _BEFORE_VERDICT),
    ]
