"""Gauges of the commonest open problems. They go by id, because a name comes from users' text."""

import time
from collections.abc import Callable, Sequence

from agentlens_otel.background import Pause
from agentlens_otel.config import Config
from agentlens_otel.emit.metrics import Metrics
from agentlens_otel.reading.problem_shares import ProblemInPeriod
from agentlens_otel.reading.problems import ProblemReader
from agentlens_otel.store.database import Database
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.windows import Window

_LASTS_SECONDS = 5
# Reading them goes through every failure of the day, so it gets at most this share of the time.
_SHARE_OF_TIME = 0.02


class ProblemGauges:
    """Reads the last 24 hours' problems for the metrics."""

    def __init__(self, db: Database, config: Callable[[], Config], clock: Callable[[], float]) -> None:
        self._reader = ProblemReader(db)
        self._config = config
        self._clock = clock
        self._fresh = Pause()
        self._found: Sequence[ProblemInPeriod] = ()

    def register(self, metrics: Metrics) -> None:
        metrics.gauge(
            "agentlens.problem.share",
            "An open problem's share of its evaluator's runs in 24 hours, corrected for sampling",
            lambda: [
                (_labels(each) | {"bound": bound}, value)
                for each in self._problems()
                if each.rate
                for bound, value in each.rate.to_json().items()
            ],
        )
        metrics.gauge(
            "agentlens.problem.failures",
            "Stored failures with an open problem in 24 hours",
            lambda: [(_labels(each), each.count) for each in self._problems()],
        )

    def _problems(self) -> Sequence[ProblemInPeriod]:
        now, began = self._clock(), time.monotonic()
        if not self._fresh.holds(now):
            found = self._reader.list(Window(now - DAY), examples=0)
            self._found = found[: self._config().limits.label_values]
            self._fresh = Pause(now, max(_LASTS_SECONDS, (time.monotonic() - began) / _SHARE_OF_TIME))
        return self._found


def _labels(each: ProblemInPeriod) -> dict[str, str]:
    return {"evaluator": each.version.evaluator, "version": each.version.version, "problem": each.problem.id}
