"""What is stored of a run's sampling, so that a judge with any `rate` can take its share of it later."""

import json
from typing import NamedTuple, Self


class TargetProbabilities(NamedTuple):
    """The probabilities that a run is meant to have, before the queue and the budget lower them."""

    # For the judges without a `rate` of their own.
    shared: float = 0
    # From a rule, which holds for every judge.
    by_rule: float = 0
    # Whether no rule matched, so that a judge's own rate applies. Of a conversation: for any turn.
    takes_rate: bool = False

    def at_rate(self, rate: float) -> float:
        return max(self.by_rule, rate * self.takes_rate)

    def highest(self, other: "TargetProbabilities") -> "TargetProbabilities":
        return TargetProbabilities(
            max(self.shared, other.shared),
            max(self.by_rule, other.by_rule),
            self.takes_rate or other.takes_rate,
        )


class Chances(NamedTuple):
    """Of a run that was sampled for any judge. Each is multiplied by its chance of having reached us."""

    # The run is in every sample whose probability is above this.
    number: float
    # Its chance of being sampled for any judge.
    widest: float
    by_rule: float = 0
    # 0 where a rule decided.
    rate_factor: float = 1

    def at_rate(self, rate: float) -> float | None:
        """Its chance of being both kept and sampled at this rate. None if it is not in that sample."""
        chance = min(self.widest, max(self.by_rule, rate * self.rate_factor))
        return chance if self.number < chance else None

    @classmethod
    def read(cls, stored: str | None) -> Self | None:
        return cls(*json.loads(stored)) if stored else None


def chances_text(chances: Chances | None) -> str | None:
    return json.dumps(chances) if chances else None
