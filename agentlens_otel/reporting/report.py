"""The report: each evaluator version's rates, with what they leave out and the state of its alarms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from agentlens_otel.reporting.alarms import Alarm, current_alarms
from agentlens_otel.reporting.figures import Figures, interval_json
from agentlens_otel.reporting.rates import read_figures, value_of
from agentlens_otel.reporting.side_by_side import Side, side_by_side
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import Version, tallies
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import ALL_TIME, Window


@dataclass(frozen=True, slots=True)
class Coverage:
    """What no judge's rate describes."""

    # Runs may have been sampled away before they reached us, with a chance that we were not told.
    upstream_unknown: bool
    # Time in which the budget left nothing to judge with.
    uncovered_seconds: float
    # Runs that had no chance of being judged, because the queue was full.
    shed_runs: int


@dataclass(frozen=True, slots=True)
class VersionReport:
    version: Version
    overall: Figures
    services: Mapping[str, Figures]
    alarms: Sequence[Alarm]
    coverage: Coverage
    by: str | None
    sides: Sequence[Side]
    # What the sides leave out, or why there are none.
    by_notes: Sequence[str] = ()

    @property
    def population(self) -> str:
        """Which runs the rates are a share of. A check counts runs as they come, unweighted."""
        unit, is_received = (
            f"{self.version.scope}s",
            self.coverage.upstream_unknown or not self.version.is_judge,
        )
        return f"{unit} received" if is_received else f"all {unit}"

    def to_json(self) -> dict[str, Any]:
        is_judge = self.version.is_judge
        document = {
            "evaluator": self.version.evaluator,
            "version": self.version.version,
            "kind": "judge" if is_judge else "check",
            "scope": self.version.scope,
            "model": self.version.model,
            **self.overall.to_json(is_judge=is_judge),
            "of": self.population,
            "uncovered_seconds": self.coverage.uncovered_seconds if is_judge else 0,
            "shed_runs": self.coverage.shed_runs if is_judge else 0,
            "services": [
                {"service": service or None, **figures.to_json(is_judge=is_judge)}
                for service, figures in self.services.items()
            ],
            "alarms": [asdict(alarm) for alarm in self.alarms],
        }
        if self.by:
            document["by"] = {"dimension": self.by, "values": [self._side_json(side) for side in self.sides]}
            if self.by_notes:
                document["by"]["notes"] = list(self.by_notes)
        return document

    def _side_json(self, side: Side) -> dict[str, Any]:
        difference = {
            "against": side.against,
            "judge_rate": interval_json(side.judge_difference),
            "corrected_rate": interval_json(side.corrected_difference),
        }
        return {
            "value": side.value or None,
            **side.figures.to_json(is_judge=self.version.is_judge),
            "difference": difference if side.against else None,
        }


def build_report(
    db: Database, window: Window = ALL_TIME, *, by: str | None = None, service: str | None = None
) -> list[VersionReport]:
    """One entry for each evaluator version with results in the window: judges first, newest version first."""

    def groups(part: Slice, hour: int) -> list[tuple[str, str]]:
        if service not in (None, part.service):
            return []
        return [("all", ""), ("service", part.service), *([("by", value_of(part, by))] if by else [])]

    counts, alarms = tallies(db, window), current_alarms(db, service=service)
    coverage = Coverage(
        counts.get("runs.upstream_unknown", 0) > 0,
        counts.get("uncovered_seconds", 0),
        round(counts.get("runs.shed", 0)),
    )
    return [
        VersionReport(
            version,
            figures["all", ""],
            _of_kind("service", figures),
            [alarm for alarm in alarms if (alarm.evaluator, alarm.version) == version[:2]],
            coverage,
            by,
            side_by_side(_of_kind("by", figures)),
        )
        for version, figures in read_figures(db, window, groups).items()
    ]


def _of_kind(wanted: str, figures: Mapping[tuple[str, str], Figures]) -> dict[str, Figures]:
    return {value: figures[kind, value] for kind, value in sorted(figures) if kind == wanted}
