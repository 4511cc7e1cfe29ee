"""Reads the figures of each evaluator version: overall, and split by a dimension or a period."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from agentlens_otel.reporting.figures import Figures
from agentlens_otel.store import rates as stored
from agentlens_otel.store.database import Database
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import Window
from agentlens_otel.trust.drawing import labelled_periods

Group = TypeVar("Group", bound=Hashable)


def value_of(part: Slice, dimension: str) -> str:
    """`dimension` is `service`, `agent` or a configured one. An unknown value is empty."""
    return {"service": part.service, "agent": part.agent, **dict(part.dimensions)}.get(dimension, "")


def read_figures(
    db: Database,
    window: Window,
    groups: Callable[[Slice, int], Iterable[Group]],
    period_hours: int | None = None,
    *,
    with_labels: bool = True,
) -> dict[stored.Version, dict[Group, Figures]]:
    """Each version's figures, judges first. `groups` names those that a slice's runs of an hour count in."""
    figures: dict[tuple[str, str], dict[Group, Figures]] = defaultdict(lambda: defaultdict(Figures))
    for version, sums in stored.sums(db, window, period_hours):
        for group in groups(sums.slice, sums.first_hour):
            figures[version][group].add_sums(sums)
    known = sorted(stored.versions(db), key=lambda version: not version.is_judge)
    for each in known:
        if with_labels and each.is_judge and each[:2] in figures:
            _add_labels(db, each[:2], window, groups, period_hours, figures[each[:2]])
    return {each: dict(figures[key]) for each in known if (key := (each.evaluator, each.version)) in figures}


def _add_labels(
    db: Database,
    version: tuple[str, str],
    window: Window,
    groups: Callable[[Slice, int], Iterable[Group]],
    period_hours: int | None,
    figures: dict[Group, Figures],
) -> None:
    """Each period's labels are scaled to stand for that period's runs, and for no others."""
    labels = stored.drawn_labels(db, version, window)
    drawn = [label for label in labels if label.p_review]
    periods = labelled_periods({label.period for label in drawn}, [label.at for label in drawn])
    (since, until), parts = window.bounds, defaultdict[Group, Figures](Figures)
    scaled = [label for label in labels if not label.p_review]

    def verdict_sums(start: float, end: float) -> list[stored.Sums]:
        start, end = max(since, start), min(until, end)
        return stored.version_sums(db, version, Window(start, end), period_hours) if start < end else []

    weights = []
    for start, end in periods:
        found = verdict_sums(start, end)
        for sums in found:
            for group in groups(sums.slice, sums.first_hour):
                parts[group].add_sums(sums)
        own = [label for label in drawn if start <= label.at < end]
        runs = sum(sums.weight for sums in found if sums.outcome in ("pass", "fail"))
        if own and runs:
            share = sum(1 / (label.p_judged * (label.p_review or 1)) for label in own) / runs
            weights += [(label, share) for label in own]
    most = max((share for _, share in weights), default=1)
    scaled += [label._replace(p_review=(label.p_review or 1) * (share / most)) for label, share in weights]
    for label in scaled:
        for group in groups(label.slice, label.hour):
            figures[group].add_label(label)
    partial = {
        group for group, whole in figures.items() if whole.labelled and parts[group].judged < whole.judged
    }
    if not partial:
        return

    def with_verdicts(start: float, end: float) -> set[Group]:
        judged = (sums for sums in verdict_sums(start, end) if sums.outcome in ("pass", "fail"))
        return {group for sums in judged for group in groups(sums.slice, sums.first_hour)}

    first, last = periods[0][0], periods[-1][1]
    before, after = with_verdicts(since, first), with_verdicts(last, until)
    for group in partial:
        figures[group].labelled_part = parts[group]
        figures[group].corrected_since = first if group in before else None
        figures[group].corrected_until = last if group in after else None


class Point(NamedTuple):
    start: float
    figures: Figures
