"""What the sampler is given, and what it makes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agentlens_otel.model import Run
from agentlens_otel.store.chances import Chances, TargetProbabilities

Decision = Literal["sampled", "unsampled", "no_content", "no_answer", "over_budget", "shed"]
DECISIONS: tuple[Decision, ...] = ("sampled", "unsampled", "no_content", "no_answer", "over_budget", "shed")
# Where a run's judges fared differently, it is counted under the first of these that any of them had.
_PRECEDENCE: tuple[Decision, ...] = ("sampled", "no_content", "no_answer", "over_budget", "shed", "unsampled")

# Judges without a `rate` share one sample, which has this name. Each of the others has one under its own.
SHARED = ""


@dataclass(slots=True)
class Candidate:
    """A run that may be sampled."""

    run: Run
    check_failed: bool = False
    # The names of the judges that apply to it.
    judges: Sequence[str] = ()
    # The rest is for a conversation: the name that gives its random number, its turns' highest
    # probabilities, and the chance that it had in each sample before it resumed, which it keeps.
    name: str | None = None
    wanted: TargetProbabilities | None = None
    earlier_chances: Mapping[str, float] = field(default_factory=dict)


class Chance(NamedTuple):
    """How a run fared in one sample."""

    judges: Sequence[str]
    decision: Decision
    probability: float
    # What the probability would be with room in the queue and the budget.
    wanted: float
    # Whether its random number is below its probability, even if there was then no money for it.
    is_hit: bool = False
    # What is reserved for the job of each judge.
    reserved_usd: Sequence[float] = ()


class Choice(NamedTuple):
    """What the sampler made of a run. Samples use its one number, so the smaller lie inside the larger."""

    number: float
    wanted: TargetProbabilities
    samples: Mapping[str, Chance]
    # The factor by which a filling queue lowered the probabilities.
    queue_share: float = 1.0

    @property
    def shared(self) -> Chance:
        return self.samples[SHARED]

    @property
    def probability(self) -> float:
        """Of being in any sample."""
        return max(each.probability for each in self.samples.values())

    @property
    def is_hit(self) -> bool:
        return self.number < self.probability

    @property
    def decision(self) -> Decision:
        if len(self.samples) == 1:
            return self.shared.decision
        return min((each.decision for each in self.samples.values() if each.judges), key=_PRECEDENCE.index)

    @property
    def widest_wanted(self) -> float:
        """A judge that is added later may have any rate, so of its runs only a rule can leave one out."""
        return max(each.wanted for each in self.samples.values()) or float(self.wanted.takes_rate)

    @property
    def is_lacking(self) -> bool:
        """Whether some rate will know less of such runs than it should."""
        lowered = any(each.probability < each.wanted for each in self.samples.values())
        return lowered or self.probability < self.widest_wanted

    @property
    def reserved_usd(self) -> float:
        return sum(sum(each.reserved_usd) for each in self.samples.values())

    def shared_chance(self, upstream: float = 1) -> float | None:
        """None unless it is in the shared sample. `upstream` is its chance of having reached us."""
        return self.shared.probability * upstream if self.shared.is_hit else None

    def chances(self, upstream: float = 1) -> Chances | None:
        """None unless it is in some sample."""
        if not self.is_hit:
            return None
        by_rule, rate_factor = self.wanted.by_rule * upstream, self.wanted.takes_rate * upstream
        return Chances(self.number * upstream, self.probability * upstream, by_rule, rate_factor)
