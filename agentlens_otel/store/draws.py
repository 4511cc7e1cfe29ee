"""The runs that were drawn for people to label, and who has which of them open."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.rates import judged_between
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.rubrics import same_rubric
from agentlens_otel.store.sample import complete_part
from agentlens_otel.store.windows import ALL_TIME, Window

_SAME_RUN = "{0}.trace_id = d.trace_id AND {0}.span_id = d.span_id AND {0}.evaluator = d.evaluator"
_VERDICT = "outcome IN ('pass', 'fail')"
# After this long, a run that someone left open may be given to another.
_OPEN_SECONDS = 600


class Draws:
    """The queue of one judge version: the runs it has judged, of those drawn under its rubric."""

    def __init__(self, db: Database, evaluator: str, version: str) -> None:
        self._db = db
        self._evaluator = evaluator
        self._version = version

    @cached_property
    def _versions(self) -> list[str]:
        return same_rubric(self._db, self._evaluator, self._version)

    @property
    def _ours(self) -> tuple[str, list[object]]:
        return f"d.evaluator = ? AND d.version IN ({marks(self._versions)})", [
            self._evaluator,
            *self._versions,
        ]

    @property
    def _answers(self) -> str:
        """The labels that answer the draw `d`. It takes the versions."""
        return (
            f"FROM labels l WHERE {_SAME_RUN.format('l')} AND l.version IN ({marks(self._versions)})"
            " AND l.picked_by = 'queue'"
        )

    def add(
        self,
        drawn: Iterable[tuple[RunKey, float, float]],
        spot_check_day: int | None = None,
        among: Window | None = None,
    ) -> None:
        """Takes each run's key, chance and place. A run drawn twice had the larger of its two chances.

        `among` is the window that was drawn from. A run keeps that of its first draw, so a later draw makes
        the labels reach further only once one of its new runs is labelled.
        """
        period = judged_between(self._db, self._evaluator, self._version, among) if among else (None, None)
        self._db.execute_many(
            "INSERT INTO draws VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (trace_id, span_id, evaluator, version) DO UPDATE"
            " SET probability = excluded.probability WHERE excluded.probability > draws.probability",
            [
                (*key, self._evaluator, self._version, chance, place, spot_check_day, *period)
                for key, chance, place in sorted(drawn)
            ],
        )

    def hand_out(self, keys: Sequence[RunKey], window: Window) -> None:
        """Note that these were picked from the window's runs so far: their labels speak for no others."""
        first, last = judged_between(self._db, self._evaluator, self._version, window)
        if first is None or last is None:
            return
        ours, values = self._ours
        # The spot check began when the version went live, and never saw the runs that it judged afresh.
        began = self._db.scalar(
            "SELECT min(at) FROM (SELECT min(first_seen) AS at FROM versions d"
            f" WHERE {ours} AND EXISTS (SELECT 1 FROM draws x WHERE x.evaluator = d.evaluator"
            " AND x.version = d.version AND x.spot_check_day IS NOT NULL)"
            f" UNION ALL SELECT min(r.at) FROM draws d CROSS JOIN results r WHERE {ours}"
            f" AND d.spot_check_day IS NOT NULL AND {_SAME_RUN.format('r')}) began",
            values * 2,
        )
        self._db.execute_many(
            "UPDATE draws AS d SET"
            " first_at = CASE WHEN first_at > ? THEN first_at"
            " WHEN first_at IS NULL AND spot_check_day IS NOT NULL THEN ? ELSE ? END,"
            " last_at = CASE WHEN last_at < ? THEN last_at ELSE ? END"
            f" WHERE trace_id = ? AND span_id = ? AND {ours} AND NOT EXISTS (SELECT 1 {self._answers})",
            [
                [first, max(first, began or 0), first, last, last, *key, *values, *self._versions]
                for key in sorted(keys)
            ],
        )

    def holds(self, key: RunKey) -> bool:
        ours, values = self._ours
        sql = f"SELECT 1 FROM draws d WHERE trace_id = ? AND span_id = ? AND {ours}"
        return bool(self._db.query(sql, [*key, *values]))

    def spot_checks_on(self, day: int) -> int:
        """Of any version, so that a new version does not lift the daily cap."""
        sql = "SELECT count(*) FROM draws WHERE evaluator = ? AND spot_check_day = ?"
        return int(self._db.scalar(sql, [self._evaluator, day]))

    def waiting(self, window: Window = ALL_TIME, labeller: str = "") -> list[tuple[RunKey, bool]]:
        """In the queue's order, the runs with no label, each with False.

        A `labeller` also gets those that one other known person has labelled, each with True.
        """
        # A run that outlived those drawn with it, as in the dataset, would skew the labels.
        in_window, bounds = complete_part(self._db, window).sql("r.at + 0")
        ours, values = self._ours
        rows = self._db.query(
            f"SELECT DISTINCT d.place, d.trace_id, d.span_id, (SELECT count(*) {self._answers}),"
            f" (SELECT min(l.labeller) {self._answers}) FROM draws d CROSS JOIN results r"
            f" WHERE {ours} AND {_SAME_RUN.format('r')} AND r.version = ? AND {in_window} ORDER BY d.place",
            [*self._versions, *self._versions, *values, self._version, *bounds],
        )
        return [
            ((trace_id, span_id), bool(labels))
            for _, trace_id, span_id, labels, other in rows
            if not labels or (labels == 1 and labeller and other not in ("", labeller))
        ]

    def count_waiting(self) -> int:
        return len(self.waiting())

    def answered(self) -> set[RunKey]:
        ours, values = self._ours
        sql = f"SELECT trace_id, span_id FROM draws d WHERE {ours} AND EXISTS (SELECT 1 {self._answers})"
        return {(trace_id, span_id) for trace_id, span_id in self._db.query(sql, [*values, *self._versions])}

    def candidates(self, window: Window) -> list[tuple[RunKey, bool, float]]:
        """The key, verdict and chance of being judged of each run that counts in the rate."""
        in_window, bounds = complete_part(self._db, window).sql("at")
        rows = self._db.query(
            "SELECT trace_id, span_id, outcome, probability FROM results WHERE evaluator = ? AND version = ?"
            f" AND {in_window} AND {_VERDICT} AND probability IS NOT NULL",
            [self._evaluator, self._version, *bounds],
        )
        return [
            ((trace_id, span_id), outcome == "pass", chance) for trace_id, span_id, outcome, chance in rows
        ]

    def copy_from(self, version: str) -> None:
        """Another version's answered draws, each with the chance that it had."""
        self._db.execute(
            "INSERT INTO draws SELECT trace_id, span_id, evaluator, ?, probability, place, NULL, first_at,"
            " last_at FROM draws d WHERE evaluator = ? AND version = ? AND EXISTS (SELECT 1 FROM labels l"
            f" WHERE {_SAME_RUN.format('l')} AND l.picked_by = 'queue') ON CONFLICT DO NOTHING",
            [self._version, self._evaluator, version],
        )

    def opened(self, now: float) -> dict[str, RunKey]:
        """The run that each person has open."""
        sql = "SELECT labeller, trace_id, span_id FROM open_reviews WHERE evaluator = ? AND opened_at > ?"
        rows = self._db.query(sql, [self._evaluator, now - _OPEN_SECONDS])
        return {labeller: (trace_id, span_id) for labeller, trace_id, span_id in rows}

    def open(self, key: RunKey, labeller: str, now: float) -> None:
        self._db.execute(
            "DELETE FROM open_reviews WHERE evaluator = ? AND (labeller = ? OR opened_at <= ?)",
            [self._evaluator, labeller, now - _OPEN_SECONDS],
        )
        self._db.execute(
            "INSERT INTO open_reviews VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [self._evaluator, labeller, *key, now],
        )
