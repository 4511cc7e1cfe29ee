"""What came of tuning a judge: the verdict, the next step, and the entry to write."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from agentlens_otel.calibration.adoption import Adoption
from agentlens_otel.evaluators.tunable import Tunable

FILE_HEADING = "# Written by agentlens-otel tune."


@dataclass(frozen=True, slots=True)
class Tuning:
    """What tuning changed in a judge, and how that did on the held-out labels."""

    old: Tunable
    new: Tunable
    adoption: Adoption
    tuned_on: int
    # Guidelines that were written and did not help.
    dropped: Sequence[str]
    # Why there is no change to test, if there is none.
    no_change: str = ""

    @property
    def guidelines(self) -> Sequence[str]:
        return self.new.guidelines[len(self.old.guidelines) :]

    @property
    def mark_change(self) -> str:
        before, after = self.old.pass_mark, self.new.pass_mark
        if not (before and after) or before.value == after.value:
            return ""
        return f"The judge's pass mark, {after.parameter}, goes from {before.value:g} to {after.value:g}."

    @property
    def verdict(self) -> str:
        return f"No gain: {self.no_change}." if self.no_change else self.adoption.verdict

    @property
    def next_step(self) -> str:
        if self.adoption.gain.adopt:
            return (
                "Read the new entry, and put it in place of the old one in your configuration. Then run "
                f"`agentlens-otel rejudge --evaluator {self.old.judge.name}` for its corrected pass rate."
            )
        if more := self.adoption.gain.more_labels:
            return f"Keep the judge as it is, label about {more:,} more, and tune again."
        return (
            "Keep the judge as it is. Notes on the labels that it disagrees with give tuning more to go on."
        )

    @property
    def entry_text(self) -> str:
        """An item for the list under `evaluators`."""
        entry = yaml.safe_dump([dict(self.new.entry)], sort_keys=False, allow_unicode=True, width=110)
        return f"{FILE_HEADING}\n# {self.verdict}\n{entry}"

    def to_json(self) -> dict[str, Any]:
        mark = self.new.pass_mark
        return self.adoption.to_json() | {
            "tuned_on": self.tuned_on,
            "evaluator": self.new.judge.name,
            "version": self.new.judge.version,
            "old_version": self.old.judge.version,
            "guidelines": list(self.guidelines),
            "dropped": list(self.dropped),
            "pass_mark": mark and mark.value,
            "verdict": self.verdict,
            "next_step": self.next_step,
        }
