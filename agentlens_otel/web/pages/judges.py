"""The judge version that the review and judge pages are about."""

from typing import NamedTuple

from agentlens_otel.review.judges import stored_judge
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import Version, versions
from agentlens_otel.web.filters import Filters


class Judges(NamedTuple):
    chosen: Version
    names: list[str]
    # Of the chosen judge, newest first.
    versions: list[Version]

    @property
    def fields(self) -> dict[str, str]:
        return {"evaluator": self.chosen.evaluator, "version": self.chosen.version}


def choose_judge(db: Database, filters: Filters) -> Judges | None:
    """The one that is named, else the first. None if no judge has given a result."""
    judges = [each for each in versions(db) if each.is_judge]
    if not judges:
        return None
    chosen = stored_judge(db, filters["evaluator"] or judges[0].evaluator, filters["version"] or None)
    names = list(dict.fromkeys(each.evaluator for each in judges))
    return Judges(chosen, names, [each for each in judges if each.evaluator == chosen.evaluator])
