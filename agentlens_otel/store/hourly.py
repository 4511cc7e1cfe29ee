"""The hourly sums that make rates quick to read: of results, and of the runs that have none."""

from typing import Literal

from agentlens_otel.model import EXPIRED, OVER_BUDGET, EvalResult, Scope
from agentlens_otel.model.categories import FURTHER_CATEGORIES
from agentlens_otel.store.categories import CATEGORY, admit
from agentlens_otel.store.database import Database
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.sum_tables import add_sums

# Besides the outcomes, a row may count runs that got no verdict:
#   left_out    the evaluator's `when` did not hold, so they are no part of its rate
#   unsampled   they were sampled for other judges only
#   no_chance   the queue was full or the budget spent, so they could not be sampled
#   unreached   they were sampled, and their turn never came; each is an `error` too
#   thinned     their chance was lowered. `weight_squared` is what the squares of their weights come to on
#               average, less what they did come to. It shows when runs of great weight went unseen.
#   waiting     their jobs are in the queue. These are never stored, but read from there.
Gap = Literal["left_out", "unsampled", "no_chance", "unreached", "thinned", "waiting"]


def the_sample(scope: Scope, *, widest: bool = False) -> tuple[str, str]:
    """Stands for the evaluator and version in rows about a sample itself, which a later judge inherits.

    It is the one that judges share, or the `widest`, which has every run that was sampled for any judge.
    """
    return "", f"any {scope}" if widest else scope


class HourlySums:
    """Gathers additions to the `hourly` table, so that a batch of runs costs a few writes."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str, str, Slice, str], list[float]] = {}

    def add(self, at: float, part: Slice, result: EvalResult, weight: float, times: int = 1) -> None:
        """A negative `times` takes results back."""
        version = result.evaluator, result.version
        terms = (1, weight, weight * weight, weight * (result.score or 0), result.cost_usd or 0)
        self._add(at, version, part, result.outcome, [term * times for term in terms])
        if result.category and not result.error:
            self._add(
                at, version, part, CATEGORY + result.category, [term * times for term in (*terms[:3], 0, 0)]
            )
        if (error := result.error) and error.type in (EXPIRED, OVER_BUDGET):
            self.add_gap(at, version, part, "unreached", times, weight=weight * times)

    def add_gap(
        self,
        at: float,
        version: tuple[str, str],
        part: Slice,
        gap: Gap,
        runs: int,
        *,
        weight: float = 0,
        weight_squared: float = 0,
    ) -> None:
        self._add(at, version, part, gap, [runs, weight, weight_squared, 0, 0])

    def _add(
        self, at: float, version: tuple[str, str], part: Slice, outcome: str, terms: list[float]
    ) -> None:
        sums = self._sums.setdefault((int(at // 3600), *version, part, outcome), [0, 0.0, 0.0, 0.0, 0.0])
        sums[:] = [total + term for total, term in zip(sums, terms, strict=True)]

    def _bound_categories(self, db: Database) -> None:
        """An id given as a category would add a row with every run."""
        named: dict[tuple[str, str], list[tuple[int, Slice, str]]] = {}
        for hour, evaluator, version, part, outcome in self._sums:
            if outcome.startswith(CATEGORY):
                named.setdefault((evaluator, version), []).append(
                    (hour, part, outcome.removeprefix(CATEGORY))
                )
        for key, rows in sorted(named.items()):
            known = admit(db, *key, (name for *_, name in rows))
            for hour, part, name in rows:
                if name not in known:
                    terms = self._sums.pop((hour, *key, part, CATEGORY + name))
                    self._add(hour * 3600, key, part, CATEGORY + FURTHER_CATEGORIES, terms)

    def write(self, db: Database) -> None:
        self._bound_categories(db)
        add_sums(
            db,
            [
                (hour, evaluator, version, *part.columns(), outcome, *sums)
                for (hour, evaluator, version, part, outcome), sums in self._sums.items()
            ],
        )
