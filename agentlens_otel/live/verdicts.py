"""All that follows from a judge's result on a live run."""

from agentlens_otel.config import Config
from agentlens_otel.emit import names
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.publisher import Publisher
from agentlens_otel.model import EvalResult
from agentlens_otel.reporting.alarms import Alarms
from agentlens_otel.review.spot_check import SpotCheck
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.store import Store


class Verdicts:
    def __init__(self, config: Config, store: Store, publisher: Publisher, monitor: Monitor) -> None:
        self._store = store
        self._publisher = publisher
        self._monitor = monitor
        self._spot_check = SpotCheck(store.db, config)
        self._alarms = Alarms(store.db, config)

    def store(
        self, stored: StoredRun, result: EvalResult, model: str | None, start: float, now: float
    ) -> bool:
        """Call inside a transaction. False if the run already had this result."""
        results = self._store.results
        results.add_version(result.evaluator, result.version, is_judge=True, model=model, now=now)
        if not results.add_verdict(stored, result, now):
            return False
        self._publisher.result(stored, result, start, now)
        if result.probability and result.passed is not None:
            self._spot_check.consider(stored, result, now)
            if alarm := self._alarms.observe(stored, result, now):
                attributes = {
                    f"{names.ALARM_EVENT}.{key}": getattr(alarm, key)
                    for key in ("evaluator", "version", "service", "floor", "evidence")
                }
                self._publisher.event(stored, names.ALARM_EVENT, attributes, now)
                self._monitor.notice(
                    f"alarm.{alarm.evaluator}",
                    f"the pass rate of {alarm.evaluator} has fallen below {alarm.floor:.0%}; see `report`",
                )
        return True

    def count(self, stored: StoredRun, result: EvalResult, model: str | None) -> None:
        """Call once the transaction has committed. A result without a probability is outside every rate."""
        if result.probability:
            self._monitor.metrics.evaluations(
                stored.slice, result, judge_model=model or "", weight=1 / result.probability
            )
