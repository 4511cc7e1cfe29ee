"""What got worse or better between two releases or periods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.reporting.changes import compare
from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.findings import Changes
from agentlens_otel.reporting.kept_runs import Selection
from agentlens_otel.reporting.rates import value_of
from agentlens_otel.reporting.side_by_side import natural
from agentlens_otel.reporting.sides import (
    Sides,
    SumsByVersion,
    figures_of,
    narrowed,
    read_sums,
    sides_in_time,
)
from agentlens_otel.store.database import Database
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.rates import Version, dimension_names, versions
from agentlens_otel.store.run_parts import first_kept
from agentlens_otel.store.windows import ALL_TIME, HOUR, Window

RELEASE = "release"
_NOWHERE: Mapping[str, str] = {}
_LATEST_WITHIN = 90 * DAY
_RELEASES_SHOWN = 4
# An answer that took this many runs to work out is kept, because the inbox asks on every view.
# With so many runs, a few minutes' more change little.
_COSTLY_RUNS = 3000
_KEPT_SECONDS = 300
_KEPT_ANSWERS = 64


@dataclass(frozen=True, slots=True)
class LatestRelease:
    """The latest release against the one before it, and the rates of the last few."""

    changes: Changes
    # The service, agent and dimensions that it is about.
    where: Mapping[str, str]
    # The oldest first.
    releases: Sequence[str]
    # For one version of each evaluator, its figures in each of `releases`.
    rates: Mapping[Version, Sequence[Figures]]


class _Latest(NamedTuple):
    """The last few releases of the runs that match, the oldest first, and the two last as sides."""

    where: Mapping[str, str]
    releases: Sequence[str]
    sums: SumsByVersion
    sides: Sides


class ChangeReader:
    """Compares releases and periods. `where` narrows both sides to a service, an agent or dimensions."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._kept: dict[object, tuple[float, LatestRelease]] = {}

    def find(
        self,
        now: float,
        *,
        before: str | None = None,
        after: str | None = None,
        by: str | None = None,
        since: float | None = None,
        where: Mapping[str, str] = _NOWHERE,
        evaluator: str | None = None,
    ) -> Changes:
        """As the command takes its options: two named sides, else a period, else the latest release."""
        if before is not None and after is not None:
            return self.between(
                before, after, by=by or RELEASE, window=Window(since), where=where, evaluator=evaluator
            )
        if before is not None or after is not None or by not in (None, RELEASE):
            raise InputError("name both sides, as in --from 1.4 --to 1.5")
        if since is not None:
            return self.since(since, now, where=where, evaluator=evaluator)
        if latest := self.latest_release(now, where=where, evaluator=evaluator):
            return latest.changes
        raise InputError(
            "no service has had two releases in the last 90 days. Set the resource attribute service.version "
            "in your agent, or compare periods, as in --since 24h"
        )

    def between(
        self,
        before: str,
        after: str,
        *,
        by: str = RELEASE,
        window: Window = ALL_TIME,
        where: Mapping[str, str] = _NOWHERE,
        evaluator: str | None = None,
    ) -> Changes:
        """Two values of a dimension, the agent or the service. The window is widened to whole hours."""
        self._require_evaluator(evaluator)
        if by not in (known := {RELEASE, "service", "agent", *dimension_names(self._db)}):
            raise InputError(unknown_name("dimension", by, known))
        if before == after:
            raise InputError(f"both sides are {by} {before!r}: name two different ones")
        window = _in_whole_hours(window)
        sums = read_sums(self._db, window, where)
        seen = {value_of(each.slice, by) for own in sums.values() for each in own} - {""}
        for value in (before, after):
            if value not in seen:
                raise InputError(unknown_name(by, value, seen) if seen else f"no run that matches has a {by}")
        outcome = compare(self._db, _sides_by(sums, window, where, by, before, after), evaluator)
        return Changes(by, before, after, *outcome[:3])

    def since(
        self, since: float, now: float, *, where: Mapping[str, str] = _NOWHERE, evaluator: str | None = None
    ) -> Changes:
        """The runs since then, against those of an equally long time before."""
        self._require_evaluator(evaluator)
        if since >= now:
            raise InputError("--since must be in the past")
        start = max(0.0, 2 * since - now)
        outcome = compare(self._db, sides_in_time(self._db, start, since, where), evaluator)
        return Changes(None, _moment(start), _moment(since), *outcome[:3])

    def latest_release(
        self, now: float, *, where: Mapping[str, str] = _NOWHERE, evaluator: str | None = None
    ) -> LatestRelease | None:
        """None until a service has had two. A release in `where` is taken for the latest."""
        self._require_evaluator(evaluator)
        if answer := self._kept_answer(now, where, evaluator):
            return answer
        if not (latest := self._latest(now, where)):
            return None
        outcome = compare(self._db, latest.sides, evaluator)
        changes = Changes(RELEASE, latest.releases[-2], latest.releases[-1], *outcome[:3])
        rates = self._rates(latest.sums, latest.releases, changes)
        answer = LatestRelease(changes, latest.where, latest.releases, rates)
        if outcome.runs_read >= _COSTLY_RUNS:
            if len(self._kept) >= _KEPT_ANSWERS:
                self._kept.clear()
            self._kept[frozenset(where.items()), evaluator] = now, answer
        return answer

    def is_latest_release_slow(
        self, now: float, *, where: Mapping[str, str] = _NOWHERE, evaluator: str | None = None
    ) -> bool:
        """Whether `latest_release` would now have to read thousands of runs."""
        if self._kept_answer(now, where, evaluator) or not (latest := self._latest(now, where)):
            return False
        # A run is kept if a judge saw it, or if it failed a check.
        kept = [
            sum(
                each.results
                for side in latest.sides.sums
                for each in side.get(version[:2], ())
                if each.outcome == "fail" or (version.is_judge and each.outcome == "pass")
            )
            for version in versions(self._db)
        ]
        return max(kept, default=0) >= _COSTLY_RUNS

    def _kept_answer(
        self, now: float, where: Mapping[str, str], evaluator: str | None
    ) -> LatestRelease | None:
        asked, answer = self._kept.get((frozenset(where.items()), evaluator), (0, None))
        return answer if 0 <= now - asked < _KEPT_SECONDS else None

    def _latest(self, now: float, where: Mapping[str, str]) -> _Latest | None:
        wanted, where = where.get(RELEASE), {name: value for name, value in where.items() if name != RELEASE}
        window = _in_whole_hours(Window(max(0, now - _LATEST_WITHIN)))
        sums = read_sums(self._db, window, where)
        if not (found := self._last_releases(sums, where, wanted)):
            return None
        where, releases = found
        sums = narrowed(sums, where)
        return _Latest(where, releases, sums, _sides_by(sums, window, where, RELEASE, *releases[-2:]))

    def _require_evaluator(self, evaluator: str | None) -> None:
        if evaluator and evaluator not in (names := {each.evaluator for each in versions(self._db)}):
            raise InputError(unknown_name("evaluator", evaluator, names))

    def _last_releases(
        self, sums: SumsByVersion, where: Mapping[str, str], wanted: str | None
    ) -> tuple[Mapping[str, str], list[str]] | None:
        """Each service has its own releases. These are of the one that released last."""
        first_hours: dict[str, dict[str, int]] = {}
        for each in (each for own in sums.values() for each in own):
            if release := value_of(each.slice, RELEASE):
                hours = first_hours.setdefault(each.slice.service, {})
                hours[release] = min(each.first_hour, hours.get(release, each.first_hour))
        histories = {}
        for service, hours in first_hours.items():
            releases = self._in_order(hours, {**where, "service": service})
            if wanted:
                releases = releases[: releases.index(wanted) + 1] if wanted in hours else []
            if len(releases) > 1:
                histories[service] = releases[-_RELEASES_SHOWN:]
        if not histories:
            return None
        latest = max(sorted(histories), key=lambda service: first_hours[service][histories[service][-1]])
        pair = set(histories[latest][-2:])
        # Services that are released together are compared together.
        is_shared = all(
            histories.get(name, [])[-2:] == histories[latest][-2:]
            for name, hours in first_hours.items()
            if pair & hours.keys()
        )
        return where if is_shared else {**where, "service": latest}, histories[latest]

    def _in_order(self, first_hours: Mapping[str, int], where: Mapping[str, str]) -> list[str]:
        hours = sorted(first_hours.values())
        tied = {hour for hour in hours[-_RELEASES_SHOWN:] if hours.count(hour) > 1}

        times = {
            release: first_kept(self._db, hour, {**where, RELEASE: release})
            for release, hour in first_hours.items()
            if hour in tied
        }
        # Without a kept run of each, their names must tell which of an hour's releases came first.
        unknown = {first_hours[release] for release, at in times.items() if at is None}
        known = {release: at for release, at in times.items() if at and first_hours[release] not in unknown}
        return sorted(first_hours, key=lambda name: (first_hours[name], known.get(name, 0), natural(name)))

    def _rates(
        self, sums: SumsByVersion, releases: Sequence[str], changes: Changes
    ) -> dict[Version, list[Figures]]:
        by_release = [narrowed(sums, {RELEASE: release}) for release in releases]
        rates = {}
        for compared in changes.evaluators:
            own = [each for each in versions(self._db) if each.evaluator == compared.evaluator]
            seen = (each for side in reversed(by_release) for each in own if each[:2] in side)
            if version := compared.version or next(seen, None):
                rates[version] = [figures_of(side.get(version[:2], ())) for side in by_release]
        return rates


def _sides_by(
    sums: SumsByVersion, window: Window, where: Mapping[str, str], by: str, before: str, after: str
) -> Sides:
    return Sides(
        (Selection(window, {**where, by: before}), Selection(window, {**where, by: after})),
        (narrowed(sums, {by: before}), narrowed(sums, {by: after})),
        {},
    )


def _in_whole_hours(window: Window) -> Window:
    first, end = window.hours_touched
    return Window(window.since and first * HOUR, window.until and end * HOUR)


def _moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
