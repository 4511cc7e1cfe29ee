"""Whether a changed judge is better than the one it would replace, by the held-out half of the labels."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from agentlens_otel.calibration.labelled_run import Member
from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.tuning import count_try, label_chances
from agentlens_otel.trust.tuning import Compared, Gain, gain

Verdicts = Mapping[RunKey, EvalResult]


@dataclass(frozen=True, slots=True)
class Change:
    """A held-out run on which the two versions differ. The three verdicts are `pass` or `fail`."""

    trace_id: str
    span_id: str
    human: str
    before: str
    after: str

    @property
    def key(self) -> RunKey:
        return self.trace_id, self.span_id


@dataclass(frozen=True, slots=True)
class Adoption:
    """The test of one changed judge, and what it comes to."""

    gain: Gain
    # Those that got worse come first.
    changes: Sequence[Change]
    # Whether the labels were drawn at random, and so speak for all runs.
    is_fair_sample: bool
    unit: str

    @property
    def verdict(self) -> str:
        found = self.gain
        figures = (
            f"On {found.held_out:,} held-out {self.unit}s, agreement with people went from "
            f"{found.before:.0%} to {found.after:.0%}."
        )
        if found.adopt:
            return f"Adopt the new version. {figures} That is very unlikely to be luck."
        if more := found.more_labels:
            return f"Too close to call. {figures} That may be luck; about {more:,} more labels would tell."
        return f"No gain. {figures}"

    @property
    def notes(self) -> list[str]:
        notes = [
            f"Each label counts for as many {self.unit}s as it was drawn to stand for."
            if self.is_fair_sample
            else f"Most labels were picked by hand, so this is about those {self.unit}s and not about all."
        ]
        if self.gain.tries > 1:
            notes.append(
                f"{self.gain.tries:,} changes have been tested on these labels. One of many may win by luck, "
                "so the bar is higher; doubling the labels lowers it again."
            )
        return notes

    def to_json(self) -> dict[str, Any]:
        names = ("adopt", "held_out", "before", "after", "low", "tries", "more_labels")
        return {name: getattr(self.gain, name) for name in names} | {
            "fair_sample": self.is_fair_sample,
            "changes": [asdict(each) for each in self.changes],
        }


def label_weights(
    db: Database, evaluator: str, members: Sequence[Member]
) -> tuple[dict[RunKey, float], bool]:
    """How many runs each label stands for, and whether that is known of at least half of them.

    If so, a label that was picked by hand is left out. If not, all count as if picked at random from the
    judged runs.
    """
    chances = label_chances(db, evaluator)
    drawn = {each.key: 1 / chances[each.key] for each in members if each.key in chances}
    if 2 * len(drawn) >= len(members):
        return drawn, True
    return {each.key: 1 / ((each.earlier and each.earlier.probability) or 1) for each in members}, False


def training_weights(db: Database, evaluator: str, members: Sequence[Member]) -> dict[RunKey, float]:
    """Every label is worth learning from, so one picked by hand gets the usual weight."""
    weights, _ = label_weights(db, evaluator, members)
    usual = statistics.median(weights.values())
    return {each.key: weights.get(each.key, usual) for each in members}


def adoption_of(
    db: Database, judge_name: str, members: Sequence[Member], old: Verdicts, new: Verdicts
) -> Adoption | None:
    """It counts as a try, unless the versions are the same. None if no held-out run has both verdicts."""
    held_out = [each for each in members if each.is_held_out and each.key in old and each.key in new]
    if not held_out:
        return None
    weights, is_fair_sample = label_weights(db, judge_name, held_out)
    rows = [(each, old[each.key], new[each.key]) for each in held_out if each.key in weights]
    versions = rows[0][1].version, rows[0][2].version
    tries = 1 if versions[0] == versions[1] else count_try(db, judge_name, versions, weights)
    compared = [
        Compared(weights[each.key], before.outcome == each.human, after.outcome == each.human, each.group)
        for each, before, after in rows
    ]
    changes = [
        Change(*each.key, each.human, before.outcome, after.outcome)
        for each, before, after in rows
        if before.outcome != after.outcome
    ]
    changes.sort(key=lambda change: change.after == change.human)
    return Adoption(gain(compared, tries), changes, is_fair_sample, rows[0][2].scope)
