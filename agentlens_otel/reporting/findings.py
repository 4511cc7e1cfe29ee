"""What a comparison of two releases or periods gives, as values, as JSON and in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentlens_otel.store.rates import Version
from agentlens_otel.trust.changes import OVERALL, PROBLEM, Change
from agentlens_otel.trust.intervals import Interval
from agentlens_otel.trust.mix import Mix, Part
from agentlens_otel.trust.two_sides import Shift

State = Literal["changed", "no_change_found", "too_little_data", "different_versions"]


def percent(share: float) -> str:
    """Never rounds the last failure or the last pass away."""
    return (
        f"{share:.0%}" if share in (0, 1) or 0.02 <= share <= 0.98 else f"{min(0.999, max(0.001, share)):.1%}"
    )


def runs_in(part: Part, unit: str) -> str:
    if part.factor in ("tool", "model"):
        return f"{unit} that used the {part.factor} {part.value}"
    return unit if part == OVERALL else f"{unit} whose {part.factor} is {part.value}"


def _pass_change(shift: Shift) -> Interval:
    failing = shift.interval
    return Interval(0 - failing.estimate, -failing.high, -failing.low)


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that got worse or better. Its figures are pass rates, or for a problem its share of runs."""

    version: Version
    change: Change
    # For a problem.
    name: str | None = None
    # Whether its factor is a classifier, or a tool or model that was used, and so no dimension.
    is_category: bool = False
    is_of_use: bool = False

    @property
    def factor(self) -> str:
        return self.change.part.factor

    @property
    def value(self) -> str | None:
        return self.change.part.value or None

    @property
    def rates(self) -> tuple[float, float]:
        before, after = (
            side.failed if self.factor == PROBLEM else 1 - side.failed for side in self.change.shift
        )
        return before, after

    @property
    def difference(self) -> Interval:
        return self.change.shift.interval if self.factor == PROBLEM else _pass_change(self.change.shift)

    @property
    def is_worse(self) -> bool:
        return self.change.shift.change > 0

    @property
    def _unit(self) -> str:
        return f"{self.version.scope}s"

    @property
    def headline(self) -> str:
        (before, after), evaluator = map(percent, self.rates), self.version.evaluator
        if self.factor == PROBLEM:
            return f'The problem "{self.name}" of {evaluator} went from {before} to {after} of {self._unit}.'
        among = "" if self.change.part == OVERALL else f" for {runs_in(self.change.part, self._unit)}"
        moved = "fell" if self.is_worse else "rose"
        return f"The pass rate of {evaluator} {moved} from {before} to {after}{among}."

    @property
    def explanation(self) -> str:
        change, unit, sentences = self.change, self._unit, []
        if change.mix:
            sentences.append(_mix_text(change.mix, unit))
        if change.comes_from and not (change.mix and change.mix.is_whole):
            causes = " and ".join(runs_in(part, unit) for part in change.comes_from)
            sentences.append(f"It comes from {causes}; the others show no clear change.")
        if change.lookalikes:
            others = " and the ".join(runs_in(part, unit) for part in change.lookalikes[:3])
            sentences.append(f"These are much the same as the {others}, so the cause may lie there.")
        return " ".join(sentences)

    def to_json(self) -> dict[str, Any]:
        (before, after), mix = self.rates, self.change.mix
        return {
            "evaluator": self.version.evaluator,
            "version": self.version.version,
            "scope": self.version.scope,
            "factor": self.factor,
            "value": self.value,
            "name": self.name,
            "before": before,
            "after": after,
            "low": self.difference.low,
            "high": self.difference.high,
            "direction": "worse" if self.is_worse else "better",
            "cause": "within" if mix is None else "mix" if mix.is_whole else "both",
            "mix": mix
            and {
                **mix.part._asdict(),
                "before": mix.traffic.before.failed,
                "after": mix.traffic.after.failed,
            },
            "text": f"{self.headline} {self.explanation}".strip(),
        }


def _mix_text(mix: Mix, unit: str) -> str:
    before, after = (percent(side.failed) for side in mix.traffic)
    move = (
        f"{runs_in(mix.part, unit)} went from {before} to {after} of them, and "
        f"{percent(1 - mix.failed_inside)} of those pass, "
        f"against {percent(1 - mix.failed_outside)} of the others"
    )
    if mix.is_whole:
        return f"The mix of traffic changed: {move}. Allowing for that, there is no clear change."
    return f"Part of this is a change in the mix of traffic: {move}."


@dataclass(frozen=True, slots=True)
class Compared:
    """How far one evaluator could be compared. Without `shift` a side has no verdicts."""

    evaluator: str
    state: State
    version: Version | None = None
    shift: Shift | None = None

    @property
    def difference(self) -> Interval | None:
        return _pass_change(self.shift) if self.shift else None

    def to_json(self) -> dict[str, Any]:
        shift, difference = self.shift, self.difference
        return {
            "evaluator": self.evaluator,
            "version": self.version and self.version.version,
            "state": self.state,
            "before": shift and 1 - shift.before.failed,
            "after": shift and 1 - shift.after.failed,
            "low": difference and difference.low,
            "high": difference and difference.high,
            "judged": shift and [side.seen for side in shift],
        }


@dataclass(frozen=True, slots=True)
class Changes:
    """The findings, the strongest first. `before` and `after` are values of `by`, or else times."""

    by: str | None
    before: str
    after: str
    findings: Sequence[Finding]
    evaluators: Sequence[Compared]
    # What could not be compared, and why.
    notes: Sequence[str]

    @property
    def title(self) -> str:
        if self.by:
            return f"From {self.by} {self.before} to {self.after}"
        return f"Since {self.after}, against the time from {self.before} until then"

    @property
    def summary(self) -> str:
        if self.findings:
            worse = sum(each.is_worse for each in self.findings)
            counts = {"for the worse": worse, "for the better": len(self.findings) - worse}
            return "; ".join(f"{n} finding{'s' * (n != 1)} {way}" for way, n in counts.items() if n) + "."
        clear = [each for each in self.evaluators if each.state == "no_change_found"]
        if not clear:
            states = {each.state for each in self.evaluators}
            return (
                "Nothing could be compared."
                if states == {"different_versions"}
                else "Too little data to tell whether anything changed."
            )
        missed = max(-each.difference.low for each in clear if each.difference)
        which = (
            "" if len(clear) == len(self.evaluators) else f" in {', '.join(each.evaluator for each in clear)}"
        )
        points = max(1, round(missed * 100))
        return (
            f"No clear change{which}. A pass rate may still have fallen by up to {points} "
            f"point{'s' * (points != 1)}, or by more in a small part of the traffic."
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "by": self.by,
            "from": self.before,
            "to": self.after,
            "summary": self.summary,
            "findings": [each.to_json() for each in self.findings],
            "evaluators": [each.to_json() for each in self.evaluators],
            "notes": list(self.notes),
        }
