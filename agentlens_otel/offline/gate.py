"""The change between two versions, and whether it may merge."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from agentlens_otel.errors import InputError
from agentlens_otel.model import Scope
from agentlens_otel.offline.pairs import MeanVerdict, Pair, Pairing, PairScores, score_pair
from agentlens_otel.trust.comparison import Gate, gate, mean_change, paired_change, win_rate
from agentlens_otel.trust.intervals import EPSILON, Interval

_Compared = tuple[Pair, MeanVerdict, MeanVerdict]
UNITS: dict[Scope, str] = {"run": "cases", "conversation": "conversations"}
# The sizes tried, as multiples of the set, when saying how large a set would decide.
_LARGER = (2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200)


@dataclass(frozen=True, slots=True)
class GateRules:
    """Decides whether a change may merge, from the drop in score and the share of missing verdicts."""

    max_regression: float = 0.02
    max_missing: float = 0.05
    strict: bool = False

    def __post_init__(self) -> None:
        if not (0 <= self.max_regression <= 1 and 0 <= self.max_missing <= 1):
            raise InputError("max_regression and max_missing are shares, from 0 to 1")

    def decide(
        self, change: Interval | None, lost: float, cases: int, unit: str = "cases"
    ) -> tuple[Gate, str]:
        """The gate and the reason for it, when `lost` of the `cases` have no verdict."""
        if change is None or lost > self.max_missing * cases + EPSILON:
            return "fail", (
                f"{lost:.10g} of {cases} {unit} are missing or have no verdict; {self.max_missing:.0%} may be"
            )
        decision = gate(change, self.max_regression, strict=self.strict)
        return decision, {
            "pass": f"no drop over {self.max_regression:g}",
            "fail": f"dropped by {-change.estimate:.3f}, over the {self.max_regression:g} allowed",
            "inconclusive": f"too few {unit} to rule out a drop over {self.max_regression:g}",
        }[decision]


@dataclass(frozen=True, slots=True)
class Change:
    """Mean scores over the cases that have a verdict on both sides."""

    cases: int = 0
    baseline: float | None = None
    candidate: float | None = None
    delta: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, slots=True)
class ChangedCase:
    """A case that began to fail or to pass. The reason is the candidate's."""

    case: str
    baseline: float
    candidate: float
    reason: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluatorChange(Change):
    """How one evaluator's scores changed, overall and by tag, and what the gate makes of that."""

    gate: Gate
    why: str
    unscored: float
    slices: Mapping[str, Change]
    worse: Sequence[ChangedCase]
    better: Sequence[ChangedCase]
    # For an evaluator of conversations, each of the `cases` is a conversation.
    scope: Scope = "run"
    # For an inconclusive gate, about how many cases like these would decide it.
    cases_needed: int | None = None


@dataclass(frozen=True, slots=True)
class Preference:
    """How often a pairwise judge preferred the candidate to the baseline.

    Wins are the candidate's. `consistency` is the share of judged pairs on which both orders agreed.
    """

    wins: int
    losses: int
    ties: int
    errors: int
    win_rate: Interval | None
    consistency: float | None
    gate: Gate
    why: str


@dataclass(frozen=True, slots=True)
class Comparison:
    """How a candidate differs from a baseline, for each evaluator, and whether it may merge.

    Only a `gate` of "fail" should block a merge.
    """

    evaluators: Mapping[str, EvaluatorChange]
    pairwise: Preference | None
    cases: int
    missing: Sequence[str]
    added: Sequence[str]
    notes: Sequence[str] = ()
    spending: Mapping[str, Any] = field(default_factory=dict)

    @property
    def decisions(self) -> list[tuple[str, Gate, str]]:
        """Each thing that was gated on, with its gate and the reason."""
        decisions = [(name, change.gate, change.why) for name, change in self.evaluators.items()]
        if self.pairwise:
            decisions.append(("pairwise", self.pairwise.gate, self.pairwise.why))
        why = "no evaluator gave a verdict on both sides" if self.cases else "the two sides share no case"
        return decisions or [("cases", "fail", why)]

    @property
    def gate(self) -> Gate:
        gates = {decision for _, decision, _ in self.decisions}
        return "fail" if "fail" in gates else "inconclusive" if "inconclusive" in gates else "pass"

    def to_json(self) -> dict[str, Any]:
        return {"gate": self.gate, **asdict(self)}


def evaluator_change(
    pairing: Pairing, evaluator: str, rules: GateRules, scope: Scope = "run"
) -> EvaluatorChange | None:
    """None for an evaluator that applies to none of the cases."""
    scored: list[PairScores] = [each for pair in pairing.pairs if (each := score_pair(pair, evaluator))]
    if not scored and not _skipped_for_want_of_content(pairing, evaluator):
        return None
    compared = [
        (each.pair, each.baseline, each.candidate) for each in scored if each.baseline and each.candidate
    ]
    tagged: dict[str, list[_Compared]] = {}
    for pair, before, after in compared:
        for tag in pair.tags:
            tagged.setdefault(tag, []).append((pair, before, after))
    # Missing cases count in proportion, since the evaluator may apply to only some of them.
    applicable = len(scored) or len(pairing.pairs)
    cases = applicable + round(len(pairing.missing) * applicable / len(pairing.pairs))
    lost = round(cases - len(scored) + sum(each.lost for each in scored), 2)
    overall, interval = _change(compared) if compared else (Change(), None)
    decision, why = rules.decide(interval, lost, cases, UNITS[scope])
    return EvaluatorChange(
        **asdict(overall),
        gate=decision,
        why=why,
        unscored=lost,
        scope=scope,
        cases_needed=_cases_needed(compared, rules) if decision == "inconclusive" else None,
        slices={tag: _change(tagged[tag])[0] for tag in sorted(tagged)},
        worse=[
            ChangedCase(p.label, a.score, b.score, b.reason) for p, a, b in compared if b.passed < a.passed
        ],
        better=[
            ChangedCase(p.label, a.score, b.score, b.reason) for p, a, b in compared if b.passed > a.passed
        ],
    )


def _skipped_for_want_of_content(pairing: Pairing, evaluator: str) -> bool:
    """A judge that had nothing to read in any run has not approved of anything."""
    asked = [
        run
        for pair in pairing.pairs
        for run in pair.candidate
        if any(result.evaluator == evaluator for result in run.results)
    ]
    return bool(asked) and all(run.lacks for run in asked)


def _change(compared: Sequence[_Compared]) -> tuple[Change, Interval]:
    before, after = [each[1].score for each in compared], [each[2].score for each in compared]
    delta = _interval(compared)
    return Change(len(compared), fmean(before), fmean(after), delta.estimate, delta.low, delta.high), delta


def _interval(compared: Sequence[_Compared], copies: int = 1) -> Interval:
    """Turns of one conversation go wrong together. An id that all cases share tells nothing of that."""
    groups: dict[object, list[float]] = {}
    for pair, before, after in compared:
        groups.setdefault(pair.conversation, []).append(after.score - before.score)
    changes = [*groups.values()]
    scores = [score for _, before, after in compared for score in (*before.scores, *after.scores)]
    independent = changes if len(changes) > 1 else [[change] for change in changes[0]]
    return mean_change(independent, max(scores) - min(scores), copies=copies)


def _cases_needed(compared: Sequence[_Compared], rules: GateRules) -> int | None:
    for copies in _LARGER:
        if gate(_interval(compared, copies), rules.max_regression, strict=rules.strict) != "inconclusive":
            return copies * len(compared)
    return None


def undecided_notes(changes: Mapping[str, EvaluatorChange]) -> list[str]:
    """A drop that the gate lets through only because the set is small must not go unnoticed."""
    return [
        f"{name} fell from {change.baseline:.2f} to {change.candidate:.2f} ({len(change.worse)} now failing, "
        f"{len(change.better)} now passing), but "
        + ("one is" if change.cases == 1 else f"{change.cases} {UNITS[change.scope]} are")
        + " too few to tell that from chance."
        for name, change in changes.items()
        if change.gate == "inconclusive" and (change.delta or 0) < -EPSILON
    ]


def preference(
    winners: Sequence[str], consistent: Sequence[bool], missing: int, rules: GateRules
) -> Preference:
    """`winners` holds "a" (the baseline), "b", "tie" or "error" for each pair."""
    wins, losses, ties, errors = (winners.count(winner) for winner in ("b", "a", "tie", "error"))
    decided = wins + losses + ties
    lead = paired_change(wins, losses, decided) if decided else None
    decision, why = rules.decide(lead, errors + missing, len(winners) + missing)
    rate = win_rate(wins, losses, ties) if decided else None
    return Preference(
        wins, losses, ties, errors, rate, fmean(consistent) if consistent else None, decision, why
    )
